use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{Command, Output};

use candle_core::{Device, Tensor, safetensors};
use image::RgbImage;
use serde_json::Value;
use tempfile::TempDir;

/// Flags that make a picture cost almost nothing.
pub const TINY: [&str; 6] = ["--model", "demo", "--size", "32x32", "--steps", "2"];

const DEMO_WIDTH: usize = 128;

/// A command line, split as a shell would.
pub fn words(line: &str) -> Vec<&'static str> {
    shlex::split(line).unwrap().into_iter().map(|word| &*word.leak()).collect()
}

/// Paths as this system prints them.
pub fn native(paths: &str) -> String {
    paths.replace('/', std::path::MAIN_SEPARATOR_STR)
}

pub fn objects(stdout: &str) -> Vec<Value> {
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// An empty working folder, with caches of its own and no network.
pub struct Sandbox {
    folder: TempDir,
    caches: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), caches: TempDir::new().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_animaflow"));
        command.args(args).current_dir(&self.folder).env("HF_HUB_OFFLINE", "1").env_remove("HF_HUB_CACHE");
        for variable in ["HF_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"] {
            command.env(variable, self.caches.path());
        }
        command
    }

    /// Runs a command that must succeed, and gives its standard output and standard error.
    pub fn run(&self, args: &[&str]) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(args).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        assert!(status.success(), "{args:?}: {stderr}");
        (stdout, stderr)
    }

    /// Runs a command that must fail with `code` and print no result, and gives its line of error.
    pub fn refuse(&self, args: &[&str], code: i32) -> String {
        let Output { status, stdout, stderr } = self.command(args).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), stdout.len()), (Some(code), 0), "{args:?}: {stderr}");
        let line = stderr.lines().last().unwrap();
        assert!(line.starts_with("error: "), "{stderr}");
        line.to_owned()
    }

    /// The demo model's files, as a models folder.
    pub fn install_demo(&self, folder: &str) {
        let demo = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../models/demo");
        std::fs::create_dir_all(self.path(folder)).unwrap();
        for name in ["dit.safetensors", "text_encoder.safetensors", "vae.safetensors", "qwen.json", "t5.json"] {
            let place = self.path(folder).join(if name.ends_with("json") { "tokenizers" } else { "" });
            std::fs::create_dir_all(&place).unwrap();
            std::fs::copy(demo.join(name), place.join(name)).unwrap();
        }
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn configure(&self, text: &str) {
        std::fs::create_dir_all(self.caches.path().join("animaflow")).unwrap();
        std::fs::write(self.caches.path().join("animaflow/config.toml"), text).unwrap();
    }

    pub fn pixels(&self, name: &str) -> RgbImage {
        image::open(self.path(name)).unwrap().to_rgb8()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn table(&self, name: &str) -> Vec<HashMap<String, String>> {
        csv::Reader::from_path(self.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
    }

    /// Runs a command that must succeed, with this on its standard input.
    pub fn feed(&self, args: &[&str], input: &str) -> (String, String) {
        self.write(".input", input);
        let output = self.command(args).stdin(std::fs::File::open(self.path(".input")).unwrap()).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        assert!(output.status.success(), "{args:?}: {stderr}");
        (stdout, stderr)
    }

    /// A LoRA for one layer of the demo model.
    pub fn write_lora(&self, name: &str, value: f32) {
        let down = Tensor::from_iter((0..DEMO_WIDTH).map(|at| (at as f32).sin()), &Device::Cpu).unwrap().unsqueeze(0);
        let up = Tensor::full(value, (DEMO_WIDTH, 1), &Device::Cpu);
        let key = |half| format!("diffusion_model.blocks.0.self_attn.v_proj.lora_{half}.weight");
        self.write(name, "");
        safetensors::save(&[(key("A"), down.unwrap()), (key("B"), up.unwrap())].into(), self.path(name)).unwrap();
    }

    /// An LLLite file for the demo model, with a module at its first MLP.
    pub fn write_control(&self, name: &str, channels: usize) {
        let (stem, module) = ("lllite_conditioning1", "lllite_dit_blocks_0_mlp_layer1");
        let mut layers = vec![
            ("conv1", vec![12, channels, 4, 4]),
            ("conv2", vec![12, 12, 3, 3]),
            ("conv3", vec![12, 12, 4, 4]),
            ("proj", vec![4, 12, 1, 1]),
        ];
        layers.extend([("norm1", vec![12]), ("norm2", vec![12]), ("norm3", vec![12]), ("out_norm", vec![4])]);
        let own = [
            ("down", vec![2, DEMO_WIDTH]),
            ("mid", vec![2, 6]),
            ("up", vec![DEMO_WIDTH, 2]),
            ("cond_to_film", vec![4, 4]),
        ];
        let values = |shape: &[usize]| {
            let wave = (0..shape.iter().product()).map(|at: usize| ((at * at + shape.len()) as f32).sin());
            Tensor::from_iter(wave, &Device::Cpu).unwrap().reshape(shape).unwrap()
        };
        let mut tensors = HashMap::from([(format!("{module}.depth_embed"), values(&[4]))]);
        for (prefix, (layer, shape)) in
            layers.into_iter().map(|layer| (stem, layer)).chain(own.map(|layer| (module, layer)))
        {
            tensors.extend([
                (format!("{prefix}.{layer}.weight"), values(&shape)),
                (format!("{prefix}.{layer}.bias"), values(&shape[..1])),
            ]);
        }
        self.write(name, "");
        safetensors::save(&tensors, self.path(name)).unwrap();
    }

    /// A network of random weights that enlarges 3 times.
    pub fn write_upscaler(&self, name: &str) {
        self.write(name, include_bytes!("../../../anima/tests/data/upscalers/compact.zip.pth"));
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}
