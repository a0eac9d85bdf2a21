mod faults;
mod folders;
mod gallery;
mod interruption;
mod names;
mod pictures;
mod stream;

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use crate::support::{Sandbox, objects};

const FLAGS: [&str; 6] = ["--model", "demo", "--size", "16x16", "--steps", "1"];

/// The batch of `p.txt` into `out`.
fn args<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&["batch", "p.txt", "-o", "out", "--json"], &FLAGS[..], more].concat()
}

fn path(answer: &Value) -> &str {
    answer["path"].as_str().unwrap()
}

impl Sandbox {
    /// Runs the batch of this text, and gives the answers in the order of their lines.
    fn batch(&self, text: &str, more: &[&str]) -> Vec<Value> {
        fs::write(self.path("p.txt"), text).unwrap();
        let mut answers = objects(&self.run(&args(more)).0);
        answers.sort_by_key(|answer| answer["line"].as_u64());
        answers
    }

    /// The lines whose pictures this run had to make.
    fn remade(&self, text: &str, more: &[&str]) -> Vec<u64> {
        let made = self.batch(text, more).into_iter().filter(|answer| answer["skipped"] == false);
        made.map(|answer| answer["line"].as_u64().unwrap()).collect()
    }

    /// The files at the top of `out`, by name, but for its gallery.
    fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let read = |name: String| fs::read(self.path("out").join(&name)).ok().map(|bytes| (name, bytes));
        self.list("out")
            .into_iter()
            .filter(|name| !["gallery.html", "index.csv"].contains(&name.as_str()))
            .filter_map(read)
            .collect()
    }

    /// An empty sandbox whose `out` has the same drawn seed.
    fn with_same_seed(&self) -> Self {
        let other = Self::new();
        fs::create_dir_all(other.path("out/.animaflow")).unwrap();
        fs::copy(self.path("out/.animaflow/run.json"), other.path("out/.animaflow/run.json")).unwrap();
        other
    }

    fn write_picture(&self, name: &str, grey: u8) {
        image::RgbImage::from_pixel(16, 16, [grey; 3].into()).save(self.path(name)).unwrap();
    }
}
