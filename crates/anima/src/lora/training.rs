//! What a header says of how a LoRA was trained, where its tensors do not give its scale.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

const DAMAGED: &str = "the header's lora_adapter_metadata is damaged; download the file again";
/// A LoRA has no more patterns than layers, and each layer is tried against them all.
const MAX_PATTERNS: usize = 4096;

pub struct Settings {
    /// diffusers writes no `alpha` tensors, and keeps PEFT's settings as JSON. Keys are `lora_alpha` in a file for one
    /// network, and `transformer.lora_alpha` and so on in a pipeline's.
    peft: Map<String, Value>,
    /// From kohya's trainer.
    pub is_rank_stabilised: bool,
    pub rank: Option<f64>,
}

impl Settings {
    pub fn read(notes: &HashMap<String, String>) -> Result<Self> {
        let peft = notes.get("lora_adapter_metadata").map(|text| serde_json::from_str(text).ok().context(DAMAGED));
        let arguments: Value =
            notes.get("ss_network_args").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        Ok(Self {
            peft: peft.transpose()?.unwrap_or_default(),
            is_rank_stabilised: arguments["rs_lora"].to_string().trim_matches('"').eq_ignore_ascii_case("true"),
            rank: notes.get("ss_network_dim").and_then(|rank| rank.parse().ok()),
        })
    }

    /// What PEFT multiplies the product of this layer by, if the header says.
    pub fn scale(&self, layer: &str, rank: usize) -> Result<Option<f64>> {
        let network = layer.split('.').next().unwrap_or_default();
        let get = |key: &str| self.peft.get(&format!("{network}.{key}")).or_else(|| self.peft.get(key));
        let Some(mut alpha) = get("lora_alpha") else { return Ok(None) };
        let patterns = get("alpha_pattern").and_then(Value::as_object);
        ensure!(patterns.is_none_or(|patterns| patterns.len() <= MAX_PATTERNS), DAMAGED);
        for (pattern, value) in patterns.into_iter().flatten() {
            ensure!(
                pattern.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)),
                "the header's alpha_pattern is a regular expression, which is not read; use a file with alpha tensors"
            );
            if layer.strip_suffix(pattern.as_str()).is_some_and(|before| before.is_empty() || before.ends_with('.')) {
                alpha = value;
                break;
            }
        }
        let stabilised = get("use_rslora").and_then(Value::as_bool).unwrap_or(false);
        Ok(Some(alpha.as_f64().context(DAMAGED)? / if stabilised { (rank as f64).sqrt() } else { rank as f64 }))
    }
}
