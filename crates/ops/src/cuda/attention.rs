//! Launching kernels/attention.cu and kernels/int8_attention.cu.

use std::f64::consts::LOG2_E;
use std::sync::Arc;

use candle_core::{DType, Result, Tensor};

use super::launch::Argument::{self, Count, Memory, Optional, Real};
use super::launch::{Launch, Module, module};
use super::memory::{packed, packed_tokens};
use super::{Gpu, first_use};
use crate::norm::EPSILON;
use crate::{HeadNorms, Rope};

const FLOAT: Module = module!("attention");
const INT8: Module = module!("int8_attention");
// As in the kernels.
const HEAD: usize = 128;
const QUERIES: usize = 128;
const THREADS: usize = 128;
const FLOAT_KEYS: usize = 32;
const INT8_KEYS: usize = 64;
const PREPARING_THREADS: usize = 256;
const PARTS: usize = 8;

/// Keys and values of `[tokens, heads, 128]`. Their padding is one term of the softmax's total.
pub struct OwnKeys {
    gpu: Arc<Gpu>,
    pub k: Tensor,
    pub v: Tensor,
    pub padding: usize,
}

impl OwnKeys {
    pub fn fit(gpu: &Gpu, dtype: DType, head_size: usize) -> bool {
        gpu.has_tensor_kernels() && dtype != DType::F32 && head_size == HEAD
    }

    pub fn new(gpu: &Arc<Gpu>, dtype: DType, k: &Tensor, v: &Tensor, padding: usize) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), k: packed_tokens(k, dtype)?, v: packed_tokens(v, dtype)?, padding })
    }

    /// The kernel norms and turns the queries if it is given a weight. `None` if it has been found wrong at this shape.
    pub fn attend(&self, q: &Tensor, q_weight: Option<&Tensor>, rope: Option<&Rope>) -> Result<Option<Tensor>> {
        let Self { gpu, k, v, padding } = self;
        let (dtype, keys, (queries, heads, _)) = (k.dtype(), k.dim(0)?, q.dims3()?);
        let (q, result) = (packed_tokens(q, dtype)?, gpu.unwritten((queries, heads * HEAD), dtype)?);
        let counts = [queries, keys, *padding, heads, q.stride()[0], k.stride()[0], v.stride()[0]].map(Count);
        let q_weight = packed_weight(q_weight)?;
        let mut arguments: Vec<_> = [&result, &q, k, v].map(Memory).into_iter().chain(counts).collect();
        arguments.extend([Real(scale()), Optional(q_weight.as_ref())].into_iter().chain(rotation(rope)));
        let (kernel, shape) = (&format!("attention_{}", dtype.as_str()), &[queries, keys, heads]);
        let (blocks, shared_bytes) = (heads * queries.div_ceil(QUERIES), (QUERIES + 2 * FLOAT_KEYS) * 2 * HEAD);
        // SAFETY: each token's heads are packed and aligned, and the result has a row for each query.
        unsafe {
            gpu.launch(Launch { module: FLOAT, kernel, blocks, threads: THREADS, shared_bytes, shape }, &arguments)
        }?;
        let problem = format_args!("our attention of {queries} to {keys} tokens");
        let compare = || first_use::of_attention(&result, [&gpu.normed(&q, &q_weight, rope)?, k, v], *padding, false);
        Ok(gpu.vouch(problem, compare)?.then_some(result))
    }
}

impl Gpu {
    /// `None` if the kernels do not take this shape, or have been found wrong at it.
    pub fn int8_attention(
        &self,
        [q, k, v]: [&Tensor; 3],
        norms: Option<HeadNorms>,
        dtype: DType,
    ) -> Result<Option<Tensor>> {
        let (tokens, heads, size) = q.dims3()?;
        if !self.has_int8(dtype) || size != HEAD || k.dim(0)? != tokens {
            return Ok(None);
        }
        let (q, k, v) = (packed_tokens(q, dtype)?, packed_tokens(k, dtype)?, packed_tokens(v, dtype)?);
        let (q_weight, k_weight) =
            (packed_weight(norms.map(|norms| norms.q))?, packed_weight(norms.map(|norms| norms.k))?);
        let rope = norms.map(|norms| norms.rope);
        let rows = heads * tokens.next_multiple_of(INT8_KEYS);
        let (codes, floats) =
            (|| self.unwritten((rows, HEAD), DType::U8), |count: usize| self.unwritten(count, DType::F32));
        let (key_sums, value_peaks) = (floats(heads * PARTS * HEAD)?, floats(heads * PARTS * HEAD)?);
        let quantised = [codes()?, floats(rows)?, codes()?, floats(rows)?, codes()?, floats(heads * HEAD)?];
        let result = self.unwritten((tokens, heads * HEAD), dtype)?;
        let ([q_stride, k_stride, v_stride], shape) = ([&q, &k, &v].map(|x| x.stride()[0]), &[tokens, heads]);
        let run = |kernel, [blocks, threads, shared_bytes]: [usize; 3], arguments: &[&[Argument]]| {
            let launch = Launch { module: INT8, kernel, blocks, threads, shared_bytes, shape };
            // SAFETY: each token's heads are packed and aligned, and the codes and scales have room for whole tiles.
            unsafe { self.launch(launch, &arguments.concat()) }
        };
        let (summaries, codes) = ([&key_sums, &value_peaks].map(Memory), quantised.each_ref().map(Memory));
        let (weights, rotation) = ([q_weight.as_ref(), k_weight.as_ref()].map(Optional), rotation(rope));
        run(
            "summarise_heads",
            [heads * PARTS, PREPARING_THREADS, 0],
            &[&summaries, &[&k, &v].map(Memory), &[tokens, k_stride, v_stride].map(Count), &weights[1..], &rotation],
        )?;
        let counts = [tokens, q_stride, k_stride, v_stride].map(Count);
        run(
            "quantise_heads",
            [rows / INT8_KEYS, PREPARING_THREADS, 0],
            &[&codes, &[&q, &k, &v].map(Memory), &summaries, &counts, &weights, &rotation],
        )?;
        run(
            "int8_attention",
            [heads * tokens.div_ceil(QUERIES), THREADS, (QUERIES + 2 * INT8_KEYS) * HEAD + 4 * INT8_KEYS],
            &[&[Memory(&result)], &codes, &[Count(tokens), Count(heads), Real(scale())]],
        )?;
        let compare = || {
            let (q, k) = (self.normed(&q, &q_weight, rope)?, self.normed(&k, &k_weight, rope)?);
            first_use::of_attention(&result, [&q, &k, &v], 0, true)
        };
        Ok(self.vouch(format_args!("our 8-bit attention of {tokens} tokens"), compare)?.then_some(result))
    }

    /// What the kernels make of `x` as they read it, for the check at a shape's first use.
    fn normed(&self, x: &Tensor, weight: &Option<Tensor>, rope: Option<&Rope>) -> Result<Tensor> {
        weight.as_ref().map_or_else(|| Ok(x.clone()), |weight| self.head_norm(x, weight, rope, x.dtype()))
    }
}

fn packed_weight(weight: Option<&Tensor>) -> Result<Option<Tensor>> {
    weight.map(|weight| packed(weight, DType::F32)).transpose()
}

/// The arguments of kernels/head_norm.cuh that follow the weights.
fn rotation(rope: Option<&Rope>) -> [Argument<'_>; 3] {
    [Optional(rope.map(|rope| &rope.cos)), Optional(rope.map(|rope| &rope.sin)), Real(EPSILON)]
}

/// The kernels take powers of 2.
fn scale() -> f64 {
    LOG2_E / (HEAD as f64).sqrt()
}
