// One step of the heat equation on a rectangle of a rank's local array.

struct Step {
    const double* u;
    double* next;
    unsigned long long top, left, rows, columns, row_length;
    double rate;
};

extern "C" __global__ void diffuse(const Step step) {
    unsigned long long cell = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= step.rows * step.columns) return;
    unsigned long long at = (step.top + cell / step.columns) * step.row_length + step.left + cell % step.columns;
    const double* u = step.u;
    double around = u[at - step.row_length] + u[at + step.row_length] + u[at - 1] + u[at + 1];
    step.next[at] = u[at] + step.rate * (around - 4.0 * u[at]);
}
