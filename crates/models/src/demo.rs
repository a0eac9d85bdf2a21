//! The demo model, which is compiled in.

use animaflow_anima::Source;

use crate::roles::ModelFiles;

macro_rules! embedded {
    ($file:literal) => {
        Source::Embedded {
            name: concat!("demo/", $file),
            bytes: include_bytes!(concat!("../../../models/demo/", $file)),
        }
    };
}

pub static DEMO: ModelFiles = ModelFiles {
    dit: embedded!("dit.safetensors"),
    text_encoder: embedded!("text_encoder.safetensors"),
    vae: embedded!("vae.safetensors"),
    qwen_tokenizer: embedded!("qwen.json"),
    t5_tokenizer: embedded!("t5.json"),
};
