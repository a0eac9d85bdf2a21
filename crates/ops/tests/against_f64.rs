//! Every form of every operation, at ragged sizes, against its formula in f64.

use animaflow_ops::{
    Backend, BatchedLinear, Conv, Gated, HostTensor, Linear, LowRank, Merged, Op, Precision, Resample, Rope,
    relative_error,
};
use candle_core::{D, DType, Device, Result, Tensor};

/// Seeded f64 values in ±`bound` that bf16 holds exactly.
fn random(shape: &[usize], bound: f64, seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| (2.0 * rng.f64() - 1.0) * bound);
    let tensor = Tensor::from_iter(values, &Device::Cpu).unwrap().reshape(shape).unwrap();
    tensor.to_dtype(DType::BF16).unwrap().to_dtype(DType::F64).unwrap()
}

fn host(tensor: &Tensor, dtype: DType) -> Result<HostTensor> {
    HostTensor::from_tensor(&tensor.to_dtype(dtype)?)
}

fn wide(tensor: &Tensor) -> Result<Tensor> {
    tensor.to_dtype(DType::F32)
}

fn check(want: &Tensor, run: impl Fn(&Backend, DType) -> Result<Tensor>) {
    for (precision, tolerance) in [(Precision::F32, 2e-6), (Precision::Bf16, 1.5e-2), (Precision::F16, 2e-3)] {
        for backend in Backend::every_cpu_kernel(precision).into_iter().chain([Backend::plain(&Device::Cpu, precision)])
        {
            let got = run(&backend, backend.activations()).unwrap();
            assert_eq!(got.dims(), want.dims());
            let error = relative_error(&got, want).unwrap();
            assert!(error < tolerance, "{} is off by {error:e} at {:?}", backend.describe(), want.dims());
        }
    }
}

#[test]
fn the_tuned_forms_pass_their_own_check() {
    for precision in [Precision::F32, Precision::Bf16] {
        let (_, checks) = Backend::tuned(&Device::Cpu, precision);
        assert_eq!(checks.len(), Op::ALL.len());
        assert_eq!(checks.iter().filter_map(|check| check.fault()).collect::<Vec<_>>(), [""; 0]);
    }
}

#[test]
fn linear() -> Result<()> {
    for (rows, inputs, outputs) in [(1, 1, 3), (13, 68, 33), (250, 27, 300), (5, 2051, 70)] {
        let (x, bias) = (random(&[rows, inputs], 1.0, 1), random(&[outputs + 2], 1.0, 2));
        let weights = [outputs, 2].map(|count| random(&[count, inputs], 2.0 / (inputs as f64).sqrt(), count as u64));
        let want = x.matmul(&Tensor::cat(&weights, 0)?.t()?)?.broadcast_add(&bias)?;
        for stored in [DType::BF16, DType::F32] {
            let stack = [host(&weights[0], stored)?, host(&weights[1], stored)?];
            let layer = |backend: &Backend| Linear::new(backend, &stack, Some(&host(&bias, stored)?));
            check(&want, |backend, dtype| layer(backend)?.forward(&x.to_dtype(dtype)?));
            check(&want.gelu_erf()?, |backend, dtype| layer(backend)?.forward_gelu(&x.to_dtype(dtype)?));
        }
    }
    Ok(())
}

#[test]
fn a_batched_linear_gives_each_row_its_own_layer() -> Result<()> {
    let (x, weights) =
        (random(&[3, 10], 1.0, 1), [(9, 2), (9, 3), (6, 4)].map(|(rows, seed)| random(&[rows, 10], 1.0, seed)));
    let row = |index: usize| x.narrow(0, index, 1)?.matmul(&weights[index].t()?);
    let want = Tensor::cat(&[row(0)?, row(1)?, row(2)?.pad_with_zeros(1, 0, 3)?], 0)?;
    let weights = weights.iter().map(|weight| host(weight, DType::BF16)).collect::<Result<Vec<_>>>()?;
    check(&want, |backend, dtype| BatchedLinear::new(backend, &weights)?.forward(&x.to_dtype(dtype)?));
    Ok(())
}

#[test]
fn convolution() -> Result<()> {
    for (height, width, inputs, outputs) in [(2, 2, 3, 5), (6, 46, 16, 3), (4, 6, 130, 40)] {
        let (x, bias) = (random(&[height, width, inputs], 1.0, 1), random(&[outputs], 1.0, 2));
        let kernel = random(&[outputs, inputs, 3, 3], 0.2, 3);
        let planes = x.permute((2, 0, 1))?.unsqueeze(0)?.contiguous()?;
        for (resample, result) in [
            (Resample::Same, planes.conv2d(&kernel, 1, 1, 1, 1)?),
            (Resample::Up, planes.upsample_nearest2d(2 * height, 2 * width)?.conv2d(&kernel, 1, 1, 1, 1)?),
            (Resample::Down, planes.pad_with_zeros(2, 0, 1)?.pad_with_zeros(3, 0, 1)?.conv2d(&kernel, 0, 2, 1, 1)?),
        ] {
            let result = result.squeeze(0)?.permute((1, 2, 0))?.broadcast_add(&bias)?;
            let skip = random(result.dims(), 1.0, 4);
            check(&(result + &skip)?, |backend, dtype| {
                Conv::new(backend, &host(&kernel, DType::BF16)?, &host(&bias, DType::BF16)?, resample)?
                    .forward(&x.to_dtype(dtype)?, Some(&skip.to_dtype(dtype)?))
            });
        }
    }
    Ok(())
}

fn attend(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    let by_head = |x: &Tensor| x.transpose(0, 1)?.contiguous();
    let weights = (by_head(q)?.matmul(&by_head(k)?.t()?)? / (q.dim(2)? as f64).sqrt())?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(2)?)?.matmul(&by_head(v)?)?.transpose(0, 1)?.flatten_from(1)
}

#[test]
fn attention_equals_the_form_with_real_rows_of_zeros() -> Result<()> {
    for (queries, keys, heads, size, padding) in [(1, 1, 1, 16, 511), (50, 33, 3, 48, 479), (14, 2101, 2, 64, 0)] {
        let (q, kv) = (random(&[queries, heads, size], 2.0, 1), random(&[keys, 2 * heads, size], 2.0, 2));
        let padded = kv.pad_with_zeros(0, 0, padding)?;
        let want = attend(&q, &padded.narrow(1, 0, heads)?, &padded.narrow(1, heads, heads)?)?;
        check(&want, |backend, dtype| {
            let (q, kv) = (q.to_dtype(dtype)?, kv.to_dtype(dtype)?);
            let (k, v) = (kv.narrow(1, 0, heads)?, kv.narrow(1, heads, heads)?);
            match padding {
                0 => backend.attention(&q, &k, &v),
                _ => backend.cross_attention(&q, &backend.keys(&k, &v, padding)?),
            }
        });
    }
    Ok(())
}

fn unit_rms(x: &Tensor) -> Result<Tensor> {
    x.broadcast_div(&(x.sqr()?.mean_keepdim(D::Minus1)? + 1e-6)?.sqrt()?)
}

#[test]
fn modulation_keeps_a_stream_beyond_f16() -> Result<()> {
    let (stream, value) = (random(&[7, 100], 3e5, 1), random(&[7, 100], 1e4, 2));
    let (gate, shift, scale) = (random(&[100], 30.0, 3), random(&[100], 1.0, 4), random(&[100], 1.0, 5));
    let after = (&stream + value.broadcast_mul(&gate)?)?;
    let normed = unit_rms(&after.broadcast_sub(&after.mean_keepdim(1)?)?)?.broadcast_mul(&(&scale + 1.0)?)?;
    let run = |backend: &Backend, dtype| {
        let update = Gated { value: value.to_dtype(dtype)?, gate: wide(&gate)? };
        backend.modulate(&wide(&stream)?, Some(&update), &wide(&shift)?, &wide(&scale)?)
    };
    check(&after, |backend, dtype| Ok(run(backend, dtype)?.0));
    check(&normed.broadcast_add(&shift)?, |backend, dtype| Ok(run(backend, dtype)?.1));
    Ok(())
}

#[test]
fn head_norm_turns_each_value_with_the_one_half_a_head_away() -> Result<()> {
    let (x, weight, angles) = (random(&[9, 5, 40], 0.01, 1), random(&[40], 2.0, 2), random(&[9, 1, 20], 50.0, 3));
    let normed = unit_rms(&x.narrow(1, 1, 3)?)?.broadcast_mul(&weight)?;
    let (a, b, cos, sin) = (normed.narrow(2, 0, 20)?, normed.narrow(2, 20, 20)?, angles.cos()?, angles.sin()?);
    let first = (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?;
    let turned = Tensor::cat(&[first, (a.broadcast_mul(&sin)? + b.broadcast_mul(&cos)?)?], 2)?;
    let table = angles.squeeze(1)?.to_vec2::<f64>()?;
    let rope = Rope::new(9, 20, &Device::Cpu, |token, pair| table[token][pair])?;
    for (want, rope) in [(normed, None), (turned, Some(&rope))] {
        check(&want, |backend, dtype| backend.head_norm(&x.to_dtype(dtype)?.narrow(1, 1, 3)?, &wide(&weight)?, rope));
    }
    Ok(())
}

#[test]
fn pixel_norm_leaves_a_black_pixel_black() -> Result<()> {
    let (x, gamma) = (random(&[3, 5, 22], 9.0, 1), random(&[22], 3.0, 2));
    let normed = x.broadcast_div(&x.sqr()?.mean_keepdim(2)?.sqrt()?)?.broadcast_mul(&gamma)?.pad_with_zeros(0, 0, 1)?;
    let x = x.pad_with_zeros(0, 0, 1)?;
    for (want, silu) in [(normed.silu()?, true), (normed, false)] {
        check(&want, |backend, dtype| backend.pixel_norm(&x.to_dtype(dtype)?, &wide(&gamma)?, silu));
    }
    Ok(())
}

#[test]
fn stacked_weights_with_loras() -> Result<()> {
    // The parts end inside panels, one has no LoRA, and one rank is more than a block holds.
    let (x, mut stack, mut sums) = (random(&[5, 37], 1.0, 0), Vec::new(), Vec::new());
    for (seed, (rows, ranks)) in (1..).zip([(45, &[3, 520][..]), (7, &[]), (50, &[8])]) {
        let mut sum = random(&[rows, 37], 1.0, seed);
        let mut part = Merged::from(host(&sum, DType::BF16)?);
        for &rank in ranks {
            let (up, down) = (random(&[rows, rank], 0.5, seed + 10), random(&[rank, 37], 0.5, seed + 20));
            sum = (sum + up.matmul(&down)?)?;
            part.added.push(LowRank { up: wide(&up)?, down: wide(&down)? });
        }
        stack.push(part);
        sums.push(sum);
    }
    let want = x.matmul(&Tensor::cat(&sums, 0)?.t()?)?;
    check(&want, |backend, dtype| Linear::merged(backend, &stack, None)?.forward(&x.to_dtype(dtype)?));
    Ok(())
}
