// A solver's work around an exchange: rewrite what is sent, then read and check what came.

struct Pass {
    double* cells;
    // Each is a position, and how many values an exchange brings to it.
    const unsigned (*listed)[2];
    unsigned long long count, *wrong;
    double value;
};

extern "C" __global__ void rewrite(const Pass pass) {
    unsigned number = blockIdx.x * blockDim.x + threadIdx.x;
    if (number < pass.count) pass.cells[pass.listed[number][0]] = pass.value;
}

extern "C" __global__ void check(const Pass pass) {
    unsigned number = blockIdx.x * blockDim.x + threadIdx.x;
    if (number >= pass.count) return;
    if (pass.cells[pass.listed[number][0]] != pass.value * pass.listed[number][1]) *pass.wrong = 1;
}
