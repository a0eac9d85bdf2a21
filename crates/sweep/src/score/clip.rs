//! CLIP score: 100 times the cosine between a picture's and a prompt's embeddings (Radford et al., 2021).

use std::path::Path;

use animaflow_files::{Blame, bad_input};
use anyhow::{Context, Error, Result, ensure};
use candle_core::{Device, Tensor};
use candle_transformers::models::clip::text_model::ClipTextConfig;
use candle_transformers::models::clip::vision_model::ClipVisionConfig;
use candle_transformers::models::clip::{ClipConfig, ClipModel, div_l2_norm};
use image::imageops::FilterType;
use image::{DynamicImage, RgbImage};
use tokenizers::{Tokenizer, TruncationParams};

use super::weights::{Weights, normalised};

const MEAN: [f32; 3] = [0.481_454_66, 0.457_827_5, 0.408_210_73];
const DEVIATION: [f32; 3] = [0.268_629_54, 0.261_302_6, 0.275_777_1];
/// In every one of OpenAI's models.
const HEAD_SIZE: usize = 64;
/// That of 16x4096. Enlarging a narrower picture would take gigabytes.
const LONGEST_SHAPE: u32 = 256;

pub struct Clip {
    model: ClipModel,
    tokenizer: Tokenizer,
    side: u32,
}

impl Clip {
    /// A folder as `transformers` saves it.
    pub fn from_folder(folder: &Path) -> Result<Self> {
        let weights = ["model.safetensors", "pytorch_model.bin"].map(|name| folder.join(name));
        let Some(weights) = weights.iter().find(|path| path.is_file()) else {
            bad_input!(
                "{} is not a folder with model.safetensors or pytorch_model.bin; name a copy of openai/clip-vit-base-patch32",
                folder.display()
            )
        };
        check_activation(&folder.join("config.json")).blame_input()?;
        Self::load(weights, &folder.join("tokenizer.json"))
    }

    pub fn load(weights: &Path, tokenizer: &Path) -> Result<Self> {
        let unreadable = |path: &Path| format!("cannot read {} as a part of CLIP", path.display());
        let mut tokenizer =
            Tokenizer::from_file(tokenizer).map_err(Error::msg).blame_input().with_context(|| unreadable(tokenizer))?;
        let read = || -> Result<_> {
            let weights = Weights::read(weights)?;
            let config = sizes(&weights)?;
            Ok((ClipModel::new(weights.into_builder(), &config)?, config))
        };
        let (model, config) = read().blame_input().with_context(|| unreadable(weights))?;
        let limit = TruncationParams { max_length: config.text_config.max_position_embeddings, ..Default::default() };
        tokenizer.with_padding(None).with_truncation(Some(limit)).map_err(Error::msg)?;
        Ok(Self { model, tokenizer, side: config.image_size as u32 })
    }

    /// CLIP reads the first 75 tokens of the prompt, and the square in the middle of the picture.
    pub fn score(&self, pixels: &RgbImage, prompt: &str) -> Result<f64> {
        let (width, height) = pixels.dimensions();
        if width.max(height) > width.min(height) * LONGEST_SHAPE {
            bad_input!("{width}x{height} is too narrow for CLIP; crop it");
        }
        let tokens = self.tokenizer.encode(prompt, true).map_err(Error::msg)?;
        let text = self.model.get_text_features(&Tensor::new(tokens.get_ids(), &Device::Cpu)?.unsqueeze(0)?)?;
        let picture = self.model.get_image_features(&normalised(&square(pixels, self.side), MEAN, DEVIATION)?)?;
        Ok(100.0 * f64::from((div_l2_norm(&text)? * div_l2_norm(&picture)?)?.sum_all()?.to_scalar::<f32>()?))
    }
}

pub(super) fn square(pixels: &RgbImage, side: u32) -> RgbImage {
    let shorter = pixels.width().min(pixels.height());
    let [width, height] = [pixels.width(), pixels.height()].map(|length| length * side / shorter);
    let resized = DynamicImage::from(pixels.clone()).resize_exact(width, height, FilterType::CatmullRom);
    resized.crop_imm((width - side) / 2, (height - side) / 2, side, side).into_rgb8()
}

/// The weights of a model with another activation would load, and give wrong scores.
fn check_activation(path: &Path) -> Result<()> {
    let read = || -> Result<serde_json::Value> { Ok(serde_json::from_slice(&std::fs::read(path)?)?) };
    let config = read().with_context(|| format!("cannot read {}", path.display()))?;
    for tower in ["text_config", "vision_config"] {
        let name = config[tower]["hidden_act"].as_str().unwrap_or("quick_gelu");
        ensure!(name == "quick_gelu", "{} asks for {name:?}; use one of OpenAI's CLIP models", path.display());
    }
    Ok(())
}

fn sizes(weights: &Weights) -> Result<ClipConfig> {
    let layers =
        |tower: &str| (0..).take_while(|n| weights.has(&format!("{tower}.encoder.layers.{n}.mlp.fc1.weight"))).count();
    let hidden = |tower: &str| weights.shape(&format!("{tower}.encoder.layers.0.mlp.fc1.weight")).map(|[rows, _]| rows);
    let [vocab_size, text_width] = weights.shape("text_model.embeddings.token_embedding.weight")?;
    let [tokens, _] = weights.shape("text_model.embeddings.position_embedding.weight")?;
    let [vision_width, _, patch_size, _] = weights.shape("vision_model.embeddings.patch_embedding.weight")?;
    let [patches, _] = weights.shape("vision_model.embeddings.position_embedding.weight")?;
    let [projection_dim, _] = weights.shape("text_projection.weight")?;
    // Left out, it would be drawn at random.
    weights.shape::<1>("vision_model.embeddings.class_embedding")?;
    let image_size = patches.saturating_sub(1).isqrt() * patch_size;
    ensure!(text_width.min(vision_width) >= HEAD_SIZE && image_size > 0 && tokens > 2, "its sizes are not CLIP's");
    let base = ClipConfig::vit_base_patch32();
    Ok(ClipConfig {
        text_config: ClipTextConfig {
            vocab_size,
            embed_dim: text_width,
            intermediate_size: hidden("text_model")?,
            max_position_embeddings: tokens,
            num_hidden_layers: layers("text_model"),
            num_attention_heads: text_width / HEAD_SIZE,
            projection_dim,
            ..base.text_config
        },
        vision_config: ClipVisionConfig {
            embed_dim: vision_width,
            intermediate_size: hidden("vision_model")?,
            num_hidden_layers: layers("vision_model"),
            num_attention_heads: vision_width / HEAD_SIZE,
            projection_dim,
            image_size,
            patch_size,
            ..base.vision_config
        },
        image_size,
        logit_scale_init_value: base.logit_scale_init_value,
    })
}
