//! The comparison of each tuned operation with its plain twin, on a small input of ragged size.

use candle_core::{DType, Device, Result, Tensor};

use crate::{
    Backend, Conv, Gated, HeadNorms, HostTensor, Int8Weight, Linear, Op, Precision, Resample, Rope, Rounding,
    is_out_of_memory,
};

/// More than one of a GPU's tiles of attention, and a ragged rest.
const TOKENS: usize = 141;

/// How one tuned operation compared with its twin.
#[derive(Clone, Debug)]
pub struct OpCheck {
    pub op: Op,
    /// The relative error, or why the tuned form could not run.
    pub outcome: std::result::Result<f64, String>,
    pub tolerance: f64,
}

impl OpCheck {
    /// The line to show if the tuned form has given way to its twin.
    pub fn fault(&self) -> Option<String> {
        let reason = match &self.outcome {
            Ok(error) if *error <= self.tolerance => return None,
            Ok(error) => format!("is off by {error:.1e}"),
            Err(cause) => format!("is unavailable ({})", cause.lines().next().unwrap_or_default()),
        };
        Some(format!("the tuned {} {reason}, so the slower plain form is used", self.op))
    }
}

/// `‖got − want‖ / ‖want‖` over the whole tensor.
pub fn relative_error(got: &Tensor, want: &Tensor) -> Result<f64> {
    let wide = |tensor: &Tensor| tensor.to_device(&Device::Cpu)?.to_dtype(DType::F64);
    let length = |tensor: Tensor| Ok::<_, candle_core::Error>(tensor.sqr()?.sum_all()?.to_scalar::<f64>()?.sqrt());
    Ok(length((wide(got)? - wide(want)?)?)? / length(wide(want)?)?)
}

/// A full card is an error, since it says nothing about the operation.
pub(crate) fn against_twin(backend: &Backend, op: Op) -> Result<OpCheck> {
    // On the CPU, so that a GPU has to compile none of the kernels that only the plain forms use.
    let twin = Backend::plain(&Device::Cpu, Precision::F32);
    let compare = || relative_error(&exercise(backend, op)?, &exercise(&twin, op)?);
    let tolerance = match backend.precision() {
        // A last bit before the rounding moves a code by a whole step, here and there.
        Precision::F32 if matches!(op, Op::Quantise | Op::Int8Attention) => 2e-3,
        Precision::F16 if matches!(op, Op::Quantise | Op::Int8Attention) => 5e-3,
        Precision::Bf16 if op == Op::Attention => 6e-3,
        Precision::F32 => 1e-5,
        Precision::F16 => 2e-3,
        Precision::Bf16 => 1.5e-2,
    };
    match compare() {
        Err(error) if is_out_of_memory(&error) => Err(error),
        outcome => Ok(OpCheck { op, outcome: outcome.map_err(|error| error.to_string()), tolerance }),
    }
}

/// Values in ±1 that every precision holds exactly.
fn pattern(shape: &[usize], salt: u32) -> Result<Tensor> {
    let value = |index: u32| {
        let mixed = (index ^ (salt << 20)).wrapping_mul(0x9E37_79B9);
        ((mixed ^ (mixed >> 15)).wrapping_mul(0x85EB_CA6B) >> 25) as f32 / 64.0 - 1.0
    };
    Tensor::from_iter((0..shape.iter().product::<usize>() as u32).map(value), &Device::Cpu)?.reshape(shape)
}

fn exercise(backend: &Backend, op: Op) -> Result<Tensor> {
    let wide = |shape: &[usize], salt| pattern(shape, salt)?.to_device(backend.device());
    let input = |shape: &[usize], salt| wide(shape, salt)?.to_dtype(backend.activations());
    let weight =
        |shape: &[usize], salt| HostTensor::from_tensor(&(pattern(shape, salt)? / 8.0)?.to_dtype(DType::BF16)?);
    let qkv = input(&[TOKENS, 6, 128], 1)?;
    let (q, k, v) = (qkv.narrow(1, 0, 2)?, qkv.narrow(1, 2, 2)?, qkv.narrow(1, 4, 2)?);
    let rope = Rope::new(TOKENS, 64, backend.device(), |token, pair| (token * pair) as f64 / 50.0)?;
    let norms =
        HeadNorms { q: &(pattern(&[128], 7)? * 4.0)?.to_device(backend.device())?, k: &wide(&[128], 8)?, rope: &rope };
    let results = match op {
        Op::Linear => {
            let stack = [weight(&[24, 72], 2)?, weight(&[16, 72], 3)?];
            let (x, bias) = (input(&[13, 72], 4)?, weight(&[40], 5)?);
            vec![
                Linear::new(backend, &stack, Some(&bias))?.forward(&x)?,
                Linear::new(backend, &stack, None)?.forward_gelu(&x)?,
                Linear::new(backend, &stack, None)?.forward_onto(&x, &input(&[13, 40], 6)?)?,
                // A GPU's tensor cores take only whole steps of inputs.
                Linear::new(backend, &[weight(&[40, 96], 2)?], Some(&bias))?.forward_gelu(&input(&[13, 96], 4)?)?,
            ]
        }
        Op::Conv => {
            let (kernel, bias, x) = (weight(&[24, 16, 3, 3], 2)?, weight(&[24], 3)?, input(&[6, 10, 16], 4)?);
            let conv = |resample| Conv::new(backend, &kernel, &bias, resample);
            vec![
                conv(Resample::Same)?.forward(&x, Some(&input(&[6, 10, 24], 5)?))?,
                conv(Resample::Up)?.forward(&x, None)?,
                conv(Resample::Down)?.forward(&x, None)?,
                Conv::new(backend, &weight(&[3, 16, 3, 3], 2)?, &weight(&[3], 3)?, Resample::Same)?
                    .forward(&x, None)?,
                conv(Resample::Same)?
                    .with_slopes(backend, pattern(&[24], 6)?.to_vec1()?)?
                    .forward_joined(&x.chunk(2, 2)?, None)?,
            ]
        }
        // Anima's logits reach 10 and more. At that size a form that rounds them shows.
        Op::Attention => {
            vec![backend.attention(&(&q * 32.0)?, &k.contiguous()?, &v)?, backend.normed_attention(&q, &k, &v, norms)?]
        }
        Op::CrossAttention => {
            let keys = backend.keys(&k.narrow(0, 0, 11)?, &v.narrow(0, 0, 11)?, 501)?;
            vec![
                backend.cross_attention(&(&q * 8.0)?, &keys)?,
                backend.normed_cross_attention(&q, norms.q, None, &keys)?,
            ]
        }
        Op::Modulate => {
            let update = Gated { value: input(&[5, 256], 2)?, gate: wide(&[256], 3)? };
            let (shift, scale) = (wide(&[256], 4)?, wide(&[256], 5)?);
            let (stream, normed) = backend.modulate(&wide(&[5, 256], 6)?, Some(&update), &shift, &scale)?;
            vec![backend.modulate(&stream, None, &scale, &shift)?.1, stream, normed]
        }
        Op::HeadNorm => {
            vec![
                backend.head_norm(&k, &wide(&[128], 2)?, Some(&rope))?,
                backend.head_norm(&q, &wide(&[128], 3)?, None)?,
            ]
        }
        Op::PixelNorm => {
            let (x, gamma) = (input(&[3, 5, 96], 2)?, wide(&[96], 3)?);
            vec![backend.pixel_norm(&x, &gamma, true)?, backend.pixel_norm(&x, &gamma, false)?]
        }
        Op::Quantise => {
            let update = Gated { value: input(&[5, 512], 2)?, gate: wide(&[512], 3)? };
            let (shift, scale) = (wide(&[512], 4)?, wide(&[512], 5)?);
            let (stream, rows) =
                backend.modulate_quantised(&wide(&[5, 512], 6)?, Some(&update), &shift, &scale, 256)?;
            let first = backend.modulate_quantised(&stream, None, &scale, &shift, 256)?.1;
            let alone = |gelu| backend.quantise(&update.value, 256, gelu)?.to_f32();
            vec![stream, rows.to_f32()?, first.to_f32()?, alone(false)?, alone(true)?]
        }
        Op::Int8Linear => {
            let part = |rows, salt| Int8Weight::quantise(&weight(&[rows, 256], salt)?, 256, Rounding::Nearest);
            let (stack, x) = ([part(24, 2)?, part(16, 3)?], input(&[TOKENS, 256], 4)?);
            vec![
                Linear::int8(backend, &stack, Some(&weight(&[40], 5)?))?.forward(&x)?,
                Linear::int8(backend, &stack, None)?.forward_gelu(&x)?,
            ]
        }
        Op::Int8Attention => vec![backend.normed_int8_attention(&q, &k, &v, norms)?],
    };
    let flat = results.iter().map(|result| result.flatten_all()?.to_device(&Device::Cpu)?.to_dtype(DType::F32));
    Tensor::cat(&flat.collect::<Result<Vec<_>>>()?, 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_or_missing_form_is_a_fault() {
        let fault = |outcome| OpCheck { op: Op::Conv, outcome, tolerance: 1e-5 }.fault();
        assert_eq!(fault(Ok(1e-6)), None);
        assert!(fault(Ok(0.1)).is_some_and(|line| line.contains("convolution is off by 1.0e-1")));
        assert!(fault(Ok(f64::NAN)).is_some());
        assert!(fault(Err("no engine\ndetails".into())).is_some_and(|line| line.contains("(no engine)")));
    }
}
