// The 8-bit kernels and both attentions, unchanged, at ragged sizes against their formulas in f64.
// Every buffer has its exact size, so that the sanitisers see a stray access.
#include <algorithm>

#include "expect.h"
#include "instructions.h"

using Codes = std::vector<int8_t>;
using Floats = std::vector<float>;

static unsigned covering(unsigned count, unsigned size) { return (count + size - 1) / size; }

static void launch(unsigned blocks, unsigned threads, unsigned shared, const Work& kernel) {
    for (blockDim = {threads}, blockIdx = {0}; blockIdx.x < blocks; blockIdx.x++) block::run(shared, kernel);
}

static void check_product(auto kernel, unsigned width, unsigned rows, unsigned inputs, unsigned outputs, bool has_bias) {
    const auto x = random_values<int8_t>(rows * inputs, 127.0f), w = random_values<int8_t>(outputs * inputs, 128.0f, -0.5f);
    const auto x_scales = random_values<float>(rows, 1e-2f), w_scales = random_values<float>(outputs, 1e-2f);
    const auto bias = random_values<float>(outputs, 1.0f);
    auto result = unwritten<bf16>(rows * outputs);
    launch(covering(rows, 128) * covering(outputs, width), width, 3 * (128 + width) * 64, [&] {
        kernel(result.data(), x.data(), x_scales.data(), w.data(), w_scales.data(), has_bias ? bias.data() : nullptr, rows, inputs, outputs);
    });
    Doubles want;
    for (unsigned i = 0; i < result.size(); i++) {
        double sum = 0.0;
        for (unsigned term = 0; term < inputs; term++) sum += x[i / outputs * inputs + term] * w[i % outputs * inputs + term];
        want.push_back(sum * x_scales[i / outputs] * w_scales[i % outputs] + (has_bias ? bias[i % outputs] : 0.0));
    }
    expect("int8_product", result, want);
}

// By the matrix itself: an entry is negative if an odd number of its base-4 digits lie on the antidiagonal.
static Doubles rotated(const Doubles& x, unsigned group) {
    Doubles result(x.size());
    for (unsigned i = 0; i < x.size(); i++) {
        for (unsigned j = 0; j < group; j++) {
            double entry = 1.0 / std::sqrt(group);
            for (unsigned digit = 1; digit < group; digit *= 4) entry *= i / digit % 4 + j / digit % 4 == 3 ? -1.0 : 1.0;
            result[i] += entry * x[i / group * group + j];
        }
    }
    return result;
}

// The scales must be right, and each code the nearest.
static void expect_rows(const char* kernel, const Codes& codes, const Floats& scales, const Doubles& rows, unsigned group) {
    Doubles steps = rotated(rows, group), want_scales(scales.size());
    const size_t width = rows.size() / scales.size();
    for (size_t i = 0; i < steps.size(); i++) want_scales[i / width] = std::max(want_scales[i / width], std::abs(steps[i]) / 127.0);
    for (size_t i = 0; i < steps.size(); i++) steps[i] /= want_scales[i / width];
    expect(kernel, scales, want_scales);
    expect(kernel, Floats(codes.begin(), codes.end()), steps, 0.501 / 127.0);
}

static void check_quantise(unsigned rows, unsigned width, unsigned group, bool gelu) {
    const auto x = random_values<bf16>(rows * width, 4.0f);
    Codes codes(x.size());
    auto scales = unwritten<float>(rows);
    launch(rows, covering(width, 32 * WARP) * WARP, 0, [&] { quantise_bf16(codes.data(), scales.data(), x.data(), width, group, gelu); });
    Doubles want;
    for (bf16 value : x) want.push_back(wide(value) * (gelu ? std::erfc(-wide(value) / std::sqrt(2.0)) / 2.0 : 1.0));
    expect_rows("quantise", codes, scales, want, group);
}

static void check_modulate_quantised(unsigned rows, unsigned width, unsigned group, bool update) {
    const auto stream = random_values<float>(rows * width, 3e5f, 1e5f), gate = random_values<float>(width, 30.0f);
    const auto shift = random_values<float>(width, 1.0f), scale = random_values<float>(width, 1.0f);
    const auto value = random_values<bf16>(rows * width, 1e4f);
    Codes codes(stream.size());
    auto updated = unwritten<float>(stream.size()), scales = unwritten<float>(rows);
    launch(rows, covering(width, PACK * WARP) * WARP, 0, [&] {
        modulate_quantised(update ? updated.data() : nullptr, codes.data(), scales.data(), stream.data(), update ? value.data() : nullptr,
                           update ? gate.data() : nullptr, shift.data(), scale.data(), width, 1e-6f, group);
    });
    Doubles sums, want, means(rows), variances(rows);
    for (unsigned i = 0; i < stream.size(); i++) sums.push_back(stream[i] + (update ? gate[i % width] * wide(value[i]) : 0.0));
    for (unsigned i = 0; i < sums.size(); i++) means[i / width] += sums[i] / width;
    for (unsigned i = 0; i < sums.size(); i++) variances[i / width] += std::pow(sums[i] - means[i / width], 2) / width;
    for (unsigned i = 0; i < sums.size(); i++) {
        want.push_back((sums[i] - means[i / width]) / std::sqrt(variances[i / width] + 1e-6) * (1.0 + scale[i % width]) + shift[i % width]);
    }
    if (update) expect("modulate_quantised", updated, sums);
    expect_rows("modulate_quantised", codes, scales, want, group);
}

// Logits have a deviation of 3, and the keys an offset. The values lie within a wider tensor, as in a fused QKV.
template <class T> struct Heads {
    unsigned queries, keys, heads, stride = heads * HEAD, v_stride = 3 * stride;
    std::vector<T> q = random_values<T>(queries * stride, 4.0f), k = random_values<T>(keys * stride, 2.0f, 0.5f);
    std::vector<T> v = random_values<T>(keys * v_stride - 2 * stride, 1.0f), result = unwritten<T>(queries * stride);
    float scale = M_LOG2E / std::sqrt(HEAD);

    Doubles attended(unsigned padding) const {
        Doubles want(result.size());
        for (unsigned first = 0; first < want.size(); first += HEAD) {
            double total = padding;
            for (unsigned key = 0; key < keys; key++) {
                double dot = 0.0;
                for (unsigned i = 0; i < HEAD; i++) dot += wide(q[first + i]) * wide(k[key * stride + first % stride + i]);
                const double weight = std::exp(dot / std::sqrt(HEAD));
                for (unsigned i = 0; i < HEAD; i++) want[first + i] += weight * wide(v[key * v_stride + first % stride + i]);
                total += weight;
            }
            for (unsigned i = 0; i < HEAD; i++) want[first + i] /= total;
        }
        return want;
    }

    // Over the whole result, and loosely for each value.
    void expect_within(const char* kernel, unsigned padding, double tolerance) const {
        const Doubles want = attended(padding);
        double error = 0.0, length = 0.0;
        for (size_t i = 0; i < want.size(); i++) error += std::pow(wide(result[i]) - want[i], 2), length += want[i] * want[i];
        expect(kernel, result, want, 3.0 * tolerance);
        if (std::sqrt(error / length) <= tolerance) return;
        std::printf("%s is off by %g\n", kernel, std::sqrt(error / length));
        failures++;
    }
};

template <class T> static void check_attention(auto kernel, Heads<T> x, unsigned padding, double tolerance) {
    launch(x.heads * covering(x.queries, QUERIES), 128, 48 << 10, [&] {
        kernel(x.result.data(), x.q.data(), x.k.data(), x.v.data(), x.queries, x.keys, padding, x.heads, x.stride, x.stride, x.v_stride, x.scale);
    });
    x.expect_within("attention", padding, tolerance);
}

static void check_int8_attention(unsigned tokens, unsigned heads) {
    Heads<bf16> x{tokens, tokens, heads};
    const unsigned rows = heads * covering(tokens, 64) * 64;
    Codes q(rows * HEAD), k(q), v(q);
    auto sums = unwritten<float>(heads * PARTS * HEAD), peaks = sums, q_scales = unwritten<float>(rows), k_scales = q_scales;
    auto v_scales = unwritten<float>(heads * HEAD);
    launch(heads * PARTS, 256, 0, [&] { summarise_heads(sums.data(), peaks.data(), x.k.data(), x.v.data(), tokens, x.stride, x.v_stride); });
    launch(rows / 64, 256, 0, [&] {
        quantise_heads(q.data(), q_scales.data(), k.data(), k_scales.data(), v.data(), v_scales.data(), x.q.data(), x.k.data(), x.v.data(),
                       sums.data(), peaks.data(), tokens, x.stride, x.stride, x.v_stride);
    });
    launch(heads * covering(tokens, QUERIES), 128, (32 << 10) + 256, [&] {
        int8_attention(x.result.data(), q.data(), q_scales.data(), k.data(), k_scales.data(), v.data(), v_scales.data(), tokens, heads, x.scale);
    });
    x.expect_within("int8_attention", 0, 0.02);
}

int main() {
    for (bool option : {false, true}) {
        fibres::last_warp_first = option;
        check_product(int8_product_128, 128, 1, 64, 8, option);
        check_product(int8_product_128, 128, 141, 320, 136, option);
        check_product(int8_product_256, 256, 70, 256, 296, option);
        for (unsigned group : {1, 4, 16, 64, 256}) check_quantise(2, 768, group, option);
        check_quantise(1, 8192, 256, option);
        check_quantise(3, 72, 4, option);
        check_modulate_quantised(2, 2048, 256, option);
        check_modulate_quantised(3, 320, 64, option);
        check_attention<bf16>(attention_bf16, {141, 109, 2}, 0, 3e-3);
        check_attention<bf16>(attention_bf16, {5, 1, 1}, 511, 4e-3);
        check_attention<f16>(attention_f16, {33, 64, 1}, option ? 448 : 0, 4e-4);
        check_int8_attention(option ? 1 : 64, 1);
        check_int8_attention(141, 2);
    }
    // More than one band of tiles.
    check_product(int8_product_128, 128, 9 * 128 + 5, 64, 136, false);
    std::printf("%d of %d results of the tensor-core kernels agree with f64\n", cases - failures, cases);
    return failures > 0;
}
