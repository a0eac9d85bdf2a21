// What the few of candle's kernels that we reach compute, as plain loops.
#pragma once

// An operand of one of candle's strided kernels. `info` holds the sides and then each operand's strides, or is null.
struct Strided {
    Values values;
    size_t count, rank, which;
    const size_t* info;

    float operator[](size_t i) const {
        if (!info) return values[i];
        size_t place = 0;
        for (size_t axis = rank; axis-- > 0; i /= info[axis]) place += i % info[axis] * info[rank * (which + 1) + axis];
        return values[place];
    }

    size_t bytes() const {
        if (!info) return values.reach({count}, {1});
        room_at(info);
        return values.reach({info, info + rank}, {info + rank * (which + 1), info + rank * (which + 2)});
    }
};

// From the arguments: count, rank, info, one or two inputs, and the result.
inline void elementwise(void** given, size_t inputs, Type from, Type to, std::function<float(float, float)> function) {
    const size_t count = argument<size_t>(given, 0), rank = argument<size_t>(given, 1);
    const auto input = [&](size_t which) {
        return Strided{{argument<void*>(given, 3 + which), from}, count, rank, which, argument<const size_t*>(given, 2)};
    };
    const Strided a = input(0), b = input(inputs - 1);
    const Values result{argument<void*>(given, 3 + inputs), to};
    queue_launch([=] { return a.bytes() + (inputs - 1) * b.bytes() + result.reach({count}, {1}); }, [=] {
        for (size_t i = 0; i < count; i++) result.set(i, function(a[i], inputs > 1 ? b[i] : 0.0f));
    });
}

inline void reduce(void** given, Type type, bool counts_results, std::function<float(float, float)> function) {
    const size_t run = argument<size_t>(given, 1), count = argument<size_t>(given, 0) / (counts_results ? 1 : run);
    const Strided x{{argument<void*>(given, 4), type}, count * run, argument<size_t>(given, 2), 0, argument<const size_t*>(given, 3)};
    const Values result{argument<void*>(given, 5), type};
    queue_launch([=] { return x.bytes() + result.reach({count}, {1}); }, [=] {
        std::vector<float> partial(run);
        for (size_t i = 0; i < count; i++) {
            for (size_t j = 0; j < run; j++) partial[j] = x[i * run + j];
            // In pairs, as a GPU does, which keeps long sums accurate.
            for (size_t step = 1; step < run; step *= 2) {
                for (size_t j = 0; j + step < run; j += 2 * step) partial[j] = function(partial[j], partial[j + step]);
            }
            result.set(i, partial[0]);
        }
    });
}

inline void copy_rows(void** given, Type type) {
    const Values source{argument<void*>(given, 0), type}, target{argument<void*>(given, 1), type};
    const size_t rows = argument<unsigned>(given, 2), length = argument<unsigned>(given, 3);
    const size_t from = argument<unsigned>(given, 4), to = argument<unsigned>(given, 5);
    queue_launch([=] { return source.reach({rows, length}, {from, 1}) + target.reach({rows, length}, {to, 1}); }, [=] {
        for (size_t i = 0; i < rows * length; i++) target.set(i / length * to + i % length, source[i / length * from + i % length]);
    });
}

// 8-bit codes are only ever copied in whole rows.
inline void copy_bytes(void** given, bool in_rows) {
    char *source = argument<char*>(given, in_rows ? 0 : 3), *target = argument<char*>(given, in_rows ? 1 : 4);
    const size_t count = in_rows ? size_t(argument<unsigned>(given, 2)) * argument<unsigned>(given, 3) : argument<size_t>(given, 0);
    require(!in_rows || argument<unsigned>(given, 2) == 1 || argument<unsigned>(given, 3) == argument<unsigned>(given, 5), "only whole rows of bytes can be copied");
    queue_launch([=] { return require(std::min(room_at(source), room_at(target)) >= count, "a copy overruns"), 2 * count; },
                 [=] { std::memcpy(target, source, count); });
}

inline void softmax_in_place(float* row, size_t count) {
    const float largest = *std::max_element(row, row + count);
    double sum = 0.0;
    for (size_t i = 0; i < count; i++) sum += row[i] = std::exp(row[i] - largest);
    for (size_t i = 0; i < count; i++) row[i] /= sum;
}

inline void softmax(void** given, Type type, size_t rows) {
    const Values x{argument<void*>(given, 0), type}, result{argument<void*>(given, 1), type};
    const size_t length = argument<int>(given, 2);
    queue_launch([=] { return x.reach({rows * length}, {1}) + result.reach({rows * length}, {1}); }, [=] {
        auto shares = rows_of(x, 0, rows, length, length, 1);
        for (size_t row = 0; row < rows; row++) softmax_in_place(&shares[row * length], length);
        for (size_t i = 0; i < shares.size(); i++) result.set(i, shares[i]);
    });
}

inline void rotate(void** given, Type type) {
    const auto values = [&](size_t index) { return Values{argument<void*>(given, index), type}; };
    const Values x = values(0), cosines = values(1), sines = values(2), result = values(3);
    const size_t heads = argument<unsigned>(given, 6), half = argument<unsigned>(given, 7) / 2;
    const size_t tokens = argument<unsigned>(given, 5), count = tokens * heads * 2 * half;
    queue_launch([=] { return x.reach({count}, {1}) + result.reach({count}, {1}) + 2 * sines.reach({tokens * half}, {1}); }, [=] {
        for (size_t i = 0; i < count; i++) {
            const size_t angle = i / (heads * 2 * half) * half + i % half;
            result.set(i, x[i] * cosines[angle] + (i / half % 2 ? x[i - half] : -x[i + half]) * sines[angle]);
        }
    });
}

inline void select_rows(void** given, Type type) {
    const size_t count = argument<size_t>(given, 0), rows = argument<size_t>(given, 7), length = argument<size_t>(given, 9);
    const auto* ids = argument<const unsigned*>(given, 3);
    const Values x{argument<void*>(given, 4), type}, result{argument<void*>(given, 5), type};
    require(argument<size_t>(given, 6) == 1, "only rows can be selected");
    queue_launch([=] { return x.reach({rows * length}, {1}) + room_at(ids) + result.reach({count}, {1}); }, [=] {
        for (size_t i = 0; i < count; i++) result.set(i, x[ids[i / length] * length + i % length]);
    });
}

inline Kernel candle_kernel(const std::string& name) {
    using Function = std::function<float(float, float)>;
    static const std::map<std::string, Type> types = {{"f32", Type::F32}, {"f16", Type::F16}, {"bf16", Type::BF16}};
    static const std::map<std::string, Function> functions = {
        {"ucopy", [](float x, float) { return x; }},
        {"uneg", [](float x, float) { return -x; }},
        {"uabs", [](float x, float) { return std::abs(x); }},
        {"urelu", [](float x, float) { return std::fmax(x, 0.0f); }},
        {"uexp", [](float x, float) { return std::exp(x); }},
        {"urecip", [](float x, float) { return 1.0f / x; }},
        {"usqr", [](float x, float) { return x * x; }},
        {"usqrt", [](float x, float) { return std::sqrt(x); }},
        {"usilu", [](float x, float) { return x / (1.0f + std::exp(-x)); }},
        {"ugelu_erf", [](float x, float) { return x * std::erfc(-x / std::sqrt(2.0f)) / 2.0f; }},
        {"badd", std::plus<float>()},
        {"bsub", std::minus<float>()},
        {"bmul", std::multiplies<float>()},
        {"bdiv", std::divides<float>()},
        {"bmaximum", [](float a, float b) { return std::fmax(a, b); }},
        {"bminimum", [](float a, float b) { return std::fmin(a, b); }},
    };
    const std::string root = name.substr(0, name.rfind('_')), suffix = name.substr(root.size() + 1);
    if (name == "copy2d_u8" || name == "ucopy_u8") return [=](void** given, unsigned, unsigned, unsigned) { copy_bytes(given, root == "copy2d"); };
    if (!types.contains(suffix)) return nullptr;
    const Type type = types.at(suffix);
    return [=](void** given, unsigned blocks, unsigned, unsigned) {
        if (functions.contains(root)) {
            elementwise(given, root[0] == 'b' ? 2 : 1, type, type, functions.at(root));
        } else if (root.starts_with("cast_") && types.contains(root.substr(5))) {
            elementwise(given, 1, types.at(root.substr(5)), type, functions.at("ucopy"));
        } else if (root == "affine") {
            const float factor = Values{given[5], type}[0], offset = Values{given[6], type}[0];
            elementwise(given, 1, type, type, [=](float x, float) { return x * factor + offset; });
        } else if (root.starts_with("fast_sum") || root == "fast_max") {
            reduce(given, type, root == "fast_sum_small", functions.at(root == "fast_max" ? "bmaximum" : "badd"));
        } else if (root == "copy2d") {
            copy_rows(given, type);
        } else if (root == "softmax") {
            softmax(given, type, blocks);
        } else if (root == "rope_thd") {
            rotate(given, type);
        } else {
            require(root == "is_u32", ("candle's " + name + " is not simulated").c_str());
            select_rows(given, type);
        }
    };
}
