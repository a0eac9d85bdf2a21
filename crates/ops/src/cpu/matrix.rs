//! Reading a CPU tensor's rows in place.

use candle_core::{Layout, Result, Storage, Tensor, bail};

/// The first axis of an f32 tensor whose other axes are dense.
pub struct Matrix<'a> {
    values: &'a [f32],
    stride: usize,
    pub width: usize,
}

impl<'a> Matrix<'a> {
    pub fn new(storage: &'a Storage, layout: &Layout) -> Result<Self> {
        let Storage::Cpu(storage) = storage else { bail!("a CPU kernel was given a tensor on another device") };
        let values = &storage.as_slice::<f32>()?[layout.start_offset()..];
        Ok(Self { values, stride: layout.stride()[0], width: layout.dims()[1..].iter().product() })
    }

    pub fn row(&self, index: usize) -> &'a [f32] {
        &self.values[index * self.stride..][..self.width]
    }
}

/// The tensor itself if each of its rows is dense, and otherwise a copy.
pub fn with_dense_rows(tensor: &Tensor) -> Result<Tensor> {
    if tensor.narrow(0, 0, 1)?.is_contiguous() { Ok(tensor.clone()) } else { tensor.contiguous() }
}

/// `matrix!(name = tensor)` borrows the tensor's rows until the end of the scope.
macro_rules! matrix {
    ($name:ident = $tensor:expr) => {
        let dense = $crate::cpu::matrix::with_dense_rows($tensor)?;
        let (storage, layout) = dense.storage_and_layout();
        let $name = $crate::cpu::matrix::Matrix::new(&storage, layout)?;
    };
}
pub(super) use matrix;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_read_rightly_in_any_layout() -> Result<()> {
        let square = Tensor::new(&[[1f32, 2.0], [3.0, 4.0]], &candle_core::Device::Cpu)?;
        let column = square.narrow(1, 1, 1)?;
        let cases = [(square.t()?, &[2.0, 4.0][..]), (column.broadcast_as((2, 3))?, &[4.0; 3]), (column, &[4.0])];
        for (tensor, second) in cases {
            matrix!(rows = &tensor);
            assert_eq!(rows.row(1), second);
        }
        Ok(())
    }
}
