// The gated residual, the layer norm and its modulation, which end in floats or in 8 bits.
#pragma once
#include "pack.cuh"

// Writes updated = stream + gate · value, and returns this thread's pack of layer_norm(updated) · (1 + scale) + shift.
// A block for each row, with a thread for each pack, rounded up to whole warps; those beyond the row get zeros.
// `updated` and `gate` go with `value`, which may be null.
template <class T>
__device__ inline Pack<float> modulated(float* updated, const float* stream, const T* value, const float* gate,
                                        const float* shift, const float* scale, unsigned width, float epsilon) {
    __shared__ float partial[2][WARP];
    const unsigned column = threadIdx.x * PACK;
    const size_t place = size_t(blockIdx.x) * width + column;
    const bool inside = column < width;
    Pack<float> x = {};
    if (inside) x = load(stream + place);
    if (inside && value) {
        const auto values = load(value + place), gates = load(gate + column);
        for (unsigned i = 0; i < PACK; i++) x.at[i] += gates.at[i] * values.at[i];
        store(updated + place, x);
    }
    float sum = 0.0f, squares = 0.0f;
    for (unsigned i = 0; i < PACK; i++) sum += x.at[i];
    const float mean = over_block(Sum(), sum, partial[0]) / width;
    for (unsigned i = 0; i < PACK; i++) squares += (x.at[i] - mean) * (x.at[i] - mean);
    const float factor = rsqrtf(over_block(Sum(), inside ? squares : 0.0f, partial[1]) / width + epsilon);
    if (!inside) return x;
    const auto shifts = load(shift + column), scales = load(scale + column);
    for (unsigned i = 0; i < PACK; i++) x.at[i] = (x.at[i] - mean) * factor * (1.0f + scales.at[i]) + shifts.at[i];
    return x;
}
