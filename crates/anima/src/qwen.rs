//! The text encoder: Qwen3 without its language-model head.

use animaflow_ops::{Backend, HostTensor, Linear, Precision, Rope, rms_norm};
use anyhow::{Result, ensure};
use candle_core::Tensor;

use crate::Weights;
use crate::layers::{Attend, SelfAttention, text_rope};
use crate::scope::Scope;

const ROPE_BASE: f64 = 1e6;

pub struct Qwen {
    backend: Backend,
    embed_tokens: HostTensor,
    layers: Vec<DecoderLayer>,
    norm: Tensor,
}

impl Qwen {
    pub fn load(weights: &Weights, backend: &Backend) -> Result<Self> {
        ensure!(backend.precision() == Precision::F32, "the text encoder runs in f32");
        let scope = Scope::new(weights, backend);
        Ok(Self {
            backend: backend.clone(),
            embed_tokens: scope.host("embed_tokens.weight")?,
            layers: scope.each("layers").map(|layer| DecoderLayer::load(&layer)).collect::<Result<_>>()?,
            norm: scope.vector("norm.weight")?,
        })
    }

    /// The last layer's states after the final norm, `[tokens, width]`.
    pub fn forward(&self, ids: &[u32]) -> candle_core::Result<Tensor> {
        let rope = text_rope(&self.backend, ids.len(), self.layers[0].self_attn.head_size(), ROPE_BASE)?;
        let embedded = self.embed_tokens.lookup(ids, self.backend.device())?;
        rms_norm(&self.layers.iter().try_fold(embedded, |x, layer| layer.forward(&x, &rope))?, &self.norm)
    }
}

struct DecoderLayer {
    input_layernorm: Tensor,
    self_attn: SelfAttention,
    post_attention_layernorm: Tensor,
    gate_and_up: Linear,
    down: Linear,
}

impl DecoderLayer {
    fn load(scope: &Scope) -> Result<Self> {
        Ok(Self {
            input_layernorm: scope.vector("input_layernorm.weight")?,
            self_attn: SelfAttention::load(&scope.at("self_attn"))?,
            post_attention_layernorm: scope.vector("post_attention_layernorm.weight")?,
            gate_and_up: scope.stacked(&["mlp.gate_proj", "mlp.up_proj"])?,
            down: scope.linear("mlp.down_proj")?,
        })
    }

    fn forward(&self, x: &Tensor, rope: &Rope) -> candle_core::Result<Tensor> {
        let x = (x + self.self_attn.forward(&rms_norm(x, &self.input_layernorm)?, rope, Attend::Causal)?)?;
        let halves = self.gate_and_up.forward(&rms_norm(&x, &self.post_attention_layernorm)?)?.chunk(2, 1)?;
        x + self.down.forward(&(halves[0].silu()? * &halves[1])?)?
    }
}
