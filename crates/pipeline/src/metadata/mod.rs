//! What a PNG says of how it was made: our record, A1111's `parameters` or ComfyUI's graph.

mod graph;
mod loras;
mod parameters;
mod replay;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

pub(crate) use self::replay::{Replay, Replays};
use crate::codec::{PARAMETERS, Texts};
use crate::loras::MAX_LORAS;
use crate::record::LoraRecord;
use crate::settings::values::{self, quote};
use crate::settings::{Spec, Stated};
use crate::{Blame, FileRecord, Record, Settings, Strength};

/// A PNG's settings in this program's terms, whichever program wrote them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Metadata {
    pub dialect: Dialect,
    pub program: Option<String>,
    /// Of the PNG itself.
    pub width: u32,
    pub height: u32,
    /// Long option names and their values. Each is valid, and none names a file.
    pub settings: BTreeMap<String, String>,
    pub model: Option<String>,
    /// By the option that names the file: `dit`, `text-encoder`, `vae`, `image` and `mask`.
    pub files: BTreeMap<String, FileClue>,
    pub loras: Vec<LoraClue>,
    /// As in [`Record::tagged_loras`].
    #[serde(skip)]
    pub tagged_loras: Option<usize>,
    pub device: Option<String>,
    /// What the PNG says and this program cannot do.
    pub unsupported: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Animaflow,
    A1111,
    ComfyUi,
}

/// What is known of a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FileClue {
    /// Without folders, and perhaps without its ending. It is empty if the PNG does not say.
    pub name: String,
    /// The SHA-256, or its first digits.
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoraClue {
    #[serde(flatten)]
    pub file: FileClue,
    #[serde(flatten)]
    pub strength: Strength,
    /// The SHA-256 of the bytes after the header, or its first digits.
    pub tensors_sha256: Option<String>,
}

impl Metadata {
    /// Of the texts that say how a picture was made. The last is the layout that ComfyUI's editor opens.
    pub const KEYWORDS: [&str; 4] = [Record::KEYWORD, PARAMETERS, graph::KEYWORD, "workflow"];

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(path.metadata().context("cannot read it")?.is_file(), "it is not a file; name a picture");
            Self::from_file(BufReader::new(File::open(path).context("cannot read it")?))
        };
        read().with_context(|| path.display().to_string()).blame_input()
    }

    pub fn from_file(file: impl BufRead + Seek) -> Result<Self> {
        let texts = Texts::read(file, &Self::KEYWORDS[..3])?;
        let mut metadata = Self { width: texts.size.0, height: texts.size.1, ..Self::default() };
        if let Some(text) = texts.get(Record::KEYWORD) {
            metadata.adopt(Record::parse(text)?);
        } else if let Some(parsed) = texts.get(PARAMETERS).and_then(parameters::Parsed::new) {
            parsed.read_into(&mut metadata);
        } else if let Some(text) = texts.get(graph::KEYWORD) {
            graph::read_into(text, &mut metadata)?;
        } else {
            bail!("it holds no settings of animaflow, A1111 or ComfyUI; editors and websites often remove them");
        }
        ensure!(metadata.loras.len() <= MAX_LORAS, "it lists over {MAX_LORAS} LoRAs");
        Ok(metadata)
    }

    /// The program that made the picture, for a reader.
    pub fn made_by(&self) -> String {
        match (self.dialect, &self.program) {
            (Dialect::A1111, Some(version)) => format!("{version} (A1111's parameters)"),
            (Dialect::A1111, None) => "A1111".to_owned(),
            (Dialect::ComfyUi, _) => "ComfyUI".to_owned(),
            (Dialect::Animaflow, program) => program.clone().unwrap_or_default(),
        }
    }

    fn adopt(&mut self, record: Record) {
        record.settings.iter().for_each(|(name, value)| self.set(name, value));
        let clue = |file: &FileRecord| FileClue::new(&file.name, Some(&file.sha256));
        self.files = record.files.iter().map(|(role, file)| (role.clone(), clue(file))).collect();
        let lora = |lora: &LoraRecord| LoraClue {
            file: clue(&lora.file),
            strength: lora.strength,
            tensors_sha256: digits(&lora.tensors_sha256),
        };
        (self.loras, self.tagged_loras) = (record.loras.iter().map(lora).collect(), record.tagged_loras);
        (self.program, self.model, self.device) = (Some(record.program), Some(record.model), Some(record.device));
    }

    /// Keeps a setting that describes the picture and is valid. A PNG comes from anyone, so it names no file to read and
    /// no amount of work.
    fn set(&mut self, key: &str, value: &str) {
        let describes = |spec: &&Spec| !spec.is_path() && spec.stated != Stated::Nowhere;
        let Some(spec) = Spec::find(key).filter(describes) else { return self.refuse(key, value) };
        match Settings::default().set(spec.name, value) {
            Ok(()) => drop(self.settings.insert(spec.name.to_owned(), value.to_owned())),
            Err(error) => self.unsupported.push(error.to_string()),
        }
    }

    fn refuse(&mut self, key: &str, value: &str) {
        self.unsupported.push(format!("{} {}", quote(key).trim_matches('"'), quote(value)));
    }

    /// Other programs draw the noise of each step in ways of their own.
    fn doubt_step_noise(&mut self) {
        let sampler = self.settings.get("sampler").and_then(|name| values::sampler(name).ok());
        if let Some(sampler) = sampler.filter(|sampler| sampler.is_stochastic()) {
            self.unsupported.push(format!(
                "the noise that {sampler} adds at each step, which the seed does not fix across programs"
            ));
        }
    }
}

impl FileClue {
    fn new(path: &str, hash: Option<&str>) -> Self {
        Self { name: path.rsplit(['/', '\\']).next().unwrap_or_default().to_owned(), sha256: hash.and_then(digits) }
    }
}

/// A SHA-256 or its start. A1111's old hashes of 8 digits are of another kind.
fn digits(hash: &str) -> Option<String> {
    let is_hash = (10..=64).contains(&hash.len()) && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_hash.then(|| hash.to_ascii_lowercase())
}

/// Our record and A1111's `parameters`, under their keywords.
pub(crate) fn texts(record: &Record) -> Result<Vec<(&'static str, String)>> {
    Ok(vec![(PARAMETERS, parameters::write(record)), (Record::KEYWORD, serde_json::to_string(record)?)])
}
