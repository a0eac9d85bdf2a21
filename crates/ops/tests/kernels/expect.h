// Seeded inputs, and comparing a kernel's result with its formula in f64.
#pragma once
#include <cstdio>
#include <random>
#include <vector>

#include "shim.h"

using Doubles = std::vector<double>;

static int failures = 0, cases = 0;

template <class T> static std::vector<T> random_values(size_t count, float bound, float centre = 0.0f) {
    static std::mt19937 generator(1);
    std::uniform_real_distribution<float> spread(centre - bound, centre + bound);
    std::vector<T> values(count);
    for (T& value : values) value = T(spread(generator));
    return values;
}

template <class T> static std::vector<T> unwritten(size_t count) { return std::vector<T>(count, T(NAN)); }

template <class T> static double wide(T value) { return float(value); }

// Each value may be off by its type's rounding, and by `slack` times the largest value.
template <class T> static void expect(const char* kernel, const std::vector<T>& got, const Doubles& want, double slack = 1e-6) {
    const double rounding = std::is_same_v<T, bf16> ? 0x1p-8 : std::is_same_v<T, f16> ? 0x1p-11 : 0.0;
    double largest = 0.0;
    for (double value : want) largest = std::max(largest, std::abs(value));
    cases++;
    for (size_t i = 0; i < want.size(); i++) {
        if (std::abs(wide(got.at(i)) - want[i]) <= rounding * std::abs(want[i]) + slack * largest) continue;
        std::printf("%s: value %zu of %zu is %g, not %g\n", kernel, i, want.size(), wide(got[i]), want[i]);
        failures++;
        return;
    }
}
