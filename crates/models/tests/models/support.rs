//! A machine of its own for each test, and model files to put on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use animaflow_anima::Source;
use animaflow_files::is_bad_input;
use animaflow_models::{Event, Hub, Model, ModelChoice, ModelFiles, Observer, catalogue};
use anyhow::Result;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub const DIT: &[u8] = include_bytes!("../../../../models/demo/dit.safetensors");
pub const TEXT_ENCODER: &[u8] = include_bytes!("../../../../models/demo/text_encoder.safetensors");
pub const VAE: &[u8] = include_bytes!("../../../../models/demo/vae.safetensors");
pub const QWEN: &[u8] = include_bytes!("../../../../models/demo/qwen.json");
pub const T5: &[u8] = include_bytes!("../../../../models/demo/t5.json");

pub struct Machine {
    root: TempDir,
    notices: Mutex<Vec<String>>,
    transfers: Mutex<Vec<(String, u64, u64)>>,
}

impl Machine {
    pub fn new() -> Self {
        Self { root: TempDir::new().unwrap(), notices: Mutex::default(), transfers: Mutex::default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.path(name).to_str().unwrap().to_owned())
    }

    pub fn put(&self, name: &str, bytes: &[u8]) -> Source {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        Source::File(path)
    }

    /// Offline, unless `variables` name an endpoint.
    pub fn hub(&self, variables: &[(&str, &str)]) -> Hub {
        let given = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
        let hub = Hub::from_variables(|name| match name {
            _ if given(name).is_some() => given(name),
            "XDG_CACHE_HOME" => Some(self.path("cache").into()),
            "HF_HUB_OFFLINE" if given("HF_ENDPOINT").is_none() => Some("1".into()),
            _ => None,
        });
        hub.with_pause(Duration::ZERO)
    }

    pub fn find(&self, choice: &ModelChoice) -> Result<Model> {
        Model::find_in(catalogue(), &self.hub(&[]), choice, self)
    }

    pub fn files(&self, choice: &ModelChoice) -> ModelFiles {
        self.find(choice).unwrap().fetch(self).unwrap()
    }

    pub fn choose(&self, name: &str) -> ModelChoice {
        ModelChoice { model: self.text(name), ..ModelChoice::default() }
    }

    /// A complete `models` folder.
    pub fn install(&self, folder: &str) -> ModelFiles {
        let put = |name: &str, bytes| self.put(&format!("{folder}/{name}"), bytes);
        ModelFiles {
            dit: put("diffusion_models/tuned.safetensors", DIT),
            text_encoder: put("text_encoders/qwen_3_06b_base.safetensors", TEXT_ENCODER),
            vae: put("vae/qwen_image_vae.safetensors", VAE),
            qwen_tokenizer: put("tokenizers/qwen.json", QWEN),
            t5_tokenizer: put("tokenizers/t5.json", T5),
        }
    }

    /// The notices since the last call.
    pub fn notices(&self) -> Vec<String> {
        std::mem::take(&mut self.notices.lock().unwrap())
    }

    pub fn transfers(&self) -> Vec<(String, u64, u64)> {
        std::mem::take(&mut self.transfers.lock().unwrap())
    }
}

impl Observer for Machine {
    fn event(&self, event: Event) {
        match event {
            Event::Notice(line) => self.notices.lock().unwrap().push(line.to_owned()),
            Event::Transfer { name, done, total } => {
                self.transfers.lock().unwrap().push((name.to_owned(), done, total))
            }
            _ => {}
        }
    }
}

pub fn named(name: &str) -> ModelChoice {
    ModelChoice { model: Some(name.to_owned()), ..ModelChoice::default() }
}

pub fn path_of(source: &Source) -> &Path {
    let Source::File(path) = source else { panic!("{source} is not on disk") };
    path
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

#[track_caller]
pub fn assert_says(message: &str, phrases: &[&str]) {
    assert!(!message.contains('\n') && phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
}

#[track_caller]
pub fn assert_bad_input<T>(result: Result<T>, phrases: &[&str]) {
    let error = result.err().expect("an error");
    assert!(is_bad_input(&error), "{error:#}");
    assert_says(&format!("{error:#}"), phrases);
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, phrases: &[&str]) {
    let error = result.err().expect("an error");
    assert!(!is_bad_input(&error), "{error:#}");
    assert_says(&format!("{error:#}"), phrases);
}

pub fn all_in_one() -> Vec<u8> {
    let parts = [("model.diffusion_model.", DIT), ("text_encoders.qwen3_06b.", TEXT_ENCODER), ("vae.", VAE)];
    let tensors = parts.into_iter().flat_map(|(prefix, bytes)| {
        let tensors = SafeTensors::deserialize(bytes).unwrap().tensors();
        tensors.into_iter().map(move |(name, view)| (format!("{prefix}{}", name.trim_start_matches("net.")), view))
    });
    safetensors::serialize(tensors, None).unwrap()
}

pub fn zeros(tensors: &[(&str, &[usize])]) -> Vec<u8> {
    let data = vec![0; 1 << 16];
    let views = tensors.iter().map(|&(name, shape)| {
        (name, TensorView::new(Dtype::BF16, shape.to_vec(), &data[..2 * shape.iter().product::<usize>()]).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

/// A sound Qwen3 of a width that the demo's adapter does not take, as Z-Image's is to Anima.
pub fn other_qwen() -> Vec<u8> {
    zeros(&[
        ("model.embed_tokens.weight", &[10, 20]),
        ("model.layers.0.self_attn.q_proj.weight", &[16, 20]),
        ("model.layers.0.self_attn.k_proj.weight", &[16, 20]),
        ("model.layers.0.self_attn.v_proj.weight", &[16, 20]),
        ("model.layers.0.self_attn.o_proj.weight", &[20, 16]),
        ("model.layers.0.self_attn.q_norm.weight", &[16]),
        ("model.layers.0.self_attn.k_norm.weight", &[16]),
        ("model.layers.0.mlp.gate_proj.weight", &[8, 20]),
        ("model.layers.0.mlp.up_proj.weight", &[8, 20]),
        ("model.layers.0.mlp.down_proj.weight", &[20, 8]),
        ("model.layers.0.input_layernorm.weight", &[20]),
        ("model.layers.0.post_attention_layernorm.weight", &[20]),
        ("model.norm.weight", &[20]),
    ])
}

/// A fine-tune: the same header and size, other weights.
pub fn retrained(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let index = bytes.len() - 4;
    bytes[index] ^= 1;
    bytes
}

/// A file that a format's own package wrote.
pub fn format_sample(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../anima/tests/data").join(name)).unwrap()
}
