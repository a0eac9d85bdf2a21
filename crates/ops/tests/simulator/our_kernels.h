// Our own kernels, with a block's threads as coroutines that take turns.
#pragma once
#include <tuple>

template <class T> size_t bytes_of(T, size_t) { return 0; }
template <class T> size_t bytes_of(T* operand, size_t count) {
    require(reinterpret_cast<uintptr_t>(operand) % 16 == 0, "a kernel's operand is not aligned");
    return operand ? std::min(count * sizeof(T), room_at(operand)) : 0;
}

// `count(arguments, blocks)` is how many values the launch has in its largest operands.
template <class... A> Kernel ours(void (*kernel)(A...), bool meets, bool in_place, size_t (*count)(void**, unsigned)) {
    return [=](void** given, unsigned blocks, unsigned threads, unsigned shared) {
        const auto read = [=]<size_t... I>(std::index_sequence<I...>) { return std::tuple(argument<A>(given, I)...); };
        const std::tuple<A...> arguments = read(std::index_sequence_for<A...>());
        const size_t values = count(given, blocks);
        const auto measure = [=] {
            const size_t written_back = in_place ? bytes_of(std::get<0>(arguments), values) : 0;
            return written_back + std::apply([=](A... each) { return (bytes_of(each, values) + ...); }, arguments);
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

// These count as moving all of each operand.
#define WHOLE(NAME) {#NAME, ours(NAME, true, false, [](void**, unsigned) { return size_t(1) << 40; })}

inline Kernel our_kernel(const std::string& name) {
    static const std::map<std::string, Kernel> kernels = {
        OUR_KERNELS(f32), OUR_KERNELS(f16), OUR_KERNELS(bf16), WHOLE(attention_f16), WHOLE(attention_bf16),
        WHOLE(summarise_heads), WHOLE(quantise_heads), WHOLE(int8_attention), WHOLE(int8_product_128),
        WHOLE(int8_product_256), WHOLE(quantise_bf16), WHOLE(modulate_quantised)};
    return kernels.contains(name) ? kernels.at(name) : nullptr;
}
