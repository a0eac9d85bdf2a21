//! Launching kernels/quantise.cu, and the product of its codes. Their floats are bf16.

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::first_use::few;
use super::fused::{LARGEST_BLOCK, PACK, WARP};
use super::launch::Argument::{Count, Memory, Optional, Real};
use super::launch::{Launch, Module, module};
use super::memory::packed;
use super::product::Epilogue;
use crate::int8::Product;
use crate::norm::EPSILON;
use crate::{Gated, Quantised};

const QUANTISE: Module = module!("quantise");
// As in the kernel.
const HELD_PACKS: usize = 4;

impl Gpu {
    pub fn has_int8(&self, activations: DType) -> bool {
        self.has_tensor_kernels() && activations == DType::BF16
    }

    /// A warp rotates a group, and a block holds a row.
    pub fn can_quantise(&self, activations: DType, width: usize, group: usize) -> bool {
        self.has_int8(activations)
            && group <= WARP * PACK
            && width.is_multiple_of(PACK)
            && width <= HELD_PACKS * PACK * LARGEST_BLOCK
    }

    fn unwritten_rows(&self, (rows, width): (usize, usize), group: usize) -> Result<Quantised> {
        Ok(Quantised {
            codes: self.unwritten((rows, width), DType::U8)?,
            scales: self.unwritten(rows, DType::F32)?,
            group,
        })
    }

    pub fn quantise(&self, x: &Tensor, group: usize, gelu: bool) -> Result<Quantised> {
        let ((rows, width), x) = (x.dims2()?, packed(x, DType::BF16)?);
        let result = self.unwritten_rows((rows, width), group)?;
        let arguments =
            [Memory(&result.codes), Memory(&result.scales), Memory(&x), Count(width), Count(group), Count(gelu.into())];
        let threads = width.div_ceil(HELD_PACKS * PACK).next_multiple_of(WARP);
        let launch = Launch {
            module: QUANTISE,
            kernel: "quantise_bf16",
            blocks: rows,
            threads,
            shared_bytes: 0,
            shape: x.dims(),
        };
        // SAFETY: all are packed, and have these rows.
        unsafe { self.launch(launch, &arguments) }?;
        Ok(result)
    }

    pub fn modulate_quantised(
        &self,
        stream: &Tensor,
        update: Option<&Gated>,
        shift: &Tensor,
        scale: &Tensor,
        group: usize,
    ) -> Result<(Tensor, Quantised)> {
        let (rows, width) = stream.dims2()?;
        let (stream, shift, scale) =
            (packed(stream, DType::F32)?, packed(shift, DType::F32)?, packed(scale, DType::F32)?);
        let value = update.map(|update| packed(&update.value, DType::BF16)).transpose()?;
        let gate = update.map(|update| packed(&update.gate, DType::F32)).transpose()?;
        let updated = update.map(|_| self.unwritten((rows, width), DType::F32)).transpose()?;
        let result = self.unwritten_rows((rows, width), group)?;
        let arguments = [
            Optional(updated.as_ref()),
            Memory(&result.codes),
            Memory(&result.scales),
            Memory(&stream),
            Optional(value.as_ref()),
            Optional(gate.as_ref()),
            Memory(&shift),
            Memory(&scale),
            Count(width),
            Real(EPSILON),
            Count(group),
        ];
        let threads = (width / PACK).next_multiple_of(WARP);
        let launch = Launch {
            module: QUANTISE,
            kernel: "modulate_quantised",
            blocks: rows,
            threads,
            shared_bytes: 0,
            shape: stream.dims(),
        };
        // SAFETY: all are packed, and as wide as the stream.
        unsafe { self.launch(launch, &arguments) }?;
        Ok((updated.unwrap_or(stream), result))
    }

    /// `None` if the kernel does not take this shape, or has been found wrong at it.
    pub fn int8_product(
        &self,
        x: &Quantised,
        weight: &Product,
        gelu: bool,
        activations: DType,
    ) -> Result<Option<Tensor>> {
        let ((rows, inputs), outputs) = (x.codes.dims2()?, weight.codes.dim(0)?);
        if !self.has_int8(activations) {
            return Ok(None);
        }
        let result = self.unwritten((rows, outputs), DType::BF16)?;
        let epilogue = Epilogue { scales: Some([&x.scales, &weight.scales]), bias: weight.bias.as_ref(), gelu };
        let compare = || {
            let x = Quantised { codes: few(&x.codes, 0)?, scales: few(&x.scales, 0)?, group: x.group };
            let bias = weight.bias.as_ref().map(|bias| few(bias, 0)).transpose()?;
            let weight = Product { codes: few(&weight.codes, 0)?, scales: few(&weight.scales, 0)?, bias };
            Ok((few(&few(&result, 0)?, 1)?, weight.forward(&x, gelu)?))
        };
        let problem = format_args!("our 8-bit product of {rows} rows from {inputs} to {outputs}");
        let is_right =
            self.tensor_core_product(&x.codes, &weight.codes, &result, epilogue)? && self.vouch(problem, compare)?;
        Ok(is_right.then_some(result))
    }
}
