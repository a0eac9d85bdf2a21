// The RMS norm and rotation of a head of 128 values, for the kernels that take it as they read queries or keys.
#pragma once
#include "pack.cuh"

constexpr unsigned HEAD = 128;
// This many threads hold one token's head.
constexpr unsigned TOKEN_LANES = HEAD / PACK;

// A null weight leaves the head as it is, and null angles leave out the rotation. The angles are [tokens, HEAD / 2].
struct HeadNorm {
    const float *weight, *cosines, *sines;
    float epsilon;

    // From this thread's pack of the token's head, to the same of the result. The whole warp must call it.
    __device__ Pack<float> operator()(Pack<float> x, unsigned token) const {
        if (!weight) return x;
        const unsigned channel = threadIdx.x % TOKEN_LANES * PACK;
        const auto weights = load(weight + channel);
        float squares = 0.0f;
        for (unsigned i = 0; i < PACK; i++) squares += x.at[i] * x.at[i];
        const float factor = rsqrtf(over_lanes<TOKEN_LANES>(Sum(), squares) / HEAD + epsilon);
        for (unsigned i = 0; i < PACK; i++) x.at[i] *= factor * weights.at[i];
        if (!cosines) return x;
        const size_t angle = size_t(token) * (HEAD / 2) + channel % (HEAD / 2);
        const auto c = load(cosines + angle), s = load(sines + angle);
        const float sign = channel < HEAD / 2 ? -1.0f : 1.0f;
        for (unsigned i = 0; i < PACK; i++) x.at[i] = x.at[i] * c.at[i] + sign * __shfl_xor_sync(~0u, x.at[i], TOKEN_LANES / 2) * s.at[i];
        return x;
    }
};
