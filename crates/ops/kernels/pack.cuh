// Wide loads and stores, and sums over neighbouring threads. All arithmetic is in float.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// The kernels' types, under the names that candle gives them.
using f32 = float;
using f16 = __half;
using bf16 = __nv_bfloat16;

constexpr unsigned WARP = 32;
// A thread moves this many values at once, from an address that is a multiple of 16.
constexpr unsigned PACK = 8;

template <class T, unsigned N = PACK> struct alignas(N == 1 ? sizeof(T) : 16) Pack {
    T at[N];
};

template <unsigned N = PACK, class T> __device__ inline Pack<float, N> load(const T* source) {
    const Pack<T, N> stored = *reinterpret_cast<const Pack<T, N>*>(source);
    Pack<float, N> values;
    for (unsigned i = 0; i < N; i++) values.at[i] = float(stored.at[i]);
    return values;
}

template <unsigned N, class T> __device__ inline void store(T* target, const Pack<float, N>& values) {
    Pack<T, N> stored;
    for (unsigned i = 0; i < N; i++) stored.at[i] = T(values.at[i]);
    if constexpr (N == 1) {
        *target = stored.at[0];
    } else {
        // An ordinary store, by name: nvcc splits an assignment in head_norm into up to seven narrow ones.
        uint4 words[sizeof(stored) / sizeof(uint4)];
        memcpy(words, &stored, sizeof(stored));
        for (unsigned i = 0; i < sizeof(stored) / sizeof(uint4); i++) __stwb(reinterpret_cast<uint4*>(target) + i, words[i]);
    }
}

__device__ inline float gelu_of(float x) { return x * 0.5f * (1.0f + erff(x * 0.70710678f)); }

__device__ inline size_t thread_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }

struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};

// Magnitudes are ordered as their bits are, with NaN on top. fmaxf would drop it, and 8 bits would then hide it.
struct LargestMagnitude {
    __device__ float operator()(float so_far, float value) const {
        const unsigned a = __float_as_uint(so_far), b = __float_as_uint(value) & 0x7fffffffu;
        return __uint_as_float(a > b ? a : b);
    }
};

// Joins the values of each run of LANES threads. The whole warp must call it.
template <unsigned LANES, class Join> __device__ inline float over_lanes(Join join, float value) {
    for (unsigned distance = LANES / 2; distance > 0; distance /= 2) value = join(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

// The same over a block of whole warps. `partial` is shared, and serves one call.
template <class Join> __device__ inline float over_block(Join join, float value, float (&partial)[WARP]) {
    const unsigned lane = threadIdx.x % WARP;
    value = over_lanes<WARP>(join, value);
    if (lane == 0) partial[threadIdx.x / WARP] = value;
    __syncthreads();
    return over_lanes<WARP>(join, lane < blockDim.x / WARP ? partial[lane] : 0.0f);
}

// The sum of squares of a row that LANES threads share. A thread beyond the last row passes a length of 0.
template <unsigned LANES, class T> __device__ inline float sum_of_squares(const T* row, unsigned length) {
    float sum = 0.0f;
    for (unsigned first = threadIdx.x % LANES * PACK; first < length; first += LANES * PACK) {
        const auto x = load(row + first);
        for (unsigned i = 0; i < PACK; i++) sum += x.at[i] * x.at[i];
    }
    return over_lanes<LANES>(Sum(), sum);
}
