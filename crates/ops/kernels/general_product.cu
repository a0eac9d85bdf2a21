// result[item, row, output] = Σ x[item, row, i] · w[item, output, i], summed in float, at any size, strides and
// alignment. It takes what the tensor cores do not: f32, batches, transposed operands and ragged sizes.
//
// A block of 256 threads makes 64 × 64 results of one item, and each thread 4 × 4 of those.
#include "pack.cuh"

constexpr unsigned GENERAL_THREADS = 256;
constexpr unsigned GENERAL_SIDE = 64;
constexpr unsigned OWN_SIDE = 4;
// The terms of one step.
constexpr unsigned GENERAL_DEPTH = 16;
constexpr unsigned FETCHED = GENERAL_SIDE * GENERAL_DEPTH / GENERAL_THREADS;

// A step's operand in shared memory, term by term. The spare pack spreads the terms of one row over the banks.
using Terms = Pack<float, OWN_SIDE>[GENERAL_DEPTH][GENERAL_SIDE / OWN_SIDE + 1];

// The GENERAL_SIDE rows of an operand that a block takes, from `start`. Only `rows` of them exist.
template <class T> struct Panel {
    const T* start;
    unsigned rows, row_stride, term_stride;
    float fetched[FETCHED];

    // Neighbouring threads take neighbouring addresses, whichever way the matrix lies.
    __device__ unsigned row(unsigned pass) const {
        const unsigned place = pass * GENERAL_THREADS + threadIdx.x;
        return term_stride == 1 ? place / GENERAL_DEPTH : place % GENERAL_SIDE;
    }

    __device__ unsigned term(unsigned pass) const {
        const unsigned place = pass * GENERAL_THREADS + threadIdx.x;
        return term_stride == 1 ? place % GENERAL_DEPTH : place / GENERAL_SIDE;
    }

    // Beyond the matrix there are zeros.
    __device__ void fetch(unsigned first, unsigned inputs) {
#pragma unroll
        for (unsigned pass = 0; pass < FETCHED; pass++) {
            const bool inside = row(pass) < rows && first + term(pass) < inputs;
            fetched[pass] = inside ? float(start[size_t(row(pass)) * row_stride + size_t(first + term(pass)) * term_stride]) : 0.0f;
        }
    }

    __device__ void share(Terms& terms) const {
#pragma unroll
        for (unsigned pass = 0; pass < FETCHED; pass++) terms[term(pass)][row(pass) / OWN_SIDE].at[row(pass) % OWN_SIDE] = fetched[pass];
    }
};

// Writes the part of the block's square that exists. Its rows lie `stride` apart.
template <class T> __device__ inline void multiply_panels(T* result, unsigned stride, Panel<T> x, Panel<T> w, unsigned inputs) {
    __shared__ Terms x_terms, w_terms;
    const unsigned down = threadIdx.x / (GENERAL_SIDE / OWN_SIDE), across = threadIdx.x % (GENERAL_SIDE / OWN_SIDE);
    float sums[OWN_SIDE][OWN_SIDE] = {};
    x.fetch(0, inputs), w.fetch(0, inputs);
#pragma unroll 1
    for (unsigned first = 0; first < inputs; first += GENERAL_DEPTH) {
        x.share(x_terms), w.share(w_terms);
        __syncthreads();
        x.fetch(first + GENERAL_DEPTH, inputs), w.fetch(first + GENERAL_DEPTH, inputs);
        // Many products have one row, or a few.
        if (down * OWN_SIDE < x.rows) {
            // A step is summed apart, which rounds a long sum a quarter as much.
            float step[OWN_SIDE][OWN_SIDE] = {};
#pragma unroll
            for (unsigned term = 0; term < GENERAL_DEPTH; term++) {
                const auto left = x_terms[term][down], right = w_terms[term][across];
#pragma unroll
                for (unsigned i = 0; i < OWN_SIDE; i++) {
                    for (unsigned j = 0; j < OWN_SIDE; j++) step[i][j] += left.at[i] * right.at[j];
                }
            }
#pragma unroll
            for (unsigned i = 0; i < OWN_SIDE; i++) {
                for (unsigned j = 0; j < OWN_SIDE; j++) sums[i][j] += step[i][j];
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (unsigned i = 0; i < OWN_SIDE * OWN_SIDE; i++) {
        const unsigned row = down * OWN_SIDE + i / OWN_SIDE, output = across * OWN_SIDE + i % OWN_SIDE;
        if (row < x.rows && output < w.rows) result[size_t(row) * stride + output] = T(sums[i / OWN_SIDE][i % OWN_SIDE]);
    }
}

// Each operand is followed by its strides, in values. A block for each square of each item.
#define GENERAL_PRODUCT(T)                                                                                             \
    extern "C" __global__ void __launch_bounds__(GENERAL_THREADS)                                                      \
        general_product_##T(T* result, size_t result_item, unsigned result_row, const T* x, size_t x_item,             \
                            unsigned x_row, unsigned x_term, const T* w, size_t w_item, unsigned w_row,                \
                            unsigned w_term, unsigned rows, unsigned inputs, unsigned outputs) {                       \
        const unsigned down = (rows + GENERAL_SIDE - 1) / GENERAL_SIDE;                                                \
        const unsigned across = (outputs + GENERAL_SIDE - 1) / GENERAL_SIDE;                                           \
        const size_t item = blockIdx.x / (down * across);                                                              \
        const unsigned row = blockIdx.x / across % down * GENERAL_SIDE, output = blockIdx.x % across * GENERAL_SIDE;   \
        multiply_panels<T>(result + item * result_item + size_t(row) * result_row + output, result_row,                \
                           {x + item * x_item + size_t(row) * x_row, rows - row, x_row, x_term},                       \
                           {w + item * w_item + size_t(output) * w_row, outputs - output, w_row, w_term}, inputs);     \
    }

GENERAL_PRODUCT(f32)
GENERAL_PRODUCT(f16)
GENERAL_PRODUCT(bf16)
