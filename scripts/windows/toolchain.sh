# shellcheck shell=bash
# Building for Windows on Linux, and running the result under Wine. Sourced from the repository's root.

. scripts/common.sh

WINDOWS=x86_64-pc-windows-gnu

# Runs cargo's command $1 for Windows.
windows_cargo() {
    need x86_64-w64-mingw32-g++ g++-mingw-w64-x86-64-posix
    # MinGW's linker keeps all of candle's models, though we call one. Unoptimised, they take the archive past 25 MB.
    set -- "$1" --config 'profile.release.package.candle-transformers.opt-level="z"' "${@:2}"
    if [ -d "$(rustc --print target-libdir --target $WINDOWS)" ] || rustup target add $WINDOWS >&2; then
        cargo "$1" --target $WINDOWS "${@:2}"
    else
        cargo_with_own_std "$@"
    fi
}

# Where rustup cannot add the target, the standard library is built from conda-forge's copy of its source.
cargo_with_own_std() (
    local version folder library part
    version=$(rustc --version | cut -d' ' -f2)
    folder=$TOOL_CACHE/rust-src-$version
    library=$folder/lib/rustlib/src/rust/library
    export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$library CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS="-L $folder"
    if [ ! -e "$folder/rsend.o" ]; then
        conda_create "$folder" "rust-src=$version"
        for part in rsbegin rsend; do
            rustc --target $WINDOWS --emit obj -o "$folder/$part.o" "$library/rtstartup/$part.rs"
        done
    fi
    cargo "$1" -Zbuild-std --target $WINDOWS "${@:2}"
)

# With randomised addresses, Wine 8's heap can cover a page that Windows fixes, and the process fails to start.
FIXED_ADDRESSES=(setarch --addr-no-randomize)

use_wine() {
    need wine wine wine64
    need x86_64-w64-mingw32-gcc g++-mingw-w64-x86-64-posix
    export WINEPREFIX=$TOOL_CACHE/wine WINEDEBUG=-all LC_ALL=C.UTF-8
    export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER="${FIXED_ADDRESSES[*]} wine"
    mkdir -p "$TOOL_CACHE"
    "${FIXED_ADDRESSES[@]}" wineboot --init >/dev/null 2>&1
    local missing=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    [ -e "$missing" ] || x86_64-w64-mingw32-gcc -Wall -Werror -shared scripts/windows/process_prng.c -ladvapi32 -o "$missing"
}
