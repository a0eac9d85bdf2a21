//! Between candle's tensors and the bare addresses that kernels and libraries take.

use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::{DType, Result, Shape, Storage, Tensor, bail};
use cudarc::driver::result::memcpy_htod_async;
use cudarc::driver::{CudaSlice, DevicePtr};

use super::Gpu;
use crate::{HostTensor, ensure_indexable};

/// Our kernels, cuBLASLt and cuDNN are all promised addresses that are multiples of this many bytes.
pub const ALIGNMENT: usize = 16;

/// Scratch memory for one call of a library.
pub struct Workspace {
    /// Null if no bytes were asked for.
    pub address: u64,
    _memory: Option<CudaSlice<u8>>,
}

impl Gpu {
    /// Memory for a result. No tensor that we write has more elements than 31 bits can count.
    pub(super) fn unwritten(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let shape = shape.into();
        ensure_indexable(&self.device, shape.dims())?;
        // SAFETY: the memory is the GPU's, where any bits are a number.
        unsafe { Tensor::empty(shape, dtype, &self.device) }
    }

    pub(super) fn workspace(&self, bytes: usize) -> Result<Workspace> {
        // SAFETY: as above.
        let memory = (bytes > 0).then(|| unsafe { self.cuda.alloc::<u8>(bytes) }).transpose()?;
        Ok(Workspace {
            address: memory.as_ref().map_or(0, |memory| memory.device_ptr(&self.stream).0),
            _memory: memory,
        })
    }

    /// Where the tensor's first element lies. The address holds for work that is queued while the tensor lives.
    pub(super) fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let start = match &*storage {
            Storage::Cuda(storage) if storage.device.id() == self.cuda.id() => match &storage.slice {
                CudaStorageSlice::U8(slice) => slice.device_ptr(&self.stream).0,
                CudaStorageSlice::F32(slice) => slice.device_ptr(&self.stream).0,
                CudaStorageSlice::F16(slice) => slice.device_ptr(&self.stream).0,
                CudaStorageSlice::BF16(slice) => slice.device_ptr(&self.stream).0,
                _ => bail!("the GPU's kernels take no {}", tensor.dtype().as_str()),
            },
            _ => bail!("a tensor on {:?} is not on this backend's GPU", tensor.device().location()),
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    /// Matrices of equal width as one, straight from the checkpoint's pages if they have the type that is wanted.
    pub(super) fn upload(&self, stack: &[HostTensor], dtype: DType) -> Result<Tensor> {
        let rows: usize = stack.iter().map(|part| part.shape()[0]).sum();
        let whole = self.unwritten((rows, stack[0].shape()[1]), dtype)?;
        let mut first = 0;
        for part in stack {
            if part.dtype() == dtype {
                let target = self.address(&whole.narrow(0, first, part.shape()[0])?)?;
                // SAFETY: the rows are as many bytes as the part. Pageable memory has been read when the call returns.
                unsafe { memcpy_htod_async(target, part.bytes(), self.stream.cu_stream()) }.w()?;
            } else {
                whole.slice_set(&part.to_tensor(&self.device, dtype)?, 0, first)?;
            }
            first += part.shape()[0];
        }
        Ok(whole)
    }
}

fn aligned(elements: usize, dtype: DType) -> bool {
    (elements * dtype.size_in_bytes()).is_multiple_of(ALIGNMENT)
}

/// The tensor in this type, contiguous and aligned. Within a step it always is already.
pub fn packed(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let x = x.to_dtype(dtype)?;
    if x.is_contiguous() && aligned(x.layout().start_offset(), dtype) { Ok(x) } else { x.force_contiguous() }
}

/// `[tokens, heads, size]` with each token's heads contiguous and aligned. A third of a fused QKV is, so it stays put.
pub fn packed_tokens(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let (x, (_, heads, size)) = (x.to_dtype(dtype)?, x.dims3()?);
    let apart = x.stride()[0];
    let in_place = x.stride()[1..] == [size, 1] && apart >= heads * size && aligned(apart, dtype);
    if in_place && aligned(x.layout().start_offset(), dtype) { Ok(x) } else { x.force_contiguous() }
}
