// From floats to 8-bit codes: value ≈ code · scale.
#pragma once
#include <stdint.h>

#include "pack.cuh"

// The scale that gives the largest magnitude the code 127. NaN stays NaN.
__device__ inline float scale_for(float largest) {
    const float scale = largest / 127.0f;
    return scale < 1e-30f ? 1e-30f : scale;
}

// value · factor rounded to the nearest integer, ties to even, in the result's lowest byte. Floats near 1.5 · 2²³ are
// whole numbers, so this is one instruction, and a conversion would run at an eighth of its rate.
__device__ inline unsigned code_of(float value, float factor) { return __float_as_uint(fmaf(value, factor, 12582912.0f)); }

// The lowest bytes of four words as one, the first at the lowest address.
__device__ inline unsigned four_codes(unsigned a, unsigned b, unsigned c, unsigned d) {
    return __byte_perm(__byte_perm(a, b, 0x0040), __byte_perm(c, d, 0x0040), 0x5410);
}

__device__ inline float largest_magnitude(float so_far, const Pack<float>& x) {
    for (unsigned i = 0; i < PACK; i++) so_far = LargestMagnitude()(so_far, x.at[i]);
    return so_far;
}

__device__ inline void store_codes(int8_t* target, const Pack<float>& x, float factor) {
    const auto code = [&](unsigned i) { return code_of(x.at[i], factor); };
    *reinterpret_cast<uint2*>(target) = {four_codes(code(0), code(1), code(2), code(3)), four_codes(code(4), code(5), code(6), code(7))};
}
