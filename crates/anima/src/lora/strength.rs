//! How strongly a LoRA is applied.

use std::fmt;

use serde::{Deserialize, Serialize};

/// ComfyUI's `strength_model` and `strength_clip`. The adapter counts as part of the diffusion model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Strength {
    #[serde(rename = "strength")]
    pub model: f64,
    /// Only if it differs.
    #[serde(rename = "text_strength", default, skip_serializing_if = "Option::is_none")]
    text: Option<f64>,
}

impl Strength {
    pub fn new(model: f64, text_encoder: f64) -> Self {
        Self { model, text: (text_encoder != model).then_some(text_encoder) }
    }

    pub fn text(self) -> f64 {
        self.text.unwrap_or(self.model)
    }
}

impl From<f64> for Strength {
    fn from(both: f64) -> Self {
        Self::new(both, both)
    }
}

/// As in A1111's tags, where the text encoder's strength comes first.
impl fmt::Display for Strength {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.iter().try_for_each(|text| write!(f, "{text}:"))?;
        write!(f, "{}", self.model)
    }
}
