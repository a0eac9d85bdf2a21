//! What candle takes for cuBLAS and cuRAND. Its `matmul` goes to the real cuBLAS if that is installed, and otherwise
//! to kernels/general_product.cu.
#![allow(non_snake_case)]

use std::ffi::{c_int, c_longlong, c_void};
use std::ptr;
use std::sync::{Arc, OnceLock};

use candle_core::cuda::WrapErr;
use candle_core::{CudaDevice, Result};
use cudarc::cublas::sys::cublasStatus_t::*;
use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t, cublasStatus_t,
    cudaDataType, cudaStream_t,
};
use cudarc::curand::sys::{curandGenerator_t, curandRngType_t, curandStatus_t};
use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaFunction, CudaStream, DriverError, LaunchConfig, PushKernelArg};

use super::Installed;
use super::forwarded::cublas;
use crate::cuda::launch::{Module, module};

const GENERAL_PRODUCT: Module = module!("general_product");
// As in the kernel.
const THREADS: u32 = 256;
const SIDE: u32 = 64;

/// What a `cublasHandle_t` of candle's points to. [`attach`] fills it.
type Handle = OnceLock<Products>;

struct Products {
    cublas: Option<Cublas>,
    /// For f32, f16 and bf16.
    kernels: [CudaFunction; 3],
    stream: Arc<CudaStream>,
}

struct Cublas(cublasHandle_t);

impl Cublas {
    /// `None` if it is missing or does not start.
    fn open(stream: &CudaStream) -> Result<Option<Self>> {
        if !Installed::cublas_lt().is_usable() {
            return Ok(None);
        }
        let mut handle = ptr::null_mut();
        // SAFETY: it writes one pointer.
        let cublas = match unsafe { cublas::cublasCreate_v2(&mut handle) } {
            CUBLAS_STATUS_SUCCESS => Self(handle),
            full @ CUBLAS_STATUS_ALLOC_FAILED => return full.result().w().map(|()| None),
            _ => return Ok(None),
        };
        // Otherwise a product that cuBLAS splits may round its partial sums to bf16 or f16.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is alive, and the stream outlives it.
        let statuses = unsafe {
            [cublas::cublasSetStream_v2(handle, stream.cu_stream().cast()), cublas::cublasSetMathMode(handle, mode)]
        };
        Ok((statuses == [CUBLAS_STATUS_SUCCESS; 2]).then_some(cublas))
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // SAFETY: cuBLAS made it, and it is destroyed once.
        unsafe { cublas::cublasDestroy_v2(self.0) };
    }
}

/// Makes `matmul` work on a device that has just been opened.
pub fn attach(cuda: &CudaDevice) -> Result<()> {
    let stream = cuda.cuda_stream();
    let module = stream.context().load_module(GENERAL_PRODUCT.1.into()).w()?;
    let kernel = |dtype| module.load_function(&format!("general_product_{dtype}")).w();
    let kernels = [kernel("f32")?, kernel("f16")?, kernel("bf16")?];
    let products = Products { cublas: Cublas::open(&stream)?, kernels, stream };
    // SAFETY: candle got the handle from `cublasCreate_v2` below, and keeps it as long as the device.
    unsafe { &*cuda.cublas_handle().handle().cast::<Handle>() }.get_or_init(|| products);
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasCreate_v2(handle: *mut cublasHandle_t) -> cublasStatus_t {
    // SAFETY: the caller has room for a handle.
    unsafe { handle.write(Box::into_raw(Box::<Handle>::default()).cast()) };
    CUBLAS_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cublasDestroy_v2(handle: cublasHandle_t) -> cublasStatus_t {
    // SAFETY: it came from `cublasCreate_v2`, and is destroyed once.
    drop(unsafe { Box::from_raw(handle.cast::<Handle>()) });
    CUBLAS_STATUS_SUCCESS
}

/// candle names the device's one stream, which [`attach`] takes from the device.
#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(_: cublasHandle_t, _: cudaStream_t) -> cublasStatus_t {
    CUBLAS_STATUS_SUCCESS
}

/// `c = op(a) · op(b)` for each of a batch, where `op(a)` is `m × k`, `op(b)` is `k × n`, and all are column-major.
#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn cublasGemmStridedBatchedEx(
    handle: cublasHandle_t, transa: cublasOperation_t, transb: cublasOperation_t, m: c_int, n: c_int, k: c_int,
    alpha: *const c_void,
    a: *const c_void, a_type: cudaDataType, lda: c_int, a_item: c_longlong,
    b: *const c_void, b_type: cudaDataType, ldb: c_int, b_item: c_longlong,
    beta: *const c_void,
    c: *mut c_void, c_type: cudaDataType, ldc: c_int, c_item: c_longlong,
    batch: c_int, compute_type: cublasComputeType_t, _: cublasGemmAlgo_t,
) -> cublasStatus_t {
    // SAFETY: it came from `cublasCreate_v2`.
    let Some(products) = unsafe { &*handle.cast::<Handle>() }.get() else { return CUBLAS_STATUS_NOT_INITIALIZED };
    if let Some(Cublas(handle)) = products.cublas {
        // candle asks for `DEFAULT_TENSOR_OP`, which lets cuBLAS round f32 factors to f16.
        let algorithm = cublasGemmAlgo_t::CUBLAS_GEMM_DFALT;
        // SAFETY: the other arguments are the caller's.
        let status = unsafe {
            cublas::cublasGemmStridedBatchedEx(
                handle, transa, transb, m, n, k, alpha, a, a_type, lda, a_item, b, b_type, ldb, b_item, beta, c, c_type,
                ldc, c_item, batch, compute_type, algorithm,
            )
        };
        if matches!(status, CUBLAS_STATUS_SUCCESS | CUBLAS_STATUS_ALLOC_FAILED) {
            return status;
        }
    }
    // SAFETY: with sums in f32, both factors are f32, and on the host.
    let is_plain = compute_type == cublasComputeType_t::CUBLAS_COMPUTE_32F
        && unsafe { (*alpha.cast::<f32>(), *beta.cast::<f32>()) } == (1.0, 0.0)
        && [a_type, b_type] == [c_type; 2];
    let types = [cudaDataType::CUDA_R_32F, cudaDataType::CUDA_R_16F, cudaDataType::CUDA_R_16BF];
    let Some(kernel) = types.iter().position(|&each| is_plain && each == c_type) else {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    };
    // Column-major `c` is the kernel's row-major result. Its rows are the columns of `op(b)`, and its outputs the rows
    // of `op(a)`.
    let as_stored = |operation| operation == cublasOperation_t::CUBLAS_OP_N;
    let x = Matrices { start: b as u64, item: b_item, strides: if as_stored(transb) { [ldb, 1] } else { [1, ldb] } };
    let w = Matrices { start: a as u64, item: a_item, strides: if as_stored(transa) { [1, lda] } else { [lda, 1] } };
    let result = Matrices { start: c as u64, item: c_item, strides: [ldc, 1] };
    // SAFETY: the caller's operands have these sizes and this type.
    unsafe { products.launch(kernel, [result, x, w], [batch, n, k, m]) }
}

/// A batch of matrices on the card. The strides count values.
struct Matrices {
    start: u64,
    item: i64,
    /// From row to row, and along a row.
    strides: [c_int; 2],
}

impl Products {
    /// # Safety
    /// The matrices must have these sizes, and the kernel's type.
    unsafe fn launch(&self, kernel: usize, [result, x, w]: [Matrices; 3], sizes: [c_int; 4]) -> cublasStatus_t {
        if sizes.iter().any(|&size| size < 0) {
            return CUBLAS_STATUS_INVALID_VALUE;
        }
        let [batch, rows, inputs, outputs] = sizes.map(c_int::unsigned_abs);
        let squares = rows.div_ceil(SIDE).saturating_mul(outputs.div_ceil(SIDE));
        let blocks = batch.saturating_mul(squares);
        if blocks == 0 {
            return CUBLAS_STATUS_SUCCESS;
        }
        let mut call = self.stream.launch_builder(&self.kernels[kernel]);
        call.arg(&result.start).arg(&result.item).arg(&result.strides[0]);
        for operand in [&x, &w] {
            call.arg(&operand.start).arg(&operand.item).arg(&operand.strides[0]).arg(&operand.strides[1]);
        }
        call.arg(&rows).arg(&inputs).arg(&outputs);
        let config = LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (THREADS, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the caller's promise.
        match unsafe { call.launch(config) } {
            Ok(_) => CUBLAS_STATUS_SUCCESS,
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => CUBLAS_STATUS_ALLOC_FAILED,
            Err(_) => CUBLAS_STATUS_EXECUTION_FAILED,
        }
    }
}

/// candle makes a generator when it opens a GPU. Our noise comes from the CPU, so this one draws nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn curandCreateGenerator(generator: *mut curandGenerator_t, _: curandRngType_t) -> curandStatus_t {
    // SAFETY: the caller has room for a generator.
    unsafe { generator.write(ptr::dangling_mut()) };
    curandStatus_t::CURAND_STATUS_SUCCESS
}

/// Functions that give one answer. In the C calling convention they may leave their arguments unread.
macro_rules! answer {
    ($status:expr => $($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> u32 {
            $status as u32
        }
    )*};
}

answer!(curandStatus_t::CURAND_STATUS_SUCCESS =>
    curandDestroyGenerator, curandSetStream, curandSetPseudoRandomGeneratorSeed);
answer!(curandStatus_t::CURAND_STATUS_NOT_INITIALIZED =>
    curandGenerateUniform, curandGenerateUniformDouble, curandGenerateNormal, curandGenerateNormalDouble);
answer!(CUBLAS_STATUS_NOT_SUPPORTED => cublasDgemmStridedBatched);
