//! `softmax(q kᵀ / √d) v`, from `[tokens, heads, d]` to `[tokens, heads · d]`, in memory linear in the tokens.

use candle_core::{D, DType, Result, Tensor, bail};

use crate::backend::Form;
use crate::norm::ensure_head_norm_fits;
use crate::{Backend, HeadNorms, Op, Rope, cpu};

/// The plain form holds at most this many scores at a time.
const SCORES: usize = 1 << 25;

/// Keys and values, laid out once for any number of queries.
pub struct Keys {
    layout: Layout,
    heads: usize,
    head_size: usize,
}

impl Keys {
    fn ensure_fit(&self, q: &Tensor) -> Result<()> {
        let (_, heads, head_size) = q.dims3()?;
        if (heads, head_size) != (self.heads, self.head_size) {
            bail!("queries of {:?} do not go with {} heads of size {}", q.shape(), self.heads, self.head_size);
        }
        Ok(())
    }
}

enum Layout {
    Plain(PlainKeys),
    Cpu(cpu::Keys),
    #[cfg(feature = "cuda")]
    Own(crate::cuda::OwnKeys),
    #[cfg(feature = "cuda")]
    Cudnn(crate::cuda::Keys),
}

impl Backend {
    /// `q`, `k` and `v` may be ranges of heads within one wider tensor.
    pub fn attention(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        self.cross_attention(q, &self.lay_out(Op::Attention, k, v, 0)?)
    }

    /// [`attention`](Self::attention) after the head norms of `q` and `k`.
    pub fn normed_attention(&self, q: &Tensor, k: &Tensor, v: &Tensor, norms: HeadNorms) -> Result<Tensor> {
        let keys = self.lay_out(Op::Attention, &self.head_norm(k, norms.k, Some(norms.rope))?, v, 0)?;
        self.normed_cross_attention(q, norms.q, Some(norms.rope), &keys)
    }

    /// Keys and values followed by `padding` rows of zeros. Those rows all have logit 0 and value 0, so they are one
    /// sink that only enlarges the softmax's denominator.
    pub fn keys(&self, k: &Tensor, v: &Tensor, padding: usize) -> Result<Keys> {
        self.lay_out(Op::CrossAttention, k, v, padding)
    }

    fn lay_out(&self, op: Op, k: &Tensor, v: &Tensor, padding: usize) -> Result<Keys> {
        let (count, heads, head_size) = k.dims3()?;
        if k.dims() != v.dims() || count == 0 {
            bail!("keys of {:?} do not go with values of {:?}", k.shape(), v.shape());
        }
        let layout = match self.form(op) {
            Form::Cpu(kernel) if head_size <= cpu::DEPTH => Layout::Cpu(cpu::Keys::new(*kernel, k, v, padding)?),
            #[cfg(feature = "cuda")]
            Form::Cuda(gpu) if crate::cuda::Keys::fit(gpu, self.activations(), op, count + padding, head_size) => {
                Layout::Cudnn(crate::cuda::Keys::new(gpu, self.activations(), k, v, padding)?)
            }
            #[cfg(feature = "cuda")]
            Form::Cuda(gpu) if crate::cuda::OwnKeys::fit(gpu, self.activations(), head_size) => {
                Layout::Own(crate::cuda::OwnKeys::new(gpu, self.activations(), k, v, padding)?)
            }
            _ => Layout::Plain(PlainKeys::new(k, v, padding)?),
        };
        Ok(Keys { layout, heads, head_size })
    }

    pub fn cross_attention(&self, q: &Tensor, keys: &Keys) -> Result<Tensor> {
        keys.ensure_fit(q)?;
        match &keys.layout {
            Layout::Plain(keys) => keys.attend(q, false),
            Layout::Cpu(keys) => keys.attend(q),
            #[cfg(feature = "cuda")]
            Layout::Own(keys) => match keys.attend(q, None, None)? {
                Some(result) => Ok(result),
                None => PlainKeys::new(&keys.k, &keys.v, keys.padding)?.attend(q, false),
            },
            #[cfg(feature = "cuda")]
            Layout::Cudnn(keys) => match keys.attend(q)? {
                Some(result) => Ok(result),
                None => PlainKeys::new(&keys.k, &keys.v, 0)?.attend(q, false),
            },
        }
    }

    /// [`cross_attention`](Self::cross_attention) after the [`head_norm`](Self::head_norm) of `q`. Our kernel for a GPU
    /// takes that norm as it reads the queries.
    pub fn normed_cross_attention(
        &self,
        q: &Tensor,
        weight: &Tensor,
        rope: Option<&Rope>,
        keys: &Keys,
    ) -> Result<Tensor> {
        keys.ensure_fit(q)?;
        ensure_head_norm_fits(q, weight, rope)?;
        #[cfg(feature = "cuda")]
        if let Layout::Own(keys) = &keys.layout
            && let Some(result) = keys.attend(q, Some(weight), rope)?
        {
            return Ok(result);
        }
        self.cross_attention(&self.head_norm(q, weight, rope)?, keys)
    }

    /// Has cuDNN compile its plans, if it is to be used, for self-attention over a fused QKV and for cross-attention to
    /// `rows` keys. They take half a second each, which another thread can spend on loading.
    pub fn prepare_attention(&self, [tokens, heads, head_size]: [usize; 3], rows: usize) -> Result<()> {
        if !self.has_cudnn() || self.activations() == DType::F32 {
            return Ok(());
        }
        let zeros = |rows, heads| Tensor::zeros((rows, heads, head_size), self.activations(), self.device());
        let (q, prompt) = (zeros(tokens, heads)?, zeros(rows, heads)?);
        self.attention(&q, &q, &zeros(tokens, 3 * heads)?.narrow(1, 0, heads)?)?;
        self.cross_attention(&q, &self.keys(&prompt, &prompt, 0)?).map(drop)
    }

    /// Each token attends to itself and those before it. Neighbouring query heads share a key head if there are fewer.
    /// Prompts are short, so this has the plain form only.
    pub fn causal_attention(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        let (tokens, shared, size) = k.dims3()?;
        let group = q.dim(1)? / shared;
        let spread = |x: &Tensor| x.unsqueeze(2)?.expand((tokens, shared, group, size))?.reshape(q.shape());
        PlainKeys::new(&spread(k)?, &spread(v)?, 0)?.attend(q, true)
    }
}

struct PlainKeys {
    /// Both `[heads, keys, d]`, the sink last. The keys are f32: logits rounded to bf16 would cost 2% of the result.
    k: Tensor,
    v: Tensor,
    /// Added to the logits: `ln(padding)` for the sink and 0 elsewhere.
    sink: Option<Tensor>,
}

impl PlainKeys {
    fn new(k: &Tensor, v: &Tensor, padding: usize) -> Result<Self> {
        let by_head = |x: &Tensor| x.pad_with_zeros(0, 0, padding.min(1))?.transpose(0, 1)?.contiguous();
        let mut logits = vec![0.0; k.dim(0)?];
        logits.push((padding as f32).ln());
        let sink = (padding > 0).then(|| Tensor::new(logits, k.device())).transpose()?;
        Ok(Self { k: by_head(&k.to_dtype(DType::F32)?)?, v: by_head(v)?, sink })
    }

    fn attend(&self, q: &Tensor, causal: bool) -> Result<Tensor> {
        let (tokens, heads, size) = q.dims3()?;
        let keys = self.k.dim(1)?;
        let chunk = (SCORES / (heads * keys)).max(1);
        let chunks = (0..tokens).step_by(chunk).map(|first| {
            let count = chunk.min(tokens - first);
            let scaled = (q.narrow(0, first, count)?.to_dtype(DType::F32)? / (size as f64).sqrt())?;
            let mut logits = scaled.transpose(0, 1)?.contiguous()?.matmul(&self.k.t()?)?;
            if let Some(sink) = &self.sink {
                logits = logits.broadcast_add(sink)?;
            }
            if causal {
                let hide = |index: usize| if index % keys > first + index / keys { f32::NEG_INFINITY } else { 0.0 };
                let mask = Tensor::from_iter((0..count * keys).map(hide), q.device())?;
                logits = logits.broadcast_add(&mask.reshape((count, keys))?)?;
            }
            let shares = candle_nn::ops::softmax_last_dim(&logits)?.to_dtype(q.dtype())?;
            shares.matmul(&self.v)?.transpose(0, 1)?.flatten_from(D::Minus2)
        });
        Tensor::cat(&chunks.collect::<Result<Vec<_>>>()?, 0)
    }
}
