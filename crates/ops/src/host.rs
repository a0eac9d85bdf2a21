//! A weight as it lies in a checkpoint, before a backend packs or uploads it.

use candle_core::{DType, Device, Result, Tensor, bail};
use half::{bf16, f16};

use crate::Bytes;

/// Row-major, little-endian f32, bf16 or f16 values at any alignment.
#[derive(Clone)]
pub struct HostTensor {
    bytes: Bytes,
    dtype: DType,
    shape: Vec<usize>,
}

impl HostTensor {
    pub fn new(bytes: Bytes, dtype: DType, shape: &[usize]) -> Result<Self> {
        let size = shape.iter().try_fold(dtype.size_in_bytes(), |size, &side| size.checked_mul(side));
        if !matches!(dtype, DType::F32 | DType::BF16 | DType::F16) || size != Some(bytes.size()) {
            bail!("{} bytes are not a weight of type {} and shape {shape:?}", bytes.size(), dtype.as_str());
        }
        Ok(Self { bytes, dtype, shape: shape.to_vec() })
    }

    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        let flat = tensor.flatten_all()?;
        let bytes: Vec<u8> = match tensor.dtype() {
            DType::BF16 => bytemuck::cast_slice(&flat.to_vec1::<bf16>()?).to_vec(),
            DType::F16 => bytemuck::cast_slice(&flat.to_vec1::<f16>()?).to_vec(),
            _ => bytemuck::cast_slice(&flat.to_vec1::<f32>()?).to_vec(),
        };
        Self::new(bytes.into(), tensor.dtype(), tensor.dims())
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Self::new(self.bytes.clone(), self.dtype, shape)
    }

    /// The same values in another type, which costs nothing if it is the type they have.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self.clone()) } else { Self::from_tensor(&self.to_tensor(&Device::Cpu, dtype)?) }
    }

    /// Uploads the values as they are stored, and converts them on the device.
    pub fn to_tensor(&self, device: &Device, dtype: DType) -> Result<Tensor> {
        Tensor::from_raw_buffer(&self.bytes, self.dtype, &self.shape, device)?.to_dtype(dtype)
    }

    /// The named rows of an embedding table, in f32. The rest of the table is never read.
    pub fn lookup(&self, ids: &[u32], device: &Device) -> Result<Tensor> {
        let (rows, width) = self.matrix_shape()?;
        if let Some(id) = ids.iter().find(|&&id| id as usize >= rows) {
            bail!("token {id} is not among the model's {rows}");
        }
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.row(id as usize)).copied().collect();
        Tensor::from_raw_buffer(&bytes, self.dtype, &[ids.len(), width], device)?.to_dtype(DType::F32)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn matrix_shape(&self) -> Result<(usize, usize)> {
        match self.shape[..] {
            [rows, columns] if rows > 0 && columns > 0 => Ok((rows, columns)),
            _ => bail!("a weight of shape {:?} is not a matrix", self.shape),
        }
    }

    pub(crate) fn row(&self, index: usize) -> &[u8] {
        let size = self.bytes.size() / self.shape[0];
        &self.bytes[index * size..][..size]
    }
}
