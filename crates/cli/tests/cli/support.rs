use std::path::PathBuf;
use std::process::{Command, Output};

use image::RgbImage;
use tempfile::TempDir;

/// Flags that make a picture cost almost nothing.
pub const TINY: [&str; 6] = ["--model", "demo", "--size", "32x32", "--steps", "2"];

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

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}
