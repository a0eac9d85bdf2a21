//! What a PNG says of how it was made: our record, A1111's `parameters` or ComfyUI's graph.

mod comfy;
mod helpers;
mod loras;
mod parameters;
mod replay;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

pub(crate) use self::replay::{Replay, Replays};
use crate::codec::{Format, PARAMETERS, Texts};
use crate::controls::MAX_CONTROLS;
use crate::loras::MAX_LORAS;
use crate::record::LoraRecord;
use crate::settings::values::{self, quote};
use crate::settings::{Spec, Stated};
use crate::{Blame, ControlRecord, FileRecord, Record, Settings, Strength};

/// A PNG's settings in this program's terms, whichever program wrote them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Metadata {
    pub dialect: Dialect,
    pub program: Option<String>,
    /// Of the picture itself, or 0 for a workflow.
    pub width: u32,
    pub height: u32,
    /// Long option names and their values. Each is valid, and none names a file.
    pub settings: BTreeMap<String, String>,
    pub model: Option<String>,
    /// By the option that names the file: `dit`, `text-encoder`, `vae`, `upscaler`, `image` and `mask`.
    pub files: BTreeMap<String, FileClue>,
    pub loras: Vec<LoraClue>,
    /// As in [`Record::tagged_loras`].
    #[serde(skip)]
    pub tagged_loras: Option<usize>,
    pub controls: Vec<ControlClue>,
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

pub type ControlClue = ControlRecord<FileClue>;

impl Metadata {
    /// Of the texts that say how a picture was made. The last is the layout that ComfyUI's editor opens.
    pub const KEYWORDS: [&str; 4] = [Record::KEYWORD, PARAMETERS, comfy::KEYWORD, "workflow"];

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(path.metadata().context("cannot read it")?.is_file(), "it is not a file; name a picture");
            Self::from_file(BufReader::new(File::open(path).context("cannot read it")?))
        };
        read().with_context(|| path.display().to_string()).blame_input()
    }

    /// A picture, or a ComfyUI workflow in API format.
    pub fn from_file(mut file: impl BufRead + Seek) -> Result<Self> {
        let start = file.fill_buf().context("cannot read it")?;
        let is_workflow =
            Format::of_bytes(start).is_none() && encoding_rs::UTF_8.decode(start).0.trim_start().starts_with('{');
        let metadata = if is_workflow { Self::of_workflow(file) } else { Self::of_picture(file) }?;
        ensure!(metadata.loras.len() <= MAX_LORAS, "it lists over {MAX_LORAS} LoRAs");
        ensure!(metadata.controls.len() <= MAX_CONTROLS, "it lists over {MAX_CONTROLS} controls");
        Ok(metadata)
    }

    fn of_workflow(file: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        file.take(Texts::MOST_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read it")?;
        ensure!(bytes.len() <= Texts::MOST_BYTES, "it is over the limit of {} MiB", Texts::MOST_BYTES >> 20);
        comfy::read(&encoding_rs::UTF_8.decode(&bytes).0, &Self::default())
    }

    fn of_picture(file: impl BufRead + Seek) -> Result<Self> {
        let texts = Texts::read(file, &Self::KEYWORDS[..3])?;
        let mut metadata = Self { width: texts.size.0, height: texts.size.1, ..Self::default() };
        if let Some(text) = texts.get(Record::KEYWORD) {
            metadata.adopt(Record::parse(text)?);
            return Ok(metadata);
        }
        let has_parameters = texts
            .get(PARAMETERS)
            .and_then(parameters::Parsed::new)
            .map(|parsed| parsed.read_into(&mut metadata))
            .is_some();
        // The graph is what ran, and `parameters` only one node's summary of it. That fills the graph's gaps.
        match texts.get(comfy::KEYWORD).map(|text| comfy::read(text, &metadata)) {
            Some(graph) if graph.is_ok() || !has_parameters => graph,
            _ if has_parameters => Ok(metadata),
            _ => bail!("it holds no settings of animaflow, A1111 or ComfyUI; editors and websites often remove them"),
        }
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
        let control = |ControlRecord { file, strength, image, mask, start, end }: ControlRecord| ControlClue {
            file: clue(&file),
            image: clue(&image),
            mask: mask.as_ref().map(clue),
            strength,
            start,
            end,
        };
        self.controls = record.controls.into_iter().map(control).collect();
        (self.program, self.model, self.device) = (Some(record.program), Some(record.model), Some(record.device));
    }

    /// Keeps a setting that describes the picture and is valid. A PNG comes from anyone, so it names no file to read and
    /// no amount of work.
    fn set(&mut self, key: &str, value: &str) {
        let describes = |spec: &&Spec| !spec.is_path() && !spec.repeatable && spec.stated != Stated::Nowhere;
        let Some(spec) = Spec::find(key).filter(describes) else { return self.refuse(key, value) };
        match Settings::default().set(spec.name, value) {
            Ok(()) => drop(self.settings.insert(spec.name.to_owned(), value.to_owned())),
            Err(error) => self.unsupported.push(error.to_string()),
        }
    }

    fn refuse(&mut self, key: &str, value: &str) {
        self.unsupported.push(format!("{} {}", quote(key).trim_matches('"'), quote(value)));
    }

    /// ComfyUI draws the noise of a step on its card, except for the samplers that take it from a Brownian tree.
    fn take_step_noise_from_a_card(&mut self) {
        match self.settings.get("sampler").map(String::as_str) {
            Some("er_sde" | "euler_ancestral") => self.set("step-noise", "cuda"),
            _ => self.doubt_step_noise(),
        }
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
