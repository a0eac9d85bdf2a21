# shellcheck shell=bash
# Finding, installing and using a CUDA toolkit. Sourced from the repository's root.

. scripts/common.sh

NEWEST_CUDA=13.0

# Whether version $1 is at least $2.
at_least() {
    printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet
}

toolkit_version() {
    "$1/bin/nvcc" --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\),.*/\1/p'
}

# The folder that holds the toolkit's libraries, if it has all that the `cuda` feature links.
toolkit_libraries() {
    local folder
    for folder in "$1/lib64" "$1/lib" "$1/lib/x86_64-linux-gnu"; do
        if [ -e "$folder/libcublasLt.so" ] && [ -e "$folder/libcurand.so" ] && [ -e "$folder/libnvrtc.so" ]; then
            echo "$folder"
            return
        fi
    done
    return 1
}

# Whether the toolkit or the system has a cuDNN with the attention operation, built for the toolkit's major version.
# One for the other CUDA links without complaint, and then aborts the process.
has_cudnn() (
    local probe libraries version
    probe=$(mktemp) libraries=$(toolkit_libraries "$1") version=$(toolkit_version "$1")
    trap 'rm -f "$probe"' EXIT
    g++ -x c++ - -o "$probe" -L"$libraries" -Wl,-rpath,"$libraries" -lcudnn 2>/dev/null <<PROBE && "$probe" 2>/dev/null
extern "C" unsigned long cudnnGetVersion(), cudnnGetCudartVersion();
int main() { return cudnnGetVersion() < 91301 || cudnnGetCudartVersion() / 1000 != ${version%.*}; }
PROBE
)

# Installs CUDA $2 in folder $1, unless that has been done.
install_toolkit() {
    [ ! -e "$1/.complete" ] || return 0
    local packages=(cuda-nvcc-{tools,impl} cuda-{cudart,driver,nvrtc}-dev lib{cublas,curand}-dev)
    if at_least "$2" 13.0; then packages+=(libcudnn-dev=9.17); fi
    echo "installing CUDA $2 (about 2 GB) in $1" >&2
    conda_create "$1" "cuda-version=$2" "${packages[@]}"
    # conda-forge has that cuDNN for CUDA 13 alone. The build can do without it.
    if ! at_least "$2" 13.0 && python3 -m pip install --quiet --no-deps --target "$1/wheels" 'nvidia-cudnn-cu12==9.17.*' >&2; then
        ln -s "$1"/wheels/nvidia/cudnn/lib/libcudnn*.so.9 "$1/lib/"
        ln -s libcudnn.so.9 "$1/lib/libcudnn.so"
    fi
    touch "$1/.complete"
}

nvcc_compiles() (
    local trial
    trial=$(mktemp -d)
    trap 'rm -rf "$trial"' EXIT
    printf '#include <cmath>\n#include <cuda_bf16.h>\n__global__ void trial(float* x) { *x = rsqrtf(*x); }\n' >"$trial/trial.cu"
    "$CUDA_HOME/bin/nvcc" -std=c++17 --ptx "$trial/trial.cu" -o "$trial/trial.ptx" >/dev/null 2>&1
)

# Makes cargo build with the toolkit in $1, for compute capability $2.
use_toolkit() {
    command -v g++ >/dev/null || fail "nvcc needs a C++ compiler; install g++"
    export CUDA_HOME=$1 CUDA_COMPUTE_CAP=$2 PATH=$1/bin:$PATH NVCC=$PWD/scripts/cuda/nvcc
    nvcc_compiles && return
    # Each nvcc rejects a GCC or a glibc that is much newer than itself. This GCC brings an old glibc's headers.
    echo "nvcc does not work with this system's GCC or glibc, so it gets conda-forge's GCC 13" >&2
    NVCC_CCBIN=$TOOL_CACHE/gcc-13/bin/$(uname -m)-conda-linux-gnu-g++
    export NVCC_CCBIN
    nvcc_compiles || conda_create "$TOOL_CACHE/gcc-13" gxx_impl_linux-64=13 sysroot_linux-64=2.28
    nvcc_compiles || fail "$1/bin/nvcc compiles nothing, even with $NVCC_CCBIN; reinstall that toolkit, or pass --cpu"
}

# One build for every card from the A100 and the RTX 30 series on.
use_portable_toolkit() {
    install_toolkit "$TOOL_CACHE/cuda-$NEWEST_CUDA" "$NEWEST_CUDA"
    use_toolkit "$TOOL_CACHE/cuda-$NEWEST_CUDA" 80
}

# The host's compiler, with CUDA's headers.
host_compile() {
    g++ -std=c++20 -Wall -Werror -Wno-unknown-pragmas -fno-strict-aliasing -isystem "$CUDA_HOME/include" \
        -isystem "$CUDA_HOME/targets/$(uname -m)-linux/include" "$@"
}
