// result[row, output] = Σ x[row, i] · w[output, i] + bias[output] on the tensor cores, and then its GELU if asked.
// bf16 and f16 are summed in float. 8-bit codes are summed in int, and then scaled by x_scales[row] · w_scales[output].
//
// A block makes 128 rows of 128 or 256 outputs, and each of its warps 64 × 64 of those. A row of x is a multiple of 64
// bytes, and `outputs` of 8. The bias may be null. Both widths sum in the same order, so they give the same result.
#include <type_traits>

#include "tile.cuh"

constexpr unsigned PRODUCT_ROWS = 128;
constexpr unsigned WARP_SIDE = 64;
// The bytes of each row that one step takes, and how many steps' operands shared memory holds.
constexpr unsigned DEPTH = 2 * SLICE;
constexpr unsigned STAGES = 3;
// Blocks go down a band of this many tiles before they move across. The band's rows of x then stay in L2 while the
// weights pass by, which at 2048 inputs in 8 bits takes 2 MB of an RTX 3060's 3.
constexpr unsigned BAND = 8;

struct Corner {
    unsigned row, output;
};

template <unsigned OUTPUTS> __device__ inline Corner corner_of_block(unsigned rows, unsigned outputs) {
    const unsigned down = (rows + PRODUCT_ROWS - 1) / PRODUCT_ROWS, across = (outputs + OUTPUTS - 1) / OUTPUTS;
    const unsigned top = blockIdx.x / (BAND * across) * BAND, within = blockIdx.x % (BAND * across);
    const unsigned height = at_most(BAND, down - top);
    return {(top + within % height) * PRODUCT_ROWS, within / height * OUTPUTS};
}

// Which output a row of the weights' tile holds. Of each 32 columns of sums a thread has 2t, 2t + 1, 2t + 8, 2t + 9
// and so on. In this order those are outputs 8t to 8t + 7, which it can store as one pack.
__device__ inline unsigned output_in_row(unsigned row) { return row / 32 * 32 + row % 8 / 2 * 8 + row % 32 / 8 * 2 + row % 2; }

// What turns sums into results. Only sums of codes have scales.
struct Epilogue {
    const float *x_scales, *w_scales, *bias;
    unsigned gelu;
};

template <class T, class S>
__device__ inline void store_sums(T* result, const S (&sums)[4][8][4], Corner corner, Epilogue epilogue, unsigned rows, unsigned outputs) {
    constexpr bool SCALED = std::is_same_v<S, int>;
    // All at once, since the compiler would not move a load above a store.
    float row_scales[8];
#pragma unroll
    for (unsigned eighth = 0; eighth < 8; eighth++) {
        row_scales[eighth] = SCALED ? epilogue.x_scales[at_most(corner.row + 8 * eighth + lane_index() / 4, rows - 1)] : 1.0f;
    }
#pragma unroll
    for (unsigned side = 0; side < 2; side++) {
        const unsigned output = corner.output + 32 * side + lane_index() % 4 * PACK;
        if (output >= outputs) return;
        const auto scales = SCALED ? load(epilogue.w_scales + output) : Pack<float>{};
        const auto biases = epilogue.bias ? load(epilogue.bias + output) : Pack<float>{};
#pragma unroll
        for (unsigned eighth = 0; eighth < 8; eighth++) {
            const unsigned row = corner.row + 8 * eighth + lane_index() / 4;
            if (row >= rows) continue;
            Pack<float> y;
#pragma unroll
            for (unsigned i = 0; i < PACK; i++) {
                const float sum = sums[eighth / 2][4 * side + i / 2][eighth % 2 * 2 + i % 2];
                y.at[i] = (SCALED ? sum * row_scales[eighth] * scales.at[i] : sum) + biases.at[i];
            }
            if (epilogue.gelu) {
#pragma unroll
                for (unsigned i = 0; i < PACK; i++) y.at[i] = gelu_of(y.at[i]);
            }
            store(result + size_t(row) * outputs + output, y);
        }
    }
}

// OUTPUTS threads, and STAGES · (PRODUCT_ROWS + OUTPUTS) · DEPTH bytes of shared memory. A is summed in S.
template <unsigned OUTPUTS, class S, class A, class T>
__device__ inline void product(T* __restrict__ result, const A* __restrict__ x, const A* __restrict__ w, Epilogue epilogue,
                               unsigned rows, unsigned inputs, unsigned outputs) {
    constexpr unsigned TERMS = DEPTH / sizeof(A);
    using XTile = Tile<PRODUCT_ROWS, DEPTH>;
    using WTile = Tile<OUTPUTS, DEPTH>;
    constexpr unsigned STAGE = XTile::BYTES + WTile::BYTES;
    const Corner block = corner_of_block<OUTPUTS>(rows, outputs);
    const Corner warp = {warp_index() % 2 * WARP_SIDE, warp_index() / 2 * WARP_SIDE};

    // Rows beyond a matrix repeat its last, and their sums are never stored. Past the last input the group is empty.
    const auto fetch = [&](unsigned stage, unsigned input) {
        if (input < inputs) {
            XTile{stage}.template fetch<OUTPUTS>([&](unsigned row) {
                return x + size_t(at_most(block.row + row, rows - 1)) * inputs + input;
            });
            WTile{stage + XTile::BYTES}.template fetch<OUTPUTS>([&](unsigned row) {
                return w + size_t(at_most(block.output + output_in_row(row), outputs - 1)) * inputs + input;
            });
        }
        end_copy_group();
    };
    // While the tensor cores work on one slice, the next is read from shared memory.
    Operands<A, 4, 8> slices[2];
    const auto read = [&](unsigned stage, unsigned slice) {
        slices[slice].read(XTile{stage}, warp.row, WTile{stage + XTile::BYTES}, warp.output, slice);
    };

#pragma unroll
    for (unsigned step = 0; step < STAGES - 1; step++) fetch(step * STAGE, step * TERMS);
    await_copies<STAGES - 2>();
    __syncthreads();
    read(0, 0);

    S sums[4][8][4] = {};
    unsigned stage = 0, spent = (STAGES - 1) * STAGE;
#pragma unroll 1
    for (unsigned input = 0; input < inputs; input += TERMS) {
        read(stage, 1);
        // Every warp read the spent stage before the last barrier.
        fetch(spent, input + (STAGES - 1) * TERMS);
        slices[0].multiply_into(sums);
        spent = stage;
        stage = stage == (STAGES - 1) * STAGE ? 0 : stage + STAGE;
        await_copies<STAGES - 2>();
        __syncthreads();
        // After the last step this reads stale bytes, which nothing uses.
        read(stage, 0);
        slices[1].multiply_into(sums);
    }
    store_sums(result, sums, {block.row + warp.row, block.output + warp.output}, epilogue, rows, outputs);
}

#define PRODUCT(NAME, A, S, T, OUTPUTS)                                                                                \
    extern "C" __global__ void __launch_bounds__(OUTPUTS)                                                              \
        product_##NAME##_##OUTPUTS(T* result, const A* x, const A* w, const float* x_scales, const float* w_scales,    \
                                   const float* bias, unsigned gelu, unsigned rows, unsigned inputs, unsigned outputs) { \
        product<OUTPUTS, S>(result, x, w, {x_scales, w_scales, bias, gelu}, rows, inputs, outputs);                    \
    }

#define PRODUCTS(NAME, A, S, T) PRODUCT(NAME, A, S, T, 128) PRODUCT(NAME, A, S, T, 256)

PRODUCTS(int8, int8_t, int, bf16)
PRODUCTS(bf16, bf16, float, bf16)
PRODUCTS(f16, f16, float, f16)
