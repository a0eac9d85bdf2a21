// Writes layouts.h from CuTe's own description of the instructions, so that the tests hold no layout of ours:
//
//   g++ -std=c++17 -isystem CUTLASS/include -isystem CUDA/include print_layouts.cpp && ./a.out >layouts.h
#include <cstdio>
#include <cute/tensor.hpp>

// CuTe counts the values of a copy in bits.
template <class Layout> void print_table(const char* name, const char* meaning, int bits = 1) {
    const int count = cute::size<1>(Layout{}) / bits;
    std::printf("// %s\nconstexpr short %s[32][%d] = {\n", meaning, name, count);
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0; i < count; i++) std::printf("%s%d,", i == 0 && lane % 2 == 0 ? "    " : "", int(Layout{}(lane, i * bits)) / bits);
        std::printf(lane % 2 ? "\n" : " ");
    }
    std::puts("};");
}

int main() {
    using Bytes = cute::MMA_Traits<cute::SM80_16x8x32_S32S8S8S32_TN>;
    using Unsigned = cute::MMA_Traits<cute::SM80_16x8x32_S32U8S8S32_TN>;
    using Halves = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
    using F16 = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;
    using Straight = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
    using Transposed = cute::Copy_Traits<cute::SM75_U16x8_LDSM_T>;
    static_assert(std::is_same_v<Bytes::ALayout, Unsigned::ALayout> && std::is_same_v<Bytes::BLayout, Unsigned::BLayout>);
    static_assert(std::is_same_v<Halves::ALayout, F16::ALayout> && std::is_same_v<Halves::BLayout, F16::BLayout>);
    static_assert(std::is_same_v<Bytes::CLayout, Halves::CLayout> && std::is_same_v<Straight::SrcLayout, Transposed::SrcLayout>);
    std::puts("// Written by print_layouts.cpp. Which value of a matrix each lane holds in each place of its registers.\n#pragma once");
    print_table<Bytes::ALayout>("LEFT_BYTES", "row + 16 · term");
    print_table<Bytes::BLayout>("RIGHT_BYTES", "column + 8 · term");
    print_table<Halves::ALayout>("LEFT_HALVES", "row + 16 · term");
    print_table<Halves::BLayout>("RIGHT_HALVES", "column + 8 · term");
    print_table<Bytes::CLayout>("SUMS", "row + 16 · column");
    print_table<Straight::SrcLayout>("POINTED_AT", "The 16-bit values behind a lane's address", 16);
    print_table<Straight::DstLayout>("LOADED", "Those that a lane gets", 16);
    print_table<Transposed::DstLayout>("LOADED_TRANSPOSED", "The same under .trans", 16);
}
