//! Adding LoRAs to a weight, a band of rows at a time, so that the sums in f32 never leave the cache.

use candle_core::{DType, Result};
use half::f16;
use rayon::prelude::*;

use super::block::{Block, Finish};
use super::math::{to_bf16, vectorised};
use super::packed::Packed;
use super::tile::{DEPTH, Kernel, ROWS};
use crate::{HostTensor, LowRank, Precision};

pub fn merge(stored: &HostTensor, added: &[LowRank], dtype: DType) -> Result<HostTensor> {
    let (rows, columns) = stored.matrix_shape()?;
    let lay_out = |LowRank { up, down }: &LowRank| {
        let down = down.flatten_all()?.to_vec1::<f32>()?;
        Ok((up.to_vec2::<f32>()?, Packed::from_terms(&down.chunks(columns).collect::<Vec<_>>(), false)))
    };
    let added = added.iter().map(lay_out).collect::<Result<Vec<_>>>()?;
    let (kernel, row_bytes) = (Kernel::available(Precision::F32)[0], columns * dtype.size_in_bytes());
    let mut bytes = vec![0; rows * row_bytes];
    bytes.par_chunks_mut(ROWS * row_bytes).enumerate().for_each_init(
        || (Block::new(kernel, ROWS), vec![0.0; ROWS * columns]),
        |(block, sums), (band, out)| {
            let mut sums: Vec<&mut [f32]> = sums.chunks_mut(columns).take(out.len() / row_bytes).collect();
            for (slot, sums) in sums.iter_mut().enumerate() {
                read(stored.row(band * ROWS + slot), stored.dtype(), sums);
            }
            for (up, down) in &added {
                for terms in (0..down.depth).step_by(DEPTH).map(|first| first..down.depth.min(first + DEPTH)) {
                    (0..sums.len()).for_each(|slot| block.set(slot, 0, &up[band * ROWS + slot][terms.clone()]));
                    block.multiply(down, 0..columns, terms, &mut sums, Finish::Add);
                }
            }
            sums.iter().zip(out.chunks_mut(row_bytes)).for_each(|(sums, out)| write(sums, dtype, out));
        },
    );
    HostTensor::new(bytes.into(), dtype, stored.shape())
}

vectorised! {
    fn read(bytes: &[u8], dtype: DType, out: &mut [f32]) {
        let (halves, out) = (bytes.as_chunks::<2>().0, out.iter_mut());
        match dtype {
            DType::BF16 => out.zip(halves).for_each(|(out, bits)| *out = f32::from_bits(u32::from(u16::from_le_bytes(*bits)) << 16)),
            DType::F16 => out.zip(halves).for_each(|(out, bits)| *out = f16::from_le_bytes(*bits).to_f32()),
            _ => out.zip(bytes.as_chunks().0).for_each(|(out, bits)| *out = f32::from_le_bytes(*bits)),
        }
    }

    fn write(values: &[f32], dtype: DType, out: &mut [u8]) {
        match dtype {
            DType::BF16 => out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, &value)| *out = to_bf16(value).to_le_bytes()),
            DType::F16 => out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, &value)| *out = f16::from_f32(value).to_le_bytes()),
            _ => out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, value)| *out = value.to_le_bytes()),
        }
    }
}
