// What a program would queue around its halo calls.

// Holds its stream until the host sets the first flag. If that takes seconds, it sets the second.
struct Gate { volatile unsigned* flags; };

extern "C" __global__ void gate(const Gate gate) {
    for (unsigned turns = 0; !gate.flags[0]; turns++) {
        if (turns == 1u << 24) {
            gate.flags[1] = 1;
            return;
        }
    }
}

// Changes every value, so that none of an earlier step could pass for it.
struct Advance { unsigned long long *values, len; };

extern "C" __global__ void advance(const Advance step) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < step.len) step.values[at] = step.values[at] * 31 + at;
}
