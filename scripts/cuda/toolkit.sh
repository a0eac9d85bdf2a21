# shellcheck shell=bash
# Installing and using CUDA's compiler. Sourced from the repository's root.

. scripts/common.sh

NEWEST_CUDA=13.0
# shellcheck disable=SC2034 # scripts/release uses it
NEWEST_PTX=9.0
COMPILER_PACKAGES=(cuda-nvcc-{tools,impl} cuda-cudart-dev)

# Whether version $1 is at least $2.
at_least() {
    printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet
}

toolkit_version() {
    "$1/bin/nvcc" --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\),.*/\1/p'
}

# Installs the packages $3... of CUDA $2 in folder $1, unless that has been done.
install_cuda() {
    [ ! -e "$1/.complete" ] || return 0
    echo "installing ${*:3} of CUDA $2 in $1" >&2
    conda_create "$1" "cuda-version=$2" "${@:3}"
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
    export CUDA_HOME=$1 CUDA_COMPUTE_CAP=$2 PATH=$PWD/scripts/cuda:$1/bin:$PATH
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
    install_cuda "$TOOL_CACHE/nvcc-$NEWEST_CUDA" "$NEWEST_CUDA" "${COMPILER_PACKAGES[@]}"
    use_toolkit "$TOOL_CACHE/nvcc-$NEWEST_CUDA" 80
}
