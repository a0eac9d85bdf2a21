//! The 8-bit operations against their formulas, written out with whole matrices and f64.

use animaflow_ops::{
    Backend, Gated, HostTensor, Int8Weight, Linear, Operand, Precision, Rounding, relative_error, rotate,
};
use candle_core::{D, DType, Device, Result, Tensor};

fn random(shape: &[usize], bound: f32, seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| (2.0 * rng.f32() - 1.0) * bound);
    Tensor::from_iter(values, &Device::Cpu).unwrap().reshape(shape).unwrap()
}

fn plain() -> Backend {
    Backend::plain(&Device::Cpu, Precision::F32)
}

fn every_form() -> Vec<(&'static str, Backend)> {
    Backend::every_int8_kernel().into_iter().chain([("plain", plain())]).collect()
}

#[track_caller]
fn assert_close(what: &str, got: &Tensor, want: &Tensor, tolerance: f64) {
    let error = relative_error(got, want).unwrap();
    assert!(error < tolerance, "{what} is off by {error:e} at {:?}", want.dims());
}

/// Each group times the Kronecker power of the 4×4 matrix that is all ones but for −1 on its antidiagonal.
fn rotated(x: &Tensor, group: usize) -> Result<Tensor> {
    let entry = |index: usize| {
        let digit =
            |power: u32| if ((index / group) >> power) % 4 + ((index % group) >> power) % 4 == 3 { -0.5 } else { 0.5 };
        (0..group.ilog2()).step_by(2).map(digit).product::<f64>()
    };
    let matrix = Tensor::from_iter((0..group * group).map(entry), &Device::Cpu)?.reshape((group, group))?;
    x.to_dtype(DType::F64)?.reshape(((), group))?.matmul(&matrix)?.reshape(x.shape())
}

/// Each row on the nearest of 255 levels.
fn rounded(x: &Tensor) -> Result<Tensor> {
    let scales = (x.abs()?.max_keepdim(D::Minus1)? / 127.0)?.maximum(1e-30)?;
    x.broadcast_div(&scales)?.round()?.broadcast_mul(&scales)
}

#[test]
fn the_rotation_is_the_kronecker_power() -> Result<()> {
    for group in [1, 4, 16, 64, 256, 1024] {
        let x = random(&[2048], 1.0, 1);
        let mut values = x.to_vec1()?;
        rotate(&mut values, group);
        assert_close("the rotation", &Tensor::new(values, &Device::Cpu)?, &rotated(&x, group)?, 2e-7);
    }
    assert_eq!([2048, 128, 96, 68, 6].map(Int8Weight::group_for), [256, 64, 16, 4, 1]);
    Ok(())
}

#[test]
fn every_kernel_gives_the_same_bits_and_the_formulas_value() -> Result<()> {
    for (rows, inputs, outputs, group) in [(1, 1, 3, 1), (13, 68, 33, 4), (300, 27, 170, 1), (37, 2304, 70, 256)] {
        let (x, bias) = (random(&[rows, inputs], 3.0, 1).pad_with_zeros(0, 0, 1)?, random(&[outputs], 1.0, 2));
        let mut rng = fastrand::Rng::with_seed(3);
        let codes: Vec<u8> = (0..outputs * inputs).map(|_| rng.u8(..)).collect();
        let scales = (random(&[outputs, 1], 1e-3, 4) + 2e-3)?;
        let weight = Tensor::from_iter(codes.iter().map(|&code| f64::from(code as i8)), &Device::Cpu)?;
        let weight = weight.reshape((outputs, inputs))?.broadcast_mul(&scales.to_dtype(DType::F64)?)?;
        let scales: Vec<f32> = scales.flatten_all()?.to_vec1()?;
        let stack = [
            Int8Weight::new(codes[..2 * inputs].to_vec().into(), scales[..2].to_vec(), group)?,
            Int8Weight::new(codes[2 * inputs..].to_vec().into(), scales[2..].to_vec(), group)?,
        ];
        let mut results = Vec::new();
        for (name, backend) in every_form() {
            let quantised = backend.quantise(&x, group, false)?.to_f32()?.to_dtype(DType::F64)?;
            // f32 and f64 may round a rare value to different sides.
            assert_close(name, &quantised, &rounded(&rotated(&x, group)?)?, 2e-4);
            let want = quantised.matmul(&weight.t()?)?.broadcast_add(&bias.to_dtype(DType::F64)?)?;
            let layer = Linear::int8(&backend, &stack, Some(&HostTensor::from_tensor(&bias)?))?;
            assert_close(name, &layer.forward_gelu(&x)?, &want.gelu_erf()?, 1e-6);
            assert_close(name, &layer.forward(&x)?, &want, 2e-7);
            results.push(layer.forward(&x)?.to_vec2::<f32>()?);
        }
        assert!(results.iter().all(|result| *result == results[0]));
    }
    Ok(())
}

#[test]
fn the_largest_codes_do_not_saturate() -> Result<()> {
    let inputs = 100_000;
    let weight = Int8Weight::new([[0x80].repeat(inputs), [127].repeat(inputs)].concat().into(), vec![1.0; 2], 1)?;
    let x = Tensor::new(&[[127f32], [-127.0]], &Device::Cpu)?.broadcast_as((2, inputs))?;
    let want = Tensor::new(&[[-128.0, 127.0], [128.0, -127.0]], &Device::Cpu)?.affine(127.0 * inputs as f64, 0.0)?;
    for (name, backend) in Backend::every_int8_kernel() {
        assert_close(name, &Linear::int8(&backend, std::slice::from_ref(&weight), None)?.forward(&x)?, &want, 1e-7);
    }
    Ok(())
}

#[test]
fn a_ruined_row_stays_ruined() -> Result<()> {
    let weight = [Int8Weight::new(vec![1; 4].into(), vec![1.0], 1)?];
    let x = Tensor::new(&[[1.0, f32::NAN, 2.0, 0.0], [1.0, f32::INFINITY, 0.0, 0.0], [1.0; 4]], &Device::Cpu)?;
    for (name, backend) in every_form() {
        let result = Linear::int8(&backend, &weight, None)?.forward(&x)?.flatten_all()?.to_vec1::<f32>()?;
        assert_eq!(result.iter().map(|value| value.is_finite()).collect::<Vec<_>>(), [false, false, true], "{name}");
    }
    Ok(())
}

#[test]
fn fusing_the_rounding_into_the_norm_or_gelu_changes_nothing() -> Result<()> {
    let (stream, shift, scale) = (random(&[7, 128], 3e5, 1), random(&[128], 1.0, 2), random(&[128], 1.0, 3));
    let update = Gated { value: random(&[7, 128], 1e4, 4), gate: random(&[128], 30.0, 5) };
    let weight = [HostTensor::from_tensor(&random(&[128, 128], 0.1, 6))?];
    for (name, backend) in every_form() {
        let narrow = Linear::int8(&backend, &[Int8Weight::quantise(&weight[0], 64, Rounding::Nearest)?], None)?;
        let wide = Linear::new(&backend, &weight, None)?;
        for (first, second) in [(&narrow, &narrow), (&narrow, &wide), (&wide, &narrow)] {
            for update in [None, Some(&update)] {
                let (after, normed) = backend.modulate(&stream, update, &shift, &scale)?;
                let (fused_after, rows) = backend.modulate_for(first, &stream, update, &shift, &scale)?;
                assert_eq!(matches!(rows, Operand::Int8(_)), std::ptr::eq(first, &narrow));
                assert_close(name, &fused_after, &after, 1e-9);
                let want = second.forward(&first.forward_gelu(&normed)?)?;
                assert_close(name, &second.apply(&first.gelu_for(second, &rows)?)?, &want, 1e-9);
            }
        }
    }
    Ok(())
}

/// The weight that the layer stands for, read back through the rows of the identity.
fn through(weight: &Tensor, group: usize, rounding: Rounding) -> Result<Tensor> {
    let codes = Int8Weight::quantise(&HostTensor::from_tensor(weight)?, group, rounding)?;
    Linear::int8(&plain(), &[codes], None)?.forward(&Tensor::eye(weight.dim(1)?, DType::F32, &Device::Cpu)?)?.t()
}

#[test]
fn a_weight_of_any_type_is_rounded_after_its_rotation() -> Result<()> {
    for dtype in [DType::F32, DType::BF16, DType::F16] {
        let weight = random(&[9, 128], 0.1, 1).to_dtype(dtype)?;
        let want = rotated(&rounded(&rotated(&weight, 64)?)?, 64)?;
        assert_close(dtype.as_str(), &through(&weight, 64, Rounding::Nearest)?, &want, 1e-6);
    }
    Ok(())
}

#[test]
fn stochastic_rounding_keeps_a_change_far_below_one_step() -> Result<()> {
    let (before, change) =
        (through(&random(&[512, 256], 127.0, 1), 256, Rounding::Nearest)?, random(&[512, 256], 0.1, 2));
    let kept = |rounding| {
        let moved = (through(&(&before + &change)?, 256, rounding)? - &before)?;
        (moved * &change)?.sum_all()?.div(&change.sqr()?.sum_all()?)?.to_scalar::<f32>()
    };
    let (nearest, stochastic) = (kept(Rounding::Nearest)?, kept(Rounding::Stochastic)?);
    assert!(nearest < 0.1 && (stochastic - 1.0).abs() < 0.05, "{nearest} and {stochastic}");
    assert_eq!(kept(Rounding::Stochastic)?, stochastic);
    Ok(())
}

/// One head, with a running softmax over tiles of keys, as a GPU takes them.
fn attend_in_tiles(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    // In f32, as the operation has it. Beside a large offset, f64 would round a few keys to other codes.
    let narrow = k.to_dtype(DType::F32)?;
    let k = rounded(&narrow.broadcast_sub(&narrow.mean_keepdim(0)?)?.to_dtype(DType::F64)?)?;
    let logits = (rounded(q)?.matmul(&k.t()?)? / (q.dim(1)? as f64).sqrt())?.to_vec2::<f64>()?;
    let shares = logits.iter().flat_map(|row| row.chunks(64)).flat_map(|tile| {
        let peak = tile.iter().copied().fold(f64::MIN, f64::max);
        tile.iter().map(move |logit| (255.0 * (logit - peak).exp()).round() * peak.exp())
    });
    let shares = Tensor::from_iter(shares, &Device::Cpu)?.reshape((q.dim(0)?, ()))?;
    shares.broadcast_div(&shares.sum_keepdim(1)?)?.matmul(&rounded(&v.t()?.contiguous()?)?.t()?)
}

#[test]
fn attention_in_8_bits_follows_its_formula_and_stays_near_the_exact_one() -> Result<()> {
    for (tokens, heads, size) in [(2, 1, 16), (64, 2, 32), (70, 1, 72), (201, 3, 128)] {
        // The keys share a large offset, which would take most of the 8 bits.
        let qkv = random(&[tokens, 3 * heads, size], 2.0, 1);
        let (q, v) = (qkv.narrow(1, 0, heads)?, qkv.narrow(1, 2 * heads, heads)?);
        let k = qkv.narrow(1, heads, heads)?.broadcast_add(&random(&[heads, size], 20.0, 2))?;
        let one = |x: &Tensor, head| x.get_on_dim(1, head)?.to_dtype(DType::F64)?.contiguous();
        let want = (0..heads).map(|head| attend_in_tiles(&one(&q, head)?, &one(&k, head)?, &one(&v, head)?));
        let (want, exact) = (Tensor::cat(&want.collect::<Result<Vec<_>>>()?, 1)?, plain().attention(&q, &k, &v)?);
        for (name, backend) in every_form() {
            let got = backend.int8_attention(&q, &k, &v)?;
            assert_close(name, &got, &want, 3e-4);
            assert_close(name, &got, &exact, 1.5e-2);
        }
    }
    Ok(())
}

#[test]
fn a_ruined_query_key_or_value_ruins_attention_in_8_bits() -> Result<()> {
    let sound = random(&[3, 1, 8], 1.0, 1);
    let ruined = sound.slice_assign(&[1..2, 0..1, 2..3], &Tensor::new(&[[[f32::NAN]]], &Device::Cpu)?)?;
    for (name, backend) in Backend::every_int8_kernel() {
        for [q, k, v] in [[&ruined, &sound, &sound], [&sound, &ruined, &sound], [&sound, &sound, &ruined]] {
            assert!(backend.int8_attention(q, k, v)?.sum_all()?.to_scalar::<f32>()?.is_nan(), "{name}");
        }
    }
    Ok(())
}
