// Lets a host compiler take our kernels unchanged. Blocks run one after another; whoever includes this runs a block's
// threads side by side, and says how they meet.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#undef __global__
#undef __device__
#undef __shared__
#undef __launch_bounds__
#define __launch_bounds__(threads)
#define __global__
#define __device__
#define __shared__ static

struct Place {
    unsigned x;
};
#ifdef REAL_THREADS
thread_local
#endif
inline Place threadIdx, blockIdx, blockDim;

void __syncthreads();
void __syncwarp();

inline float __shfl_xor_sync(unsigned, float value, unsigned distance) {
    static float offered[1024];
    offered[threadIdx.x] = value;
    __syncwarp();
    value = offered[threadIdx.x ^ distance];
    __syncwarp();
    return value;
}

inline void __stwb(uint4* target, uint4 value) { *target = value; }

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }

// Each digit of the selector picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned word = 0;
    for (unsigned i = 0; i < 4; i++) word |= unsigned((uint64_t(high) << 32 | low) >> (selector >> 4 * i & 7) * 8 & 255) << 8 * i;
    return word;
}

inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
    for (unsigned shift = 0; shift < 32; shift += 8) sum += (a >> shift & 255) * (b >> shift & 255);
    return sum;
}

inline float rsqrtf(float value) { return 1.0f / std::sqrt(value); }

#include "../../kernels/fused.cu"
