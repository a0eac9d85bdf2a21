# shellcheck shell=bash
# What the build scripts share. Sourced from the repository's root.

# shellcheck disable=SC2034 # the scripts that source this use it
TOOL_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/animaflow

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

conda_program() {
    command -v micromamba || command -v mamba || command -v conda
}

# Installs packages from conda-forge in folder $1.
conda_create() {
    local conda
    conda=$(conda_program) || fail "installing $2 needs micromamba, mamba or conda; see https://mamba.readthedocs.io"
    rm -rf "$1"
    "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}

# Installs Debian's packages $2..., unless the program $1 is there. Only root can; anyone else is told what to install.
need() {
    command -v "$1" >/dev/null && return
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then fail "this needs $1; install ${*:2}"; fi
    apt-get update -qq >&2
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${@:2}" >/dev/null
}

# Puts a Python with the checks' packages first on PATH.
use_python() {
    [ -e "$TOOL_CACHE/python/bin/pip" ] || python3 -m venv "$TOOL_CACHE/python"
    PATH=$TOOL_CACHE/python/bin:$PATH
    pip install --quiet --disable-pip-version-check --requirement .ci/requirements.txt
}

# Clippy's driver in place of rustc lints our crates in the pass that builds them.
lint_while_building() {
    export RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings
}

# The path of the executable that cargo's JSON messages in $1 give for the target named $2.
executable() {
    sed -n "/\"name\":\"$2\"/s/.*\"executable\":\"\([^\"]*\)\".*/\1/p" <<<"$1"
}
