//! The adapter: T5's token ids ask, and Qwen's states answer. Its weights are in the DiT's file.

use animaflow_ops::{Backend, HostTensor, Linear, Operand, Precision, Rope, rms_norm};
use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::layers::{Attend, CrossAttention, SelfAttention, text_rope};
use crate::scope::Scope;
use crate::{Tokens, Weights};

const ROPE_BASE: f64 = 1e4;

pub struct Adapter {
    backend: Backend,
    embed: HostTensor,
    blocks: Vec<Block>,
    out_proj: Linear,
    norm: Tensor,
}

impl Adapter {
    pub fn load(dit: &Weights, backend: &Backend) -> Result<Self> {
        ensure!(backend.precision() == Precision::F32, "the adapter runs in f32");
        let scope = Scope::new(dit, backend).at("llm_adapter");
        Ok(Self {
            backend: backend.clone(),
            embed: scope.host("embed.weight")?,
            blocks: scope.each("blocks").map(|block| Block::load(&block)).collect::<Result<_>>()?,
            out_proj: scope.linear("out_proj")?,
            norm: scope.vector("norm.weight")?,
        })
    }

    /// The DiT's context, a row for each T5 id, weighted and not padded. `hidden` is Qwen's output for `tokens`.
    pub fn forward(&self, tokens: &Tokens, hidden: &Tensor) -> candle_core::Result<Tensor> {
        let rope = |length| text_rope(&self.backend, length, self.blocks[0].self_attn.head_size(), ROPE_BASE);
        let (own_rope, hidden_rope) = (rope(tokens.t5.len())?, rope(hidden.dim(0)?)?);
        let mut x = self.embed.lookup(&tokens.t5, self.backend.device())?;
        for block in &self.blocks {
            x = block.forward(&x, &own_rope, hidden, &hidden_rope)?;
        }
        let weights = Tensor::from_slice(&tokens.weights, (tokens.t5.len(), 1), self.backend.device())?;
        rms_norm(&self.out_proj.forward(&x)?, &self.norm)?.broadcast_mul(&weights)
    }
}

struct Block {
    norm_self_attn: Tensor,
    self_attn: SelfAttention,
    norm_cross_attn: Tensor,
    cross_attn: CrossAttention,
    norm_mlp: Tensor,
    mlp: [Linear; 2],
}

impl Block {
    fn load(scope: &Scope) -> Result<Self> {
        Ok(Self {
            norm_self_attn: scope.vector("norm_self_attn.weight")?,
            self_attn: SelfAttention::load(&scope.at("self_attn"))?,
            norm_cross_attn: scope.vector("norm_cross_attn.weight")?,
            cross_attn: CrossAttention::load(&scope.at("cross_attn"))?,
            norm_mlp: scope.vector("norm_mlp.weight")?,
            mlp: [scope.linear("mlp.0")?, scope.linear("mlp.2")?],
        })
    }

    fn forward(&self, x: &Tensor, rope: &Rope, hidden: &Tensor, hidden_rope: &Rope) -> candle_core::Result<Tensor> {
        let x = (x + self.self_attn.forward(&rms_norm(x, &self.norm_self_attn)?, rope, Attend::Exact)?)?;
        let queries = self.cross_attn.queries(&Operand::Float(rms_norm(&x, &self.norm_cross_attn)?))?;
        let x = (x + self.cross_attn.attend(
            &queries,
            Some(rope),
            &self.cross_attn.keys(hidden, None, Some(hidden_rope), 0)?,
        )?)?;
        &x + self.mlp[1].forward(&self.mlp[0].forward_gelu(&rms_norm(&x, &self.norm_mlp)?)?)?
    }
}
