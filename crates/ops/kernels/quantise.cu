// Rows on their way into an 8-bit product: rotated, and then quantised with a scale for each row. That scale needs the
// whole row, so this is the end of the norm or the GELU before the product, and not the start of the product.
#include "codes.cuh"
#include "modulated.cuh"

// A thread of `quantise` holds this many packs, so that a row of 8192 needs only 256 threads.
constexpr unsigned HELD_PACKS = 4;

// Multiplies each `group` values that a warp holds by H ⊗ … ⊗ H, where H is 4 × 4, and all ones but for −1 on its
// antidiagonal. One factor takes (a, b, c, d) to (a + b) ± (c − d) and (c + d) ± (a − b). `group` is a power of 4 up
// to 256, and the result is √group times too large. The whole warp must call it.
__device__ inline void rotate(Pack<float>& x, unsigned group) {
    if (group >= 4) {
        for (unsigned i = 0; i < PACK; i += 4) {
            const float a = x.at[i], b = x.at[i + 1], c = x.at[i + 2], d = x.at[i + 3];
            x.at[i] = (a + b) + (c - d), x.at[i + 1] = (a + b) - (c - d);
            x.at[i + 2] = (c + d) + (a - b), x.at[i + 3] = (c + d) - (a - b);
        }
    }
    // Values 4 apart: this thread has one pair, and its neighbour the other.
    if (group >= 16) {
        for (unsigned i = 0; i < 4; i++) {
            const float sum = x.at[i] + x.at[i + 4], difference = __shfl_xor_sync(~0u, x.at[i] - x.at[i + 4], 1);
            x.at[i] = sum + difference, x.at[i + 4] = sum - difference;
        }
    }
    // Values 16 and then 64 apart: four threads have one each.
#pragma unroll
    for (unsigned apart = 16; apart <= 64; apart *= 4) {
        if (group < 4 * apart) return;
        for (unsigned i = 0; i < PACK; i++) {
            const float partner = __shfl_xor_sync(~0u, x.at[i], apart / PACK);
            x.at[i] = (x.at[i] + partner) + __shfl_xor_sync(~0u, x.at[i] - partner, 2 * apart / PACK);
        }
    }
}

// Where this thread's packs lie in the block's row.
__device__ inline unsigned column_of(unsigned pack) { return (pack * blockDim.x + threadIdx.x) * PACK; }

// Rotates, quantises and writes the row that a block holds. Packs beyond the row are zeros.
template <unsigned PACKS>
__device__ inline void store_row(int8_t* codes, float* scales, Pack<float> (&x)[PACKS], unsigned width, unsigned group) {
    __shared__ float partial[WARP];
    float largest = 0.0f;
#pragma unroll
    for (unsigned pack = 0; pack < PACKS; pack++) {
        rotate(x[pack], group);
        largest = largest_magnitude(largest, x[pack]);
    }
    float shrink = 1.0f;
    for (unsigned size = 4; size <= group; size *= 4) shrink *= 0.5f;
    const float scale = scale_for(shrink * over_block(LargestMagnitude(), largest, partial)), factor = shrink / scale;
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
#pragma unroll
    for (unsigned pack = 0; pack < PACKS; pack++) {
        if (column_of(pack) < width) store_codes(codes + size_t(blockIdx.x) * width + column_of(pack), x[pack], factor);
    }
}

// Quantises x, or its exact GELU. A block of whole warps for each row.
template <class T>
__device__ inline void quantise(int8_t* codes, float* scales, const T* x, unsigned width, unsigned group, unsigned gelu) {
    Pack<float> row[HELD_PACKS] = {};
#pragma unroll
    for (unsigned pack = 0; pack < HELD_PACKS; pack++) {
        if (column_of(pack) < width) row[pack] = load(x + size_t(blockIdx.x) * width + column_of(pack));
    }
    if (gelu) {
#pragma unroll
        for (unsigned i = 0; i < HELD_PACKS * PACK; i++) row[i / PACK].at[i % PACK] = gelu_of(row[i / PACK].at[i % PACK]);
    }
    store_row(codes, scales, row, width, group);
}

extern "C" __global__ void __launch_bounds__(1024)
    quantise_bf16(int8_t* codes, float* scales, const bf16* x, unsigned width, unsigned group, unsigned gelu) {
    quantise(codes, scales, x, width, group, gelu);
}

// As `modulated`, whose floats never reach memory.
extern "C" __global__ void __launch_bounds__(1024)
    modulate_quantised(float* updated, int8_t* codes, float* scales, const float* stream, const bf16* value,
                       const float* gate, const float* shift, const float* scale, unsigned width, float epsilon,
                       unsigned group) {
    Pack<float> row[1] = {modulated(updated, stream, value, gate, shift, scale, width, epsilon)};
    store_row(codes, scales, row, width, group);
}
