use candle_core::{Device, Result, Tensor};

use crate::Noise;

const EPSILON: f64 = 1e-6;

/// A turn of the starting noise towards another seed's, as in Forge Neo. A small one gives nearly the same picture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variation {
    /// The seed of the other noise.
    pub seed: u64,
    /// 0 keeps the noise, and 1 gives the other one.
    pub strength: f64,
}

impl Variation {
    /// Spherical interpolation of f32 `noise`, `[channels, ...]`, with an angle for each channel.
    pub fn apply(&self, noise: &Tensor) -> Result<Tensor> {
        let channels = |noise: &Tensor| noise.flatten_from(1)?.to_vec2::<f32>();
        let others = channels(&Noise::new(self.seed).draw(noise.dims(), &Device::Cpu)?)?;
        let mixed = channels(noise)?.iter().zip(&others).flat_map(|(a, b)| slerp(a, b, self.strength)).collect();
        Tensor::from_vec(mixed, noise.shape(), noise.device())
    }
}

fn slerp(a: &[f32], b: &[f32], t: f64) -> impl Iterator<Item = f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    let cosine = dot(a, b) / ((dot(a, a).sqrt() + EPSILON) * (dot(b, b).sqrt() + EPSILON));
    let angle = cosine.clamp(EPSILON - 1.0, 1.0 - EPSILON).acos();
    let [of_a, of_b] = [1.0 - t, t].map(|share| ((share * angle).sin() / angle.sin()) as f32);
    a.iter().zip(b).map(move |(a, b)| of_a * a + of_b * b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_noise_is_forge_neos() -> Result<()> {
        for (name, seed, variation) in [
            ("variation", 61, Variation { seed: 1234, strength: 0.25 }),
            ("variation_odd", 62, Variation { seed: 7, strength: 0.8 }),
        ] {
            let file = format!("{}/../../testdata/steering/{name}.safetensors", env!("CARGO_MANIFEST_DIR"));
            let want = &candle_core::safetensors::load(file, &Device::Cpu)?["noise"];
            let got = variation.apply(&Noise::new(seed).draw(want.dims(), &Device::Cpu)?)?;
            assert!((got - want)?.abs()?.max_all()?.to_scalar::<f32>()? < 1e-5, "{name}");
        }
        Ok(())
    }
}
