// The column-major products of cuBLAS and cuBLASLt.
#pragma once
#include <cublasLt.h>
#include <cuda.h>

inline Type type_of(cudaDataType type) { return type == CUDA_R_32F ? Type::F32 : type == CUDA_R_16F ? Type::F16 : Type::BF16; }

struct Matrix {
    Values values;
    size_t leading, apart;
    bool transposed;
    size_t alignment = 1;

    size_t down() const { return transposed ? leading : 1; }
    size_t across() const { return transposed ? 1 : leading; }
    size_t bytes(size_t batch, size_t rows, size_t columns) const {
        require(leading >= (transposed ? columns : rows), "a matrix's columns overlap");
        return values.reach({batch, rows, columns}, {apart, down(), across()}, alignment);
    }
};

// d = a · b for each of a batch, with a of m × k and b of k × n.
inline void queue_product(Matrix a, Matrix b, Matrix d, size_t batch, size_t m, size_t n, size_t k, const void* alpha, const void* beta) {
    require(*static_cast<const float*>(alpha) == 1.0f && *static_cast<const float*>(beta) == 0.0f, "a product is scaled");
    queue_launch([=] { return a.bytes(batch, m, k) + b.bytes(batch, k, n) + d.bytes(batch, m, n); }, [=] {
        for (size_t item = 0; item < batch; item++) {
            const auto rows = rows_of(a.values, item * a.apart, m, a.down(), k, a.across());
            const auto columns = rows_of(b.values, item * b.apart, n, b.across(), k, b.down());
            for (size_t j = 0; j < n; j++) {
                for (size_t i = 0; i < m; i++) d.values.set(item * d.apart + j * d.leading + i, dot(&rows[i * k], &columns[j * k], k));
            }
        }
    });
}

// One kind of object serves as layout, operation and preference.
struct BlasObject {
    std::map<int, uint64_t> attributes;
    Type type;
    size_t rows, columns, leading;
};

inline const BlasObject& blas(const void* object) { return *static_cast<const BlasObject*>(object); }

template <class T> cublasStatus_t create(T** object, BlasObject value = {}) {
    *object = reinterpret_cast<T*>(new BlasObject(value));
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t destroy(void* object) {
    delete static_cast<BlasObject*>(object);
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t set_attribute(void* object, int name, const void* value, size_t size, size_t documented_size) {
    if (size != documented_size) return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&static_cast<BlasObject*>(object)->attributes[name], value, size);
    return CUBLAS_STATUS_SUCCESS;
}

constexpr size_t WORKSPACE = 4096;

extern "C" {
size_t cublasLtGetVersion() { return dial("no_libraries") ? 0 : 130000; }
size_t cublasLtGetCudartVersion() { return CUDA_VERSION; }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) { return create(handle); }
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasSetStream_v2(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) { return set_attribute(handle, mode, &mode, 4, 4); }

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType type, int lda, long long apart_a,
                                          const void* b, cudaDataType, int ldb, long long apart_b, const void* beta, void* d,
                                          cudaDataType, int ldd, long long apart_d, int batch, cublasComputeType_t sums, cublasGemmAlgo_t algorithm) {
    if (dial("refuse_blas")) return CUBLAS_STATUS_NOT_SUPPORTED;
    require(sums == CUBLAS_COMPUTE_32F, "a product is not summed in f32");
    require(algorithm == CUBLAS_GEMM_DEFAULT, "f32 factors may be rounded to f16");
    require(blas(handle).attributes.contains(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "partial sums may be rounded");
    const auto matrix = [=](const void* start, size_t leading, size_t apart, cublasOperation_t turn) {
        return Matrix{{const_cast<void*>(start), type_of(type)}, leading, apart, turn == CUBLAS_OP_T};
    };
    queue_product(matrix(a, lda, apart_a, turn_a), matrix(b, ldb, apart_b, turn_b), matrix(d, ldd, apart_d, CUBLAS_OP_N), batch, m, n, k, alpha, beta);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wishes) { return create(wishes); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) { return destroy(wishes); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows, uint64_t columns, int64_t leading) {
    return create(layout, {{}, type_of(type), rows, columns, size_t(leading)});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t sums, cudaDataType scale) {
    require(sums == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "a product is not summed in f32");
    return create(operation, {{{CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N}, {CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N}}});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, const void* value, size_t size) {
    return set_attribute(operation, name, value, size, 4);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t name, const void* value, size_t size) {
    return set_attribute(wishes, name, value, size, name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

// The "algorithm" is the alignments that were promised for A, B, C and D.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatmulPreference_t wishes, int,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
    const auto& promised = blas(wishes).attributes;
    results[0] = {.workspaceSize = WORKSPACE, .state = CUBLAS_STATUS_SUCCESS};
    for (int operand = 0; operand < 4; operand++) {
        const int name = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + operand;
        results[0].algo.data[operand] = promised.contains(name) ? promised.at(name) : 256;
    }
    *count = !dial("refuse_blas");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha, const void* a, cublasLtMatrixLayout_t layout_a,
                              const void* b, cublasLtMatrixLayout_t layout_b, const void* beta, const void*, cublasLtMatrixLayout_t, void* d,
                              cublasLtMatrixLayout_t layout_d, const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_size,
                              cudaStream_t stream) {
    const bool turn_a = blas(operation).attributes.at(CUBLASLT_MATMUL_DESC_TRANSA), turn_b = blas(operation).attributes.at(CUBLASLT_MATMUL_DESC_TRANSB);
    const auto sides = [](const void* layout, bool turn) {
        return turn ? std::pair(blas(layout).columns, blas(layout).rows) : std::pair(blas(layout).rows, blas(layout).columns);
    };
    const auto [m, k] = sides(layout_a, turn_a);
    const size_t n = blas(layout_d).columns;
    if (sides(layout_b, turn_b) != std::pair(k, n) || blas(layout_d).rows != m || workspace_size < WORKSPACE) return CUBLAS_STATUS_INVALID_VALUE;
    require(stream, "a product is on the default stream");
    queue([=] { require(room_at(workspace) >= WORKSPACE, "a workspace is too small"); });
    const auto matrix = [=](const void* start, const void* layout, bool turn, int operand) {
        return Matrix{{const_cast<void*>(start), blas(layout).type}, blas(layout).leading, 0, turn, algorithm->data[operand]};
    };
    queue_product(matrix(a, layout_a, turn_a, 0), matrix(b, layout_b, turn_b, 1), matrix(d, layout_d, false, 3), 1, m, n, k, alpha, beta);
    return CUBLAS_STATUS_SUCCESS;
}
}
