//! Opening a GPU, and asking it what it has.

use candle_core::cuda::WrapErr;
use candle_core::{CudaDevice, Device, Result, bail};
use cudarc::cublas::sys::{cublasMath_t, cublasSetMathMode};
use cudarc::driver::result::{device, mem_pool};
use cudarc::driver::sys::{self, CUdevice_attribute, CUmemPool_attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError};

/// The compute capability that the kernels were compiled for, such as 80.
const BUILT_FOR: i32 = match i32::from_str_radix(env!("BUILT_CAPABILITY"), 10) {
    Ok(capability) => capability,
    Err(_) => panic!("the build script states the capability in digits"),
};
const FIRST_WITH_BF16: i32 = 80;
/// From here on, kernels are compiled for one capability and not for all that follow.
const FIRST_UNPORTABLE: i32 = 90;

/// How many GPUs there are. A driver that is there but does not work is an error.
pub fn count() -> Result<usize> {
    match CudaContext::device_count() {
        Ok(count) => Ok(count as usize),
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)) => Ok(0),
        Err(DriverError(code)) => {
            bail!("the NVIDIA driver does not start ({code:?}); see nvidia-smi, or use --device cpu")
        }
    }
}

pub fn open(ordinal: usize) -> Result<Device> {
    match count()? {
        0 => bail!("there is no CUDA GPU here; see nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu"),
        count if ordinal >= count => bail!("there is no cuda:{ordinal}; the last GPU here is cuda:{}", count - 1),
        _ => {}
    }
    let mut driver = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut driver) }.result().w()?;
    let context = CudaContext::new(ordinal).w()?;
    let (major, minor) = context.compute_capability().w()?;
    ensure_runnable(driver as u32, sys::CUDA_VERSION, 10 * major + minor, BUILT_FOR)?;
    if context.has_async_alloc() {
        // Left alone, the pool hands its memory back at every synchronisation, and maps it again for the next step.
        let (attribute, mut all) = (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: the device is open, and the attribute is a u64.
        unsafe {
            mem_pool::set_attribute(device::get_mem_pool(context.cu_device()).w()?, attribute, (&raw mut all).cast())
        }
        .w()?;
    }
    let cuda = CudaDevice::new_with_stream(ordinal)?;
    // SAFETY: the events order work between streams, and this device's tensors only ever meet its one stream.
    unsafe { cuda.disable_event_tracking() };
    // Otherwise candle's products, when cuBLAS splits them, may round their partial sums to bf16 or f16.
    let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    // SAFETY: the handle is alive, and nobody else has it yet.
    unsafe { cublasSetMathMode(*cuda.cublas_handle().handle(), mode) }.result().w()?;
    Ok(Device::Cuda(cuda))
}

/// The driver compiles our kernels when they are first used, and would then fail with a bare error code.
fn ensure_runnable(driver: u32, toolkit: u32, card: i32, built_for: i32) -> Result<()> {
    if driver < toolkit {
        let [has, needs] = [driver, toolkit].map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
        bail!("the NVIDIA driver is for CUDA {has} and this build needs {needs}; update it, or use --device cpu");
    }
    if card >= 100 && toolkit < 12080 {
        bail!("this GPU needs a build with CUDA 12.8 or later; run scripts/install here, or use --device cpu");
    }
    if card < built_for || (built_for >= FIRST_UNPORTABLE && card != built_for) {
        bail!("this build is for compute capability {built_for} and the GPU has {card}; run scripts/install here");
    }
    Ok(())
}

/// `open` has seen to it that the card is no older than the build.
pub fn has_bf16() -> bool {
    BUILT_FOR >= FIRST_WITH_BF16
}

pub fn multiprocessors(context: &CudaContext) -> Option<u32> {
    context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).ok()?.try_into().ok()
}

/// How many threads the card holds at once.
pub fn capacity(ordinal: usize) -> Option<u32> {
    let context = CudaContext::new(ordinal).ok()?;
    let threads = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR).ok()?;
    Some(multiprocessors(&context)? * u32::try_from(threads).ok()?)
}

/// What the driver has free, and what the pool keeps for us.
pub fn free_memory(cuda: &CudaDevice) -> Result<usize> {
    let context = cuda.cuda_stream().context().clone();
    let (free, _) = context.mem_get_info().w()?;
    if !context.has_async_alloc() {
        return Ok(free);
    }
    let pooled = |attribute| {
        let mut bytes = 0_u64;
        // SAFETY: the device is open, and both attributes are u64.
        unsafe {
            mem_pool::get_attribute(device::get_mem_pool(context.cu_device())?, attribute, (&raw mut bytes).cast())
        }?;
        Ok::<_, DriverError>(bytes as usize)
    };
    let reserved = pooled(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT).w()?;
    Ok(free + reserved.saturating_sub(pooled(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT).w()?))
}

#[cfg(test)]
mod tests {
    use super::ensure_runnable;

    #[test]
    fn a_build_runs_on_its_own_and_later_cards_unless_it_is_for_one_capability() {
        for (card, built_for) in [(80, 80), (86, 80), (120, 80), (75, 75), (90, 90)] {
            assert!(ensure_runnable(13010, 13000, card, built_for).is_ok());
        }
        for (card, built_for) in [(75, 80), (86, 89), (120, 90), (103, 100), (121, 120)] {
            assert!(
                ensure_runnable(13000, 13000, card, built_for).unwrap_err().to_string().contains("scripts/install")
            );
        }
        assert!(ensure_runnable(12080, 12060, 120, 80).unwrap_err().to_string().contains("12.8 or later"));
        let old_driver = ensure_runnable(12080, 13000, 90, 80).unwrap_err().to_string();
        assert!(old_driver.contains("for CUDA 12.8 and this build needs 13.0"));
    }
}
