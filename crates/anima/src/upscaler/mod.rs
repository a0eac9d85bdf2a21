//! Networks that enlarge a picture: RRDB (ESRGAN), Compact and RCAN. Every size is read from the file.

mod compact;
mod parts;
mod rcan;
mod rrdb;
mod tiles;

use animaflow_ops::{Backend, Precision};
use anyhow::{Context, Result, bail};

use self::compact::Compact;
use self::parts::{Builder, Network};
use self::rcan::Rcan;
use self::rrdb::Rrdb;
pub use self::tiles::{TILE, Upscaler};
use crate::Source;
use crate::checkpoint::{Header, Unclaimed};

const SIGN_OF_RCAN: &str = "tail.1.weight";
/// A piece of a tensor's name that gives away a network that is not read.
const OTHERS: [(&str, &str); 13] = [
    ("conv1x1.", "ESRGAN+"),
    ("block_1.c1_r.", "SPAN"),
    ("attn.spatial_interaction.", "DAT"),
    ("residual_group.overlap_attn.", "HAT"),
    ("residual_group.blocks.0.attn.logit_scale", "Swin2SR"),
    ("residual_group.blocks.", "SwinIR"),
    ("layers.0.swin1.", "DRCT"),
    ("residual_layer.0.", "OmniSR"),
    ("unet1.conv1.", "Real-CUGAN"),
    ("feats.1.lk.", "PLKSR"),
    ("gblocks.", "MoSR"),
    ("m_head.0.", "SCUNet"),
    ("f_HR_conv1.", "SPSR"),
];

impl Upscaler {
    /// How many times the network in this file enlarges.
    pub fn scale_of(source: &Source) -> Result<usize> {
        let backend = Backend::plain(&candle_core::Device::Cpu, Precision::F32);
        Ok(network(Header::read_with_pth(source)?, &backend).with_context(|| source.to_string())?.scale())
    }

    /// `backend` is told the narrowest precision in which this network keeps its values in range.
    pub fn load(source: &Source, backend: impl FnOnce(Precision) -> Result<Backend>) -> Result<Self> {
        let header = Header::read_with_pth(source)?;
        let backend = backend(if header.tensors.contains_key(SIGN_OF_RCAN) { Precision::F32 } else { Precision::F16 })?;
        Ok(Self { network: network(header, &backend).with_context(|| source.to_string())?, backend })
    }

    /// How many times as long each side becomes.
    pub fn scale(&self) -> usize {
        self.network.scale()
    }
}

fn network(header: Header, backend: &Backend) -> Result<Box<dyn Network>> {
    const READ: &str = "use an ESRGAN (RRDB), Compact or RCAN model";
    header.refuse_other_than("model upscaler")?;
    if let Some((_, name)) = OTHERS.iter().find(|(sign, _)| header.tensors.keys().any(|key| key.contains(sign))) {
        bail!("this is a {name} network, which is not read; {READ}");
    }
    let mut builder = Builder { backend, tensors: Unclaimed(header.tensors) };
    let (network, name): (Box<dyn Network>, _) = if let Some(style) = rrdb::Style::of(&builder.tensors) {
        (Box::new(Rrdb::new(&mut builder, style)?), "an RRDB network")
    } else if builder.tensors.has(SIGN_OF_RCAN) {
        (Box::new(Rcan::new(&mut builder)?), "an RCAN network")
    } else if builder.tensors.has("body.0.weight") {
        (Box::new(Compact::new(&mut builder)?), "a Compact network")
    } else {
        let first = builder.tensors.0.keys().next().map_or("missing", String::as_str);
        bail!("this is no network that is read (its first tensor is {first}); {READ}")
    };
    builder.tensors.finish(name)?;
    Ok(network)
}
