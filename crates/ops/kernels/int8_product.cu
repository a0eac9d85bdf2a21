// result[row, output] = x_scales[row] · w_scales[output] · Σ x[row, i] · w[output, i] + bias[output], summed in int.
//
// A block makes 128 rows of 128 or 256 outputs, and each of its warps 64 × 64 of those. `inputs` is a multiple of 64
// and `outputs` of 8. The bias may be null. The sums are exact, so both widths give the same result.
#include "tile.cuh"

constexpr unsigned PRODUCT_ROWS = 128;
constexpr unsigned WARP_SIDE = 64;
// The inputs of one step, and how many steps' operands shared memory holds.
constexpr unsigned DEPTH = 2 * SLICE;
constexpr unsigned STAGES = 3;
// Blocks go down a band of this many tiles before they move across. The band's rows of x then stay in L2 while the
// weights pass by, which at 2048 inputs takes 2 MB of an RTX 3060's 3.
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

__device__ inline void store_sums(bf16* result, const int (&sums)[4][8][4], Corner corner, const float* x_scales,
                                  const float* w_scales, const float* bias, unsigned rows, unsigned outputs) {
    // All at once, since the compiler would not move a load above a store.
    float row_scales[8];
#pragma unroll
    for (unsigned eighth = 0; eighth < 8; eighth++) row_scales[eighth] = x_scales[at_most(corner.row + 8 * eighth + lane_index() / 4, rows - 1)];
#pragma unroll
    for (unsigned side = 0; side < 2; side++) {
        const unsigned output = corner.output + 32 * side + lane_index() % 4 * PACK;
        if (output >= outputs) return;
        const auto scales = load(w_scales + output), biases = bias ? load(bias + output) : Pack<float>{};
#pragma unroll
        for (unsigned eighth = 0; eighth < 8; eighth++) {
            const unsigned row = corner.row + 8 * eighth + lane_index() / 4;
            Pack<float> y;
#pragma unroll
            for (unsigned i = 0; i < PACK; i++) {
                const int sum = sums[eighth / 2][4 * side + i / 2][eighth % 2 * 2 + i % 2];
                y.at[i] = float(sum) * row_scales[eighth] * scales.at[i] + biases.at[i];
            }
            if (row < rows) store(result + size_t(row) * outputs + output, y);
        }
    }
}

// OUTPUTS threads, and STAGES · (PRODUCT_ROWS + OUTPUTS) · DEPTH bytes of shared memory.
template <unsigned OUTPUTS>
__device__ inline void int8_product(bf16* __restrict__ result, const int8_t* __restrict__ x,
                                    const float* __restrict__ x_scales, const int8_t* __restrict__ w,
                                    const float* __restrict__ w_scales, const float* __restrict__ bias, unsigned rows,
                                    unsigned inputs, unsigned outputs) {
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
    Operands<int8_t, 4, 8> slices[2];
    const auto read = [&](unsigned stage, unsigned slice) {
        slices[slice].read(XTile{stage}, warp.row, WTile{stage + XTile::BYTES}, warp.output, slice);
    };

#pragma unroll
    for (unsigned step = 0; step < STAGES - 1; step++) fetch(step * STAGE, step * DEPTH);
    await_copies<STAGES - 2>();
    __syncthreads();
    read(0, 0);

    int sums[4][8][4] = {};
    unsigned stage = 0, spent = (STAGES - 1) * STAGE;
#pragma unroll 1
    for (unsigned input = 0; input < inputs; input += DEPTH) {
        read(stage, 1);
        // Every warp read the spent stage before the last barrier.
        fetch(spent, input + (STAGES - 1) * DEPTH);
        slices[0].multiply_into(sums);
        spent = stage;
        stage = stage == (STAGES - 1) * STAGE ? 0 : stage + STAGE;
        await_copies<STAGES - 2>();
        __syncthreads();
        // After the last step this reads stale bytes, which nothing uses.
        read(stage, 0);
        slices[1].multiply_into(sums);
    }
    store_sums(result, sums, {block.row + warp.row, block.output + warp.output}, x_scales, w_scales, bias, rows, outputs);
}

#define INT8_PRODUCT(OUTPUTS)                                                                                          \
    extern "C" __global__ void __launch_bounds__(OUTPUTS)                                                              \
        int8_product_##OUTPUTS(bf16* result, const int8_t* x, const float* x_scales, const int8_t* w,                  \
                               const float* w_scales, const float* bias, unsigned rows, unsigned inputs,               \
                               unsigned outputs) {                                                                     \
        int8_product<OUTPUTS>(result, x, x_scales, w, w_scales, bias, rows, inputs, outputs);                          \
    }

INT8_PRODUCT(128)
INT8_PRODUCT(256)
