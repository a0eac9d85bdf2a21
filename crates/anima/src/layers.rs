//! The two kinds of attention, which the networks share.

use animaflow_ops::{Backend, HeadNorms, Keys, Linear, Operand, Rope};
use anyhow::{Context, Result};
use candle_core::Tensor;

use crate::scope::Scope;

pub const PROJECTIONS: [&str; 3] = ["q_proj", "k_proj", "v_proj"];

/// The backend's forms of self-attention.
#[derive(Clone, Copy)]
pub enum Attend {
    Exact,
    Int8,
    Causal,
}

/// The angles `position · base^(−j / pairs)` of a text.
pub fn text_rope(backend: &Backend, tokens: usize, head_size: usize, base: f64) -> candle_core::Result<Rope> {
    let pairs = head_size / 2;
    let rates: Vec<f64> = (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64)).collect();
    Rope::new(tokens, pairs, backend.device(), |token, pair| token as f64 * rates[pair])
}

/// What both kinds of attention have after their projections.
struct Heads {
    backend: Backend,
    q_norm: Tensor,
    k_norm: Tensor,
    output: Linear,
}

impl Heads {
    fn load(scope: &Scope) -> Result<Self> {
        Ok(Self {
            backend: scope.backend.clone(),
            q_norm: scope.vector("q_norm.weight")?,
            k_norm: scope.vector("k_norm.weight")?,
            output: scope.linear(if scope.has("o_proj.weight") { "o_proj" } else { "output_proj" })?,
        })
    }

    fn size(&self) -> usize {
        self.q_norm.elem_count()
    }

    /// `[tokens, heads · size]` to `[tokens, heads, size]`.
    fn split(&self, x: Tensor) -> candle_core::Result<Tensor> {
        x.reshape((x.dim(0)?, (), self.size()))
    }
}

pub struct SelfAttention {
    /// Queries, keys and values as one product, or as three if each may get an input of its own.
    pub projections: Vec<Linear>,
    query_heads: usize,
    heads: Heads,
}

impl SelfAttention {
    pub fn load(scope: &Scope) -> Result<Self> {
        Self::load_in(scope, 1)
    }

    /// With its projections in 1 or 3 products.
    pub fn load_in(scope: &Scope, products: usize) -> Result<Self> {
        let heads = Heads::load(scope)?;
        let queries = scope.shape("q_proj.weight").context("an attention has no q_proj")?[0];
        let projections = PROJECTIONS.chunks(PROJECTIONS.len() / products).map(|names| scope.stacked(names));
        Ok(Self { projections: projections.collect::<Result<_>>()?, query_heads: queries / heads.size(), heads })
    }

    pub fn head_size(&self) -> usize {
        self.heads.size()
    }

    pub fn forward(&self, x: &Tensor, rope: &Rope, attend: Attend) -> candle_core::Result<Tensor> {
        self.attend(self.projections.iter().map(|layer| layer.forward(x)).collect::<Result<_, _>>()?, rope, attend)
    }

    /// The rest of the attention, from the result of each of the projections.
    pub fn attend(&self, projected: Vec<Tensor>, rope: &Rope, attend: Attend) -> candle_core::Result<Tensor> {
        let Heads { backend, q_norm, k_norm, output } = &self.heads;
        let heads = projected.into_iter().map(|x| self.heads.split(x)).collect::<Result<Vec<_>, _>>()?;
        let [q, k, v] = match <[Tensor; 3]>::try_from(heads) {
            Ok(apart) => apart,
            Err(whole) => {
                let (qkv, queries) = (&whole[0], self.query_heads);
                let keys = (qkv.dim(1)? - queries) / 2;
                [qkv.narrow(1, 0, queries)?, qkv.narrow(1, queries, keys)?, qkv.narrow(1, queries + keys, keys)?]
            }
        };
        let norms = HeadNorms { q: q_norm, k: k_norm, rope };
        let normed = |x, weight| backend.head_norm(x, weight, Some(rope));
        output.forward(&match attend {
            Attend::Exact => backend.normed_attention(&q, &k, &v, norms),
            Attend::Int8 => backend.normed_int8_attention(&q, &k, &v, norms),
            Attend::Causal => backend.causal_attention(&normed(&q, q_norm)?, &normed(&k, k_norm)?, &v),
        }?)
    }
}

pub struct CrossAttention {
    pub q: Linear,
    kv: Linear,
    heads: Heads,
}

impl CrossAttention {
    pub fn load(scope: &Scope) -> Result<Self> {
        Ok(Self { q: scope.linear("q_proj")?, kv: scope.stacked(&["k_proj", "v_proj"])?, heads: Heads::load(scope)? })
    }

    /// The keys and values of `source`, followed by `padding` rows of zeros. `signs`, `[rows, 1]`, multiply the keys.
    pub fn keys(
        &self,
        source: &Tensor,
        signs: Option<&Tensor>,
        rope: Option<&Rope>,
        padding: usize,
    ) -> candle_core::Result<Keys> {
        let Heads { backend, k_norm, .. } = &self.heads;
        let kv = self.heads.split(self.kv.forward(source)?)?;
        let heads = kv.dim(1)? / 2;
        let mut keys = backend.head_norm(&kv.narrow(1, 0, heads)?, k_norm, rope)?;
        if let Some(signs) = signs {
            keys = keys.broadcast_mul(&signs.unsqueeze(2)?)?;
        }
        backend.keys(&keys, &kv.narrow(1, heads, heads)?, padding)
    }

    /// They are normed by [`attend`](Self::attend), which on a GPU saves a pass over them.
    pub fn queries(&self, x: &Operand) -> candle_core::Result<Tensor> {
        self.heads.split(self.q.apply(x)?)
    }

    pub fn attend(&self, queries: &Tensor, rope: Option<&Rope>, keys: &Keys) -> candle_core::Result<Tensor> {
        let Heads { backend, q_norm, output, .. } = &self.heads;
        output.forward(&backend.normed_cross_attention(queries, q_norm, rope, keys)?)
    }

    /// `mix` gets a function that attends to any keys with these queries, and makes one result of several.
    pub fn attend_to_several(
        &self,
        queries: &Tensor,
        mix: impl FnOnce(&dyn Fn(&Keys) -> candle_core::Result<Tensor>) -> candle_core::Result<Tensor>,
    ) -> candle_core::Result<Tensor> {
        let Heads { backend, q_norm, output, .. } = &self.heads;
        let queries = backend.head_norm(queries, q_norm, None)?;
        output.forward(&mix(&|keys| backend.cross_attention(&queries, keys))?)
    }
}
