// What both attentions share. Heads have 128 values. A block of 4 warps takes 128 queries of one head through all the
// keys, a tile at a time, and keeps a running softmax, so that no scores ever reach memory.
//
// The keys and the values have one tile each: the values arrive while the keys are multiplied, and the next keys while
// the values are. That leaves room for two blocks on a GeForce multiprocessor, one of which has the tensor cores
// while the other takes its softmax.
#pragma once
#include "head_norm.cuh"
#include "tile.cuh"

constexpr unsigned QUERIES = 128;
constexpr unsigned ATTENTION_THREADS = 128;
// A warp has 32 queries, and a thread has a share of 4 of them, called its rows. A row is spread over 4 lanes.
constexpr unsigned WARP_QUERIES = 32;
constexpr unsigned OWN_ROWS = 4;
constexpr unsigned ROW_LANES = 4;

// A thread's share of a warp's 32 × COLUMNS sums. It holds HELD values of each of its rows.
template <class S, unsigned COLUMNS> struct Sums {
    static constexpr unsigned HELD = COLUMNS / ROW_LANES;
    S held[2][COLUMNS / 8][4];

    __device__ S& at(unsigned row, unsigned i) { return held[row / 2][i / 2][row % 2 * 2 + i % 2]; }
    static __device__ unsigned column(unsigned i) { return i / 2 * 8 + lane_index() % ROW_LANES * 2 + i % 2; }
};

// Neighbouring blocks have the same head, so its keys and values stay in L2.
struct Queries {
    unsigned head, first;

    __device__ explicit Queries(unsigned count) {
        const unsigned blocks = (count + QUERIES - 1) / QUERIES;
        head = blockIdx.x / blocks, first = blockIdx.x % blocks * QUERIES;
    }

    __device__ unsigned own(unsigned row) const { return first + warp_index() * WARP_QUERIES + 8 * row + lane_index() / ROW_LANES; }
};

__device__ inline float minus_infinity() { return __uint_as_float(0xff800000u); }

// Waits until all the copies of the block have landed, and all its warps have done with the other tile.
__device__ inline void await_tile() {
    end_copy_group();
    await_copies<0>();
    __syncthreads();
}

template <class A, class S, unsigned KEYS, unsigned WIDTH>
__device__ inline Sums<S, KEYS> dot_products(Tile<QUERIES, WIDTH> queries, Tile<KEYS, WIDTH> keys) {
    Sums<S, KEYS> dots = {};
#pragma unroll
    for (unsigned slice = 0; slice < WIDTH / SLICE; slice++) {
        Operands<A, 2, KEYS / 8> operands;
        operands.read(queries, warp_index() * WARP_QUERIES, keys, 0, slice);
        operands.multiply_into(dots.held);
    }
    return dots;
}

// Only the last tile can have fewer than KEYS keys left.
template <unsigned KEYS> __device__ inline void hide_missing_keys(Sums<float, KEYS>& scores, unsigned left) {
    if (left >= KEYS) return;
#pragma unroll
    for (unsigned i = 0; i < scores.HELD; i++) {
#pragma unroll
        for (unsigned row = 0; row < OWN_ROWS; row++) {
            if (scores.column(i) >= left) scores.at(row, i) = minus_infinity();
        }
    }
}

struct Larger {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <unsigned KEYS> __device__ inline float largest_in_row(Sums<float, KEYS>& scores, unsigned row) {
    float largest = scores.at(row, 0);
#pragma unroll
    for (unsigned i = 1; i < scores.HELD; i++) largest = fmaxf(largest, scores.at(row, i));
    return over_lanes<ROW_LANES>(Larger(), largest);
}

// Two values in one word, the first at the lower address.
template <class T> __device__ inline unsigned pair_of(float first, float second);

template <> __device__ inline unsigned pair_of<bf16>(float first, float second) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return *reinterpret_cast<const unsigned*>(&pair);
}

template <> __device__ inline unsigned pair_of<f16>(float first, float second) {
    const __half2 pair = __floats2half2_rn(first, second);
    return *reinterpret_cast<const unsigned*>(&pair);
}

// Writes mixed / total to a packed [queries, heads, HEAD]. `totals` are this thread's shares of its rows' totals.
template <class T>
__device__ inline void store_mixed(T* result, Sums<float, HEAD>& mixed, const float (&totals)[OWN_ROWS], Queries block,
                                   unsigned queries, unsigned heads) {
#pragma unroll
    for (unsigned row = 0; row < OWN_ROWS; row++) {
        const float factor = 1.0f / over_lanes<ROW_LANES>(Sum(), totals[row]);
        if (block.own(row) >= queries) continue;
        T* target = result + (size_t(block.own(row)) * heads + block.head) * HEAD;
#pragma unroll
        for (unsigned i = 0; i < mixed.HELD; i += 2) {
            *reinterpret_cast<unsigned*>(target + mixed.column(i)) = pair_of<T>(mixed.at(row, i) * factor, mixed.at(row, i + 1) * factor);
        }
    }
}
