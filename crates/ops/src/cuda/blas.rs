//! Matrix products by cuBLASLt, summed in f32.

use std::cell::OnceCell;
use std::fmt;

use candle_core::{DType, Error, Result, Tensor};
use cudarc::cublas::sys::cublasOperation_t;
use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::{
    self, cublasLtMatmulDescAttributes_t as Setting, cublasLtMatmulPreferenceAttributes_t as Preference, cudaDataType,
};

use super::memory::ALIGNMENT;
use super::plans::Plans;
use super::product::Epilogue;
use super::{Gpu, first_use, lock};

/// What NVIDIA advises for Hopper. A plan takes only as much as it needs.
const LARGEST_WORKSPACE: u64 = 32 << 20;

#[derive(Default)]
pub struct Blas {
    plans: Plans<Product, Plan>,
    /// It is made with the first plan, so that a library that does not start only refuses.
    handle: OnceCell<Owned<sys::cublasLtHandle_t>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Product {
    rows: usize,
    inputs: usize,
    outputs: usize,
    dtype: DType,
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { rows, inputs, outputs, dtype } = self;
        write!(f, "cuBLASLt's {} product of {rows} rows from {inputs} to {outputs}", dtype.as_str())
    }
}

/// One of cuBLASLt's objects, and the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> std::result::Result<(), CublasError>);

// SAFETY: cuBLASLt's objects belong to no thread.
unsafe impl<T: Copy> Send for Owned<T> {}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it was made by cuBLASLt, and is destroyed once.
        let _ = unsafe { self.1(self.0) };
    }
}

/// cuBLASLt is column-major, so it sees each matrix transposed, and is asked for `resultᵀ = (weightᵀ)ᵀ · xᵀ`.
struct Plan {
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    weight: Owned<sys::cublasLtMatrixLayout_t>,
    x: Owned<sys::cublasLtMatrixLayout_t>,
    result: Owned<sys::cublasLtMatrixLayout_t>,
    choice: sys::cublasLtMatmulHeuristicResult_t,
}

impl Plan {
    fn new(handle: sys::cublasLtHandle_t, product: Product) -> std::result::Result<Self, CublasError> {
        let kind = match product.dtype {
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            DType::F16 => cudaDataType::CUDA_R_16F,
            _ => cudaDataType::CUDA_R_32F,
        };
        let layout = |rows: usize, columns: usize| {
            let layout = lt::create_matrix_layout(kind, rows as u64, columns as u64, rows as i64);
            layout.map(|layout| Owned(layout, lt::destroy_matrix_layout))
        };
        let Product { rows, inputs, outputs, .. } = product;
        let (weight, x, result) = (layout(inputs, outputs)?, layout(inputs, rows)?, layout(outputs, rows)?);
        let operation = lt::create_matmul_desc(sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_32F)?;
        let operation = Owned(operation, lt::destroy_matmul_desc);
        let wishes = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
        let (transposed, workspace) = (cublasOperation_t::CUBLAS_OP_T as i32, LARGEST_WORKSPACE);
        // The other schemes of a split product round its partial sums to the result's type.
        let reduction = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        // SAFETY: the objects are alive, and each value has the type that cublasLt.h gives its attribute.
        let choice = unsafe {
            lt::set_matmul_desc_attribute(
                operation.0,
                Setting::CUBLASLT_MATMUL_DESC_TRANSA,
                (&raw const transposed).cast(),
                4,
            )?;
            lt::set_matmul_pref_attribute(
                wishes.0,
                Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                (&raw const workspace).cast(),
                8,
            )?;
            for (wish, value) in [
                (Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction),
                (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, ALIGNMENT as u32),
                (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, ALIGNMENT as u32),
                (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, ALIGNMENT as u32),
                (Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, ALIGNMENT as u32),
            ] {
                lt::set_matmul_pref_attribute(wishes.0, wish, (&raw const value).cast(), 4)?;
            }
            lt::get_matmul_algo_heuristic(handle, operation.0, weight.0, x.0, result.0, result.0, wishes.0)?
        };
        Ok(Self { operation, weight, x, result, choice })
    }
}

impl Gpu {
    /// Writes `x · weightᵀ` to `result`. All are packed and of one type. Returns false if cuBLASLt is missing or refuses.
    pub(super) fn cublas_lt_product(&self, x: &Tensor, weight: &Tensor, result: &Tensor) -> Result<bool> {
        if !self.installed_cublas_lt.is_usable() {
            return Ok(false);
        }
        let (dtype, (rows, outputs), inputs) = (result.dtype(), result.dims2()?, weight.dim(1)?);
        let (a, b, d) = (self.address(weight)?, self.address(x)?, self.address(result)?);
        let Blas { plans, handle } = &mut *lock(&self.blas);
        let open = || match handle.get() {
            Some(handle) => Ok(handle.0),
            None => lt::create_handle().map(|made| handle.get_or_init(|| Owned(made, lt::destroy_handle)).0),
        };
        let run = |plan: &Plan| {
            let (workspace, one, zero) = (self.workspace(plan.choice.workspaceSize)?, 1_f32, 0_f32);
            // SAFETY: the three tensors have the plan's layouts. With a factor of 0, the result is not read as C.
            let status = unsafe {
                lt::matmul(
                    open().map_err(Error::wrap)?,
                    plan.operation.0,
                    (&raw const one).cast(),
                    (&raw const zero).cast(),
                    a as _,
                    plan.weight.0,
                    b as _,
                    plan.x.0,
                    d as _,
                    plan.result.0,
                    d as _,
                    plan.result.0,
                    &plan.choice.algo,
                    workspace.address as _,
                    plan.choice.workspaceSize,
                    self.stream.cu_stream().cast(),
                )
            };
            status.map_err(Error::wrap)
        };
        let product = Product { rows, inputs, outputs, dtype };
        let make = || open().and_then(|handle| Plan::new(handle, product)).map_err(Error::wrap);
        Ok(plans.attempt(self, product, make, run)?
            && self.vouch(product, || first_use::of_product(result, x, weight, Epilogue::default()))?)
    }
}
