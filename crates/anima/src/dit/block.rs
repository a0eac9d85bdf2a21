//! One block of the DiT, and the stream that it reads and adds to.

use animaflow_ops::{Backend, Gated, Linear, Operand, Rope};
use candle_core::{Result, Tensor};

use super::prompt::Conditioning;
use super::time::{BlockModulation, Modulation};
use crate::Control;
use crate::control::Site;
use crate::layers::{Attend, CrossAttention, SelfAttention};
use crate::scope::Scope;

pub struct Block {
    pub self_attn: SelfAttention,
    pub cross_attn: CrossAttention,
    widen: Linear,
    narrow: Linear,
}

impl Block {
    pub fn load(scope: &Scope, products: usize) -> anyhow::Result<Self> {
        Ok(Self {
            self_attn: SelfAttention::load_in(&scope.at("self_attn"), products)?,
            cross_attn: CrossAttention::load(&scope.at("cross_attn"))?,
            widen: scope.linear("mlp.layer1")?,
            narrow: scope.linear("mlp.layer2")?,
        })
    }

    /// Self-attention, and the queries for the prompt.
    pub fn before_prompt(
        &self,
        stream: &mut Stream,
        modulation: &BlockModulation,
        rope: &Rope,
        attend: Attend,
    ) -> Result<Tensor> {
        let projections = &self.self_attn.projections;
        let inputs = stream.read(&modulation.self_attn, projections, &[Site::Query, Site::Key, Site::Value])?;
        let projected = projections.iter().zip(inputs).map(|(layer, x)| layer.apply(&x)).collect::<Result<_>>()?;
        stream.add(&modulation.self_attn, self.self_attn.attend(projected, rope, attend)?);
        self.cross_attn.queries(&stream.read_one(&modulation.cross_attn, &self.cross_attn.q, Site::CrossQuery)?)
    }

    /// Cross-attention and the MLP.
    pub fn after_prompt(
        &self,
        stream: &mut Stream,
        modulation: &BlockModulation,
        queries: &Tensor,
        prompt: &Conditioning,
    ) -> Result<()> {
        stream.add(&modulation.cross_attn, prompt.attend(stream.block, &self.cross_attn, queries)?);
        let hidden = self.widen.gelu_for(&self.narrow, &stream.read_one(&modulation.mlp, &self.widen, Site::Mlp)?)?;
        stream.add(&modulation.mlp, self.narrow.apply(&hidden)?);
        stream.block += 1;
        Ok(())
    }
}

/// The f32 residual stream. A sub-layer's result waits for the next norm, which adds it in the same pass.
#[derive(Clone)]
pub struct Stream<'a> {
    backend: &'a Backend,
    controls: &'a [&'a Control],
    /// The block that it has come to.
    block: usize,
    x: Tensor,
    pending: Option<Gated>,
}

impl<'a> Stream<'a> {
    pub fn new(backend: &'a Backend, x: Tensor, controls: &'a [&'a Control]) -> Self {
        Self { backend, controls, block: 0, x, pending: None }
    }

    pub fn normed(&mut self, Modulation { shift, scale, .. }: &Modulation) -> Result<Tensor> {
        let normed;
        (self.x, normed) = self.backend.modulate(&self.x, self.pending.take().as_ref(), shift, scale)?;
        Ok(normed)
    }

    /// The normed stream as the input of each of `layers`, with what the controls add at its site.
    fn read(&mut self, modulation: &Modulation, layers: &[Linear], sites: &[Site]) -> Result<Vec<Operand>> {
        let (controls, block) = (self.controls, self.block);
        let corrections = |site: Site| controls.iter().filter_map(move |control| control.correction(block, site));
        if let ([layer], false) = (layers, sites.iter().any(|&site| corrections(site).next().is_some())) {
            let update = self.pending.take();
            let (x, input) =
                self.backend.modulate_for(layer, &self.x, update.as_ref(), &modulation.shift, &modulation.scale)?;
            self.x = x;
            return Ok(vec![input]);
        }
        if layers.len() != sites.len() {
            candle_core::bail!("this DiT was not built for control");
        }
        let normed = self.normed(modulation)?;
        let input = |&site: &Site| corrections(site).try_fold(normed.clone(), |x, correction| correction.forward(&x));
        sites.iter().map(|site| input(site).map(Operand::Float)).collect()
    }

    fn read_one(&mut self, modulation: &Modulation, layer: &Linear, site: Site) -> Result<Operand> {
        Ok(self.read(modulation, std::slice::from_ref(layer), &[site])?.remove(0))
    }

    fn add(&mut self, Modulation { gate, .. }: &Modulation, value: Tensor) {
        self.pending = Some(Gated { value, gate: gate.clone() });
    }
}
