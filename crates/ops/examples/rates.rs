//! Prints the rate of each product of a full-size step and decode at 512x512, for tuning the CPU kernels.

use std::time::Instant;

use animaflow_ops::{Backend, Conv, HostTensor, Linear, Resample, best_precision};
use candle_core::{DType, Device, Result, Tensor};

/// The allocator of the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn random(shape: &[usize]) -> Result<Tensor> {
    Tensor::from_iter((0..shape.iter().product()).map(|_: usize| fastrand::f32() - 0.5), &Device::Cpu)?.reshape(shape)
}

fn weight(shape: &[usize]) -> Result<HostTensor> {
    HostTensor::from_tensor(&(random(shape)? / 16.0)?.to_dtype(DType::BF16)?)
}

fn report<T>(name: &str, multiplications: usize, work: impl Fn() -> Result<T>) -> Result<()> {
    let mut best = f64::MAX;
    for _ in 0..5 {
        let start = Instant::now();
        work()?;
        best = best.min(start.elapsed().as_secs_f64());
    }
    println!("{name:24} {:8.1} ms {:6.0} GFLOP/s", best * 1e3, 2e-9 * multiplications as f64 / best);
    Ok(())
}

fn report_layers(make: impl Fn(&[HostTensor]) -> Result<Linear>) -> Result<()> {
    for (rows, inputs, outputs) in [(1024, 2048, 2048), (1024, 2048, 8192), (1024, 8192, 2048), (64, 128, 512)] {
        let (layer, x) = (make(&[weight(&[outputs, inputs])?])?, random(&[rows, inputs])?);
        let forward = if outputs > inputs { Linear::forward_gelu } else { Linear::forward };
        report(&format!("linear {rows}x{inputs}x{outputs}"), rows * inputs * outputs, || forward(&layer, &x))?;
    }
    Ok(())
}

fn report_floats(backend: &Backend) -> Result<()> {
    println!("{}", backend.describe());
    report_layers(|stack| Linear::new(backend, stack, None))?;
    let heads = random(&[1024, 16, 128])?;
    report("attention", 2 * 1024 * 1024 * 2048, || backend.attention(&heads, &heads, &heads))?;
    for (side, channels) in [(256, 96), (64, 384)] {
        let conv = Conv::new(backend, &weight(&[channels, channels, 3, 3])?, &weight(&[channels])?, Resample::Same)?;
        let x = random(&[side, side, channels])?;
        report(&format!("convolution of {channels}"), 9 * (side * channels).pow(2), || conv.forward(&x, None))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let (usual, _) = Backend::tuned(&Device::Cpu, best_precision(&Device::Cpu));
    report_floats(&usual)?;
    let x = random(&[1024, 8192])?;
    report("rotating and rounding", 0, || usual.quantise(&x, 256, false))?;
    report("the same after GELU", 0, || usual.quantise(&x, 256, true))?;
    for (name, backend) in Backend::every_int8_kernel().iter().filter(|(name, _)| name.starts_with("AVX")) {
        println!("{name}, int8");
        report_layers(|stack| Linear::quantised(backend, stack, None))?;
        let heads = random(&[1024, 16, 128])?;
        report("attention", 2 * 1024 * 1024 * 2048, || backend.int8_attention(&heads, &heads, &heads))?;
    }
    Ok(())
}
