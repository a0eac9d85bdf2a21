//! Options for the linker: where to look for NVIDIA's libraries, and on Windows the size of the stack and the
//! linker itself.

use std::env;

/// Linux's. Windows gives the main thread 1 MiB, and the limits on nesting count on more.
const STACK_BYTES: usize = 8 << 20;
/// Where a user of the Linux archive may put NVIDIA's libraries.
const BESIDE: &str = "$ORIGIN/cuda/lib";

fn main() {
    println!("cargo::rerun-if-env-changed=ANIMAFLOW_LIBRARY_PATH");
    println!("cargo::rerun-if-changed=../../scripts/windows/collect2");
    let target = env::var("TARGET").expect("cargo sets it");
    let has_cuda = env::var_os("CARGO_FEATURE_CUDA").is_some();
    let arguments = match env::var("ANIMAFLOW_LIBRARY_PATH") {
        _ if target.ends_with("windows-msvc") => vec![format!("/STACK:{STACK_BYTES}")],
        _ if target.contains("windows") => vec![format!("-Wl,--stack,{STACK_BYTES}")],
        _ if !has_cuda => Vec::new(),
        folders => ["-Xlinker", "-rpath", "-Xlinker", folders.as_deref().unwrap_or(BESIDE)].map(str::to_owned).into(),
    };
    for argument in arguments {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    if cfg!(unix) && target.contains("windows") && has_cuda {
        let package = env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
        println!("cargo::rustc-link-arg=-B{package}/../../scripts/windows/");
    }
}
