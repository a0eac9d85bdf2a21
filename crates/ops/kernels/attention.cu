// Attention in bf16 or f16, with its logits, its softmax and its sums in float.
#include "attention.cuh"

constexpr unsigned FLOAT_KEYS = 32;

// Norms the queries where they have landed. Each thread takes the pieces that it copied itself.
template <class T, class QueryTile> __device__ inline void norm_queries(QueryTile tile, HeadNorm norm, unsigned first, unsigned queries) {
    end_copy_group();
    await_copies<0>();
#pragma unroll 4
    for (unsigned pass = 0; pass < QUERIES; pass += ATTENTION_THREADS / TOKEN_LANES) {
        const unsigned row = pass + threadIdx.x / TOKEN_LANES;
        unsigned char* piece = shared_bytes + tile.start + tile.place(row, threadIdx.x % TOKEN_LANES);
        const auto x = norm(load(reinterpret_cast<const T*>(piece)), at_most(first + row, queries - 1));
        const auto pair = [&](unsigned i) { return pair_of<T>(x.at[i], x.at[i + 1]); };
        *reinterpret_cast<uint4*>(piece) = {pair(0), pair(2), pair(4), pair(6)};
    }
}

// A key weighs 2^(scale · q_norm(q) · k). The keys are followed by `padding` rows of zeros, each of which weighs 1 and
// adds nothing, so they are only the total's starting value. The tokens of q, k and v lie their strides apart.
// It takes (QUERIES + 2 · FLOAT_KEYS) · 256 bytes of shared memory.
template <class T>
__device__ inline void attend(T* result, const T* q, const T* k, const T* v, unsigned queries, unsigned keys,
                              unsigned padding, unsigned heads, unsigned q_stride, unsigned k_stride, unsigned v_stride,
                              float scale, HeadNorm q_norm) {
    constexpr unsigned WIDTH = HEAD * sizeof(T);
    const Tile<QUERIES, WIDTH> query_tile = {0};
    const Tile<FLOAT_KEYS, WIDTH> key_tile = {query_tile.BYTES}, value_tile = {query_tile.BYTES + key_tile.BYTES};
    const Queries block(queries);
    // Rows beyond the last token repeat it.
    const auto fetch = [&](auto tile, const T* tokens, unsigned stride, unsigned first, unsigned count) {
        tile.template fetch<ATTENTION_THREADS>([&](unsigned row) {
            return tokens + block.head * HEAD + size_t(at_most(first + row, count - 1)) * stride;
        });
    };
    fetch(query_tile, q, q_stride, block.first, queries);
    fetch(key_tile, k, k_stride, 0, keys);
    if (q_norm.weight) norm_queries<T>(query_tile, q_norm, block.first, queries);

    // `mixed` and `totals` are in units of 2^highest, the largest weight so far.
    Sums<float, HEAD> mixed = {};
    float highest[OWN_ROWS], totals[OWN_ROWS];
#pragma unroll
    for (unsigned row = 0; row < OWN_ROWS; row++) {
        highest[row] = padding > 0 ? 0.0f : minus_infinity();
        totals[row] = float(padding) / ROW_LANES;
    }
#pragma unroll 1
    for (unsigned first = 0; first < keys; first += FLOAT_KEYS) {
        await_tile();
        fetch(value_tile, v, v_stride, first, keys);
        auto scores = dot_products<T, float>(query_tile, key_tile);
        await_tile();
        if (first + FLOAT_KEYS < keys) fetch(key_tile, k, k_stride, first + FLOAT_KEYS, keys);
        hide_missing_keys(scores, keys - first);

        // The scores lie in the threads just as the next product wants its left operands.
        Fragment weights[2][FLOAT_KEYS / 16];
#pragma unroll
        for (unsigned row = 0; row < OWN_ROWS; row++) {
            const float top = fmaxf(highest[row], scale * largest_in_row(scores, row));
            const float change = power_of_two(highest[row] - top);
            highest[row] = top;
            totals[row] *= change;
#pragma unroll
            for (unsigned i = 0; i < mixed.HELD; i++) mixed.at(row, i) *= change;
#pragma unroll
            for (unsigned i = 0; i < scores.HELD; i += 2) {
                const float a = power_of_two(scale * scores.at(row, i) - top), b = power_of_two(scale * scores.at(row, i + 1) - top);
                totals[row] += a + b;
                weights[row / 2][i / 4].words[i % 4 + row % 2] = pair_of<T>(a, b);
            }
        }
#pragma unroll
        for (unsigned part = 0; part < FLOAT_KEYS / 16; part++) {
#pragma unroll
            for (unsigned slice = 0; slice < WIDTH / SLICE; slice++) {
                const Fragment values = value_tile.right_transposed(16 * part, slice);
#pragma unroll
                for (unsigned i = 0; i < 2; i++) multiply_both<T>(mixed.held[i][2 * slice], mixed.held[i][2 * slice + 1], weights[i][part], values);
            }
        }
    }
    store_mixed(result, mixed, totals, block, queries, heads);
}

#define ATTENTION(T)                                                                                                   \
    extern "C" __global__ void __launch_bounds__(ATTENTION_THREADS)                                                    \
        attention_##T(T* result, const T* q, const T* k, const T* v, unsigned queries, unsigned keys, unsigned padding, \
                      unsigned heads, unsigned q_stride, unsigned k_stride, unsigned v_stride, float scale,            \
                      const float* q_weight, const float* cosines, const float* sines, float epsilon) {                \
        attend(result, q, k, v, queries, keys, padding, heads, q_stride, k_stride, v_stride, scale,                    \
               {q_weight, cosines, sines, epsilon});                                                                   \
    }

ATTENTION(bf16)
ATTENTION(f16)
