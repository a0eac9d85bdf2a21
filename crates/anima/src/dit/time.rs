//! What depends on sigma alone: the modulation of every sub-layer.

use animaflow_ops::{BatchedLinear, Linear, rms_norm};
use candle_core::{DType, IndexOp, Result, Tensor};

use crate::scope::Scope;

const TIME_BASE: f64 = 1e4;
const SUB_LAYERS: [&str; 3] = ["self_attn", "cross_attn", "mlp"];

/// Each is `[width]`, f32. The final layer does not use its gate.
pub struct Modulation {
    pub shift: Tensor,
    pub scale: Tensor,
    pub gate: Tensor,
}

pub struct BlockModulation {
    pub self_attn: Modulation,
    pub cross_attn: Modulation,
    pub mlp: Modulation,
}

pub struct Time {
    shared_first: Linear,
    shared_second: Linear,
    norm: Tensor,
    /// The two layers of all the modulations, the final layer's last.
    down: Linear,
    up: BatchedLinear,
    blocks: usize,
}

impl Time {
    pub fn load(scope: &Scope, blocks: usize) -> anyhow::Result<Self> {
        let in_block = |block| SUB_LAYERS.map(|name| format!("blocks.{block}.adaln_modulation_{name}"));
        let names: Vec<String> =
            (0..blocks).flat_map(in_block).chain(["final_layer.adaln_modulation".into()]).collect();
        let up = names.iter().map(|name| scope.at(name).matrix("2")).collect::<anyhow::Result<Vec<_>>>()?;
        Ok(Self {
            shared_first: scope.linear("t_embedder.1.linear_1")?,
            shared_second: scope.linear("t_embedder.1.linear_2")?,
            norm: scope.vector("t_embedding_norm.weight")?,
            down: scope.stacked(&names.iter().map(|name| format!("{name}.1")).collect::<Vec<_>>())?,
            up: BatchedLinear::new(scope.backend, &up)?,
            blocks,
        })
    }

    pub fn width(&self) -> usize {
        self.norm.elem_count()
    }

    /// `[1, width]`, cosines first. The timestep is sigma itself, from 0 to 1.
    pub fn sinusoid(&self, sigma: f64) -> Result<Tensor> {
        let half = self.width() / 2;
        let angles = (0..half).map(|index| sigma * TIME_BASE.powf(-(index as f64) / half as f64));
        let values = angles.clone().map(f64::cos).chain(angles.map(f64::sin)).map(|value| value as f32);
        Tensor::from_iter(values, self.norm.device())?.unsqueeze(0)
    }

    /// Those of the blocks, and that of the final layer.
    pub fn modulations(&self, sinusoid: &Tensor, activations: DType) -> Result<(Vec<BlockModulation>, Modulation)> {
        let apply = |layer: &Linear, x: &Tensor| layer.forward(&x.to_dtype(activations)?)?.to_dtype(DType::F32);
        let shared = apply(&self.shared_second, &apply(&self.shared_first, sinusoid)?.silu()?)?;
        let count = SUB_LAYERS.len() * self.blocks + 1;
        let low_rank = self.down.forward(&rms_norm(sinusoid, &self.norm)?.silu()?.to_dtype(activations)?)?;
        let all = self.up.forward(&low_rank.reshape((count, ()))?)?.broadcast_add(&shared)?.reshape((count, 3, ()))?;
        let nth =
            |n: usize| Result::Ok(Modulation { shift: all.i((n, 0))?, scale: all.i((n, 1))?, gate: all.i((n, 2))? });
        let of_block = |n: usize| {
            Ok(BlockModulation { self_attn: nth(3 * n)?, cross_attn: nth(3 * n + 1)?, mlp: nth(3 * n + 2)? })
        };
        Ok(((0..self.blocks).map(of_block).collect::<Result<_>>()?, nth(count - 1)?))
    }
}
