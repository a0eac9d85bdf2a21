// cuDNN's backend, for a graph of one attention or one convolution. Both go by the described sides and strides alone.
#pragma once
#include <cuda.h>
#include <cudnn_graph.h>

struct Descriptor {
    cudnnBackendDescriptorType_t kind;
    std::map<int, std::vector<size_t>> attributes;

    size_t operator[](int name) const { return attributes.at(name).at(0); }
    const Descriptor& link(int name) const { return *reinterpret_cast<const Descriptor*>((*this)[name]); }
};

struct Operand {
    Values values;
    std::vector<size_t> sides, strides;
    size_t alignment;

    Operand(const Descriptor& tensor, const Descriptor& pack)
        : sides(tensor.attributes.at(CUDNN_ATTR_TENSOR_DIMENSIONS)), strides(tensor.attributes.at(CUDNN_ATTR_TENSOR_STRIDES)),
          alignment(tensor[CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT]) {
        const auto& numbers = pack.attributes.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
        const size_t index = std::find(numbers.begin(), numbers.end(), tensor[CUDNN_ATTR_TENSOR_UNIQUE_ID]) - numbers.begin();
        const size_t type = tensor[CUDNN_ATTR_TENSOR_DATA_TYPE];
        values = {reinterpret_cast<void*>(pack.attributes.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(index)),
                  type == CUDNN_DATA_FLOAT ? Type::F32 : type == CUDNN_DATA_HALF ? Type::F16 : Type::BF16};
    }

    size_t bytes() const { return values.reach(sides, strides, alignment); }
    size_t at(size_t a, size_t b, size_t c, size_t d) const { return a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3]; }
};

// Operands are [1, heads, tokens, size].
inline void queue_attention(const Descriptor& operation, const Descriptor& pack) {
    const auto operand = [&](int name) { return Operand(operation.link(name), pack); };
    const Operand q = operand(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC), k = operand(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC);
    const Operand v = operand(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC), result = operand(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC);
    require(operation.link(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC)[CUDNN_ATTR_TENSOR_IS_BY_VALUE], "the scale is not by value");
    const float spoiled = dial("spoil_cudnn") ? -4.0f : dial("skew_cudnn") ? 1.03f : 1.0f;
    const float scale = operand(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC).values[0] * spoiled;
    queue_launch([=] { return q.bytes() + k.bytes() + v.bytes() + result.bytes(); }, [=] {
        const size_t keys = k.sides[2], size = q.sides[3];
        std::vector<float> shares(keys);
        for (size_t head = 0; head < q.sides[1]; head++) {
            const auto queries = rows_of(q.values, q.at(0, head, 0, 0), q.sides[2], q.strides[2], size, q.strides[3]);
            const auto key_rows = rows_of(k.values, k.at(0, head, 0, 0), keys, k.strides[2], size, k.strides[3]);
            const auto value_columns = rows_of(v.values, v.at(0, head, 0, 0), size, v.strides[3], keys, v.strides[2]);
            for (size_t token = 0; token < q.sides[2]; token++) {
                for (size_t key = 0; key < keys; key++) shares[key] = scale * dot(&queries[token * size], &key_rows[key * size], size);
                softmax_in_place(shares.data(), keys);
                for (size_t i = 0; i < size; i++) result.values.set(result.at(0, head, token, i), dot(shares.data(), &value_columns[i * keys], keys));
            }
        }
    });
}

// Operands are [count, channels, height, width].
inline void queue_convolution(const Descriptor& operation, const Descriptor& pack) {
    const auto operand = [&](int name) { return Operand(operation.link(name), pack); };
    const Operand x = operand(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X), w = operand(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W);
    const Operand y = operand(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y);
    const Descriptor& settings = operation.link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    require(settings[CUDNN_ATTR_CONVOLUTION_COMP_TYPE] == CUDNN_DATA_FLOAT, "a convolution is not summed in f32");
    require(settings[CUDNN_ATTR_CONVOLUTION_CONV_MODE] == CUDNN_CROSS_CORRELATION, "a convolution flips its kernel");
    const size_t before = settings[CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS], stride = settings[CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES];
    queue_launch([=] { return x.bytes() + w.bytes() + y.bytes(); }, [=] {
        const size_t length = w.sides[1] * 9;
        std::vector<float> kernels, taps(length);
        for (size_t i = 0; i < w.sides[0] * length; i++) kernels.push_back(w.values[w.at(i / length, i % length / 9, i % 9 / 3, i % 3)]);
        for (size_t pixel = 0; pixel < y.sides[2] * y.sides[3]; pixel++) {
            const size_t row = pixel / y.sides[3], column = pixel % y.sides[3];
            for (size_t i = 0; i < length; i++) {
                const size_t down = row * stride + i % 9 / 3 - before, across = column * stride + i % 3 - before;
                taps[i] = down < x.sides[2] && across < x.sides[3] ? x.values[x.at(0, i / 9, down, across)] : 0.0f;
            }
            for (size_t output = 0; output < y.sides[1]; output++) y.values.set(y.at(0, output, row, column), dot(taps.data(), &kernels[output * length], length));
        }
    });
}

extern "C" {
size_t cudnnGetVersion() { return dial("no_libraries") ? 0 : 91700; }
size_t cudnnGetCudartVersion() { return CUDA_VERSION - 1000 * dial("old_cudnn"); }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return *handle = reinterpret_cast<cudnnHandle_t>(new cudaStream_t()), CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return delete reinterpret_cast<cudaStream_t*>(handle), CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) { return *reinterpret_cast<cudaStream_t*>(handle) = stream, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, void** descriptor) { return *descriptor = new Descriptor{kind}, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnBackendDestroyDescriptor(void* descriptor) { return delete static_cast<Descriptor*>(descriptor), CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnBackendFinalize(void*) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnBackendSetAttribute(void* descriptor, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count, const void* values) {
    const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR || type == CUDNN_TYPE_HANDLE;
    const size_t size = wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    auto& stored = static_cast<Descriptor*>(descriptor)->attributes[name] = std::vector<size_t>(count);
    for (int64_t i = 0; i < count; i++) std::memcpy(&stored[i], static_cast<const char*>(values) + i * size, size);
    return CUDNN_STATUS_SUCCESS;
}

// There is one engine, with no notes.
cudnnStatus_t cudnnBackendGetAttribute(void* descriptor, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t, int64_t, int64_t* count, void* values) {
    *count = name != CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && !dial("refuse_cudnn");
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) (*static_cast<Descriptor**>(values))->attributes = static_cast<Descriptor*>(descriptor)->attributes;
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) *static_cast<int64_t*>(values) = WORKSPACE;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* plan, void* operands) {
    require(*reinterpret_cast<cudaStream_t*>(handle), "cuDNN is on the default stream");
    const Descriptor& engine = static_cast<Descriptor*>(plan)->link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    const Descriptor& operation = engine.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).link(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    const Descriptor& pack = *static_cast<Descriptor*>(operands);
    const auto* workspace = reinterpret_cast<const void*>(pack[CUDNN_ATTR_VARIANT_PACK_WORKSPACE]);
    queue([=] { require(room_at(workspace) >= WORKSPACE, "a workspace is too small"); });
    (operation.kind == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR ? queue_attention : queue_convolution)(operation, pack);
    return CUDNN_STATUS_SUCCESS;
}
}
