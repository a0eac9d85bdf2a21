//! Options for the linker: where to look for NVIDIA's libraries, and on Windows the size of the stack.

use std::env;

/// Linux's. Windows gives the main thread 1 MiB, and the limits on nesting count on more.
const STACK_BYTES: usize = 8 << 20;

fn main() {
    println!("cargo::rerun-if-env-changed=ANIMAFLOW_LIBRARY_PATH");
    let target = env::var("TARGET").expect("cargo sets it");
    let arguments = match env::var("ANIMAFLOW_LIBRARY_PATH") {
        _ if target.ends_with("windows-msvc") => vec![format!("/STACK:{STACK_BYTES}")],
        _ if target.contains("windows") => vec![format!("-Wl,--stack,{STACK_BYTES}")],
        Ok(folders) => ["-Xlinker", "-rpath", "-Xlinker", &folders].map(str::to_owned).into(),
        Err(_) => Vec::new(),
    };
    for argument in arguments {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
