//! Compiles our kernels to PTX, with the compiler and for the compute capability that candle's own kernels get.

#[cfg(feature = "cuda")]
fn main() -> cudaforge::Result<()> {
    println!("cargo::rerun-if-changed=kernels");
    let capability = cudaforge::detect_compute_cap()?.base();
    let mut names = vec!["fused"];
    for name in ["attention", "int8_attention", "int8_product", "quantise"] {
        // Earlier cards lack their instructions, and never ask for these.
        match capability >= 80 {
            true => names.push(name),
            false => std::fs::write(format!("{}/{name}.ptx", std::env::var("OUT_DIR").expect("cargo sets it")), "")?,
        }
    }
    let files = names.iter().map(|name| format!("kernels/{name}.cu"));
    cudaforge::KernelBuilder::new().source_files(files).no_incremental().args(["-std=c++17", "-O3"]).build_ptx()?;
    println!("cargo::rustc-env=BUILT_CAPABILITY={capability}");
    Ok(())
}

#[cfg(not(feature = "cuda"))]
fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
