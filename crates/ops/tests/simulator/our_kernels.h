// Our own kernels, with a block's threads as coroutines that take turns.
#pragma once
#include <tuple>

template <class T> size_t bytes_of(T, size_t) { return 0; }
template <class T> size_t bytes_of(T* operand, size_t count) {
    require(reinterpret_cast<uintptr_t>(operand) % 16 == 0, "a kernel's operand is not aligned");
    return operand ? std::min(count * sizeof(T), room_at(operand)) : 0;
}

template <class... A> std::tuple<A...> arguments_of(void** given) {
    return [=]<size_t... I>(std::index_sequence<I...>) { return std::tuple(argument<A>(given, I)...); }(std::index_sequence_for<A...>());
}

// `count(arguments, blocks)` is how many values the launch has in its largest operands.
template <class... A> Kernel ours(void (*kernel)(A...), bool meets, bool in_place, size_t (*count)(void**, unsigned)) {
    return [=](void** given, unsigned blocks, unsigned threads, unsigned shared) {
        const auto arguments = arguments_of<A...>(given);
        const size_t values = count(given, blocks);
        const auto measure = [=] {
            const size_t written_back = in_place ? bytes_of(std::get<0>(arguments), values) : 0;
            const size_t bytes = written_back + std::apply([=](A... each) { return (bytes_of(each, values) + ...); }, arguments);
            // Only the kernels for the tensor cores ask for shared memory.
            if (shared == 0) dial("elementwise_bytes") += bytes;
            return bytes;
        };
        queue_launch(measure, [=] {
            if (shared > 0 && dial("spoil_own")) return;
            const Work work = [&] { std::apply(kernel, arguments); };
            for (blockDim = {threads}, blockIdx = {0}; blockIdx.x < blocks; blockIdx.x++) {
                if (meets) block::run(shared, work);
                else for (threadIdx = {0}; threadIdx.x < threads; threadIdx.x++) work();
            }
        });
    };
}

template <size_t... INDICES> size_t product_of(void** arguments, unsigned) {
    return (size_t(argument<unsigned>(arguments, INDICES)) * ...);
}

inline size_t a_row_for_each_block(void** arguments, unsigned blocks) { return product_of<7>(arguments, 0) * blocks; }

#define OUR_KERNELS(T)                                                                                                 \
    {"modulate_" #T, ours(modulate_##T, true, false, a_row_for_each_block)},                                           \
    {"head_norm_" #T, ours(head_norm_##T, true, false, product_of<5, 6, 7>)},                                          \
    {"pixel_norm_" #T, ours(pixel_norm_##T, true, false, product_of<3, 4>)},                                           \
    {"finish_1_" #T, ours(finish_1_##T, false, true, product_of<3>)},                                                  \
    {"finish_8_" #T, ours(finish_8_##T, false, true, product_of<3>)},                                                  \
    {"unroll_1_" #T, ours(unroll_1_##T, false, false, product_of<2>)},                                                 \
    {"unroll_8_" #T, ours(unroll_8_##T, false, false, product_of<2>)}

inline size_t summarised_values(void** arguments, unsigned blocks) { return product_of<4>(arguments, 0) * blocks / PARTS * HEAD; }
inline size_t a_tile_for_each_block(void**, unsigned blocks) { return size_t(blocks) * INT8_KEYS * HEAD; }

// Its operands may lie at any address, and are held to their strides.
template <class... A> Kernel general_product(void (*kernel)(A...), Type type) {
    return [=](void** given, unsigned blocks, unsigned threads, unsigned) {
        const auto arguments = arguments_of<A...>(given);
        const auto measure = [=] {
            const auto [result, result_item, result_row, x, x_item, x_row, x_term, w, w_item, w_row, w_term, rows, inputs, outputs] = arguments;
            const size_t items = blocks / ((rows + GENERAL_SIDE - 1) / GENERAL_SIDE * ((outputs + GENERAL_SIDE - 1) / GENERAL_SIDE));
            const auto values = [=](const void* start) { return Values{const_cast<void*>(start), type}; };
            return values(result).reach({items, rows, outputs}, {result_item, result_row, 1}) +
                   values(x).reach({items, rows, inputs}, {x_item, x_row, x_term}) +
                   values(w).reach({items, outputs, inputs}, {w_item, w_row, w_term});
        };
        queue_launch(measure, [=] {
            for (blockDim = {threads}, blockIdx = {dial("spoil_matmul") != 0}; blockIdx.x < blocks; blockIdx.x++) {
                block::run(0, [&] { std::apply(kernel, arguments); });
            }
        });
    };
}

// These count as moving all of each operand.
#define WHOLE(NAME) {#NAME, ours(NAME, true, false, [](void**, unsigned) { return size_t(1) << 40; })}

inline Kernel our_kernel(const std::string& name) {
    static const std::map<std::string, Kernel> kernels = {
        OUR_KERNELS(f32), OUR_KERNELS(f16), OUR_KERNELS(bf16), WHOLE(attention_f16), WHOLE(attention_bf16),
        WHOLE(int8_attention), WHOLE(quantise_bf16), WHOLE(modulate_quantised), WHOLE(product_int8_128),
        WHOLE(product_int8_256), WHOLE(product_bf16_128), WHOLE(product_bf16_256), WHOLE(product_f16_128), WHOLE(product_f16_256),
        {"summarise_heads", ours(summarise_heads, true, false, summarised_values)},
        {"quantise_heads", ours(quantise_heads, true, false, a_tile_for_each_block)},
        {"general_product_f32", general_product(general_product_f32, Type::F32)},
        {"general_product_f16", general_product(general_product_f16, Type::F16)},
        {"general_product_bf16", general_product(general_product_bf16, Type::BF16)}};
    return kernels.contains(name) ? kernels.at(name) : nullptr;
}
