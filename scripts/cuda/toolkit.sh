# shellcheck shell=bash
# Finding, installing and using a CUDA toolkit. Sourced from the repository's root.

NEWEST_CUDA=13.0
TOOLKIT_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/animaflow

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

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

# Whether the toolkit or the system has a cuDNN with the attention operation.
has_cudnn() {
    local library
    for library in "$(toolkit_libraries "$1")"/libcudnn.so /usr/lib/*-linux-gnu/libcudnn.so /usr/lib64/libcudnn.so; do
        if [ -e "$library" ]; then
            library=$(realpath "$library")
            at_least "${library##*.so.}" 9.13.1
            return
        fi
    done
    return 1
}

conda_program() {
    command -v micromamba || command -v mamba || command -v conda
}

# Installs CUDA $2 in folder $1, unless that has been done. The cuDNN that we need is packaged for CUDA 13 alone.
install_toolkit() {
    [ ! -e "$1/.complete" ] || return 0
    local conda packages=(cuda-nvcc-{tools,impl} cuda-{cudart,driver,nvrtc}-dev lib{cublas,curand}-dev)
    if at_least "$2" 13.0; then packages+=(libcudnn-dev=9.17); fi
    conda=$(conda_program) || fail "installing the CUDA toolkit needs micromamba, mamba or conda; see https://mamba.readthedocs.io"
    echo "installing CUDA $2 (about 2 GB) in $1" >&2
    rm -rf "$1"
    "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "cuda-version=$2" "${packages[@]}" >&2
    touch "$1/.complete"
}

# Makes cargo build with the toolkit in $1, for compute capability $2.
use_toolkit() {
    command -v g++ >/dev/null || fail "nvcc needs a C++ compiler; install g++"
    export CUDA_HOME=$1 CUDA_COMPUTE_CAP=$2 PATH=$1/bin:$PATH NVCC=$PWD/scripts/cuda/nvcc
}

# One build for every card from the A100 and the RTX 30 series on.
use_portable_toolkit() {
    install_toolkit "$TOOLKIT_CACHE/cuda-$NEWEST_CUDA" "$NEWEST_CUDA"
    use_toolkit "$TOOLKIT_CACHE/cuda-$NEWEST_CUDA" 80
}

# The path of the executable that cargo's JSON messages in $1 give for the target named $2.
executable() {
    sed -n "/\"name\":\"$2\"/s/.*\"executable\":\"\([^\"]*\)\".*/\1/p" <<<"$1"
}

# The host's compiler, with CUDA's headers.
host_compile() {
    g++ -std=c++20 -Wall -Werror -Wno-unknown-pragmas -fno-strict-aliasing -isystem "$CUDA_HOME/include" \
        -isystem "$CUDA_HOME/targets/$(uname -m)-linux/include" "$@"
}
