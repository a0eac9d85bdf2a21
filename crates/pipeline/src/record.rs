//! The job as a PNG carries it. It names files by name and hash, never by path.

use std::collections::BTreeMap;
use std::path::Path;

use animaflow_anima::{Source, Strength};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::loras::PendingLora;
use crate::models::FileHash;
use crate::settings::table::DTYPE;
use crate::{ControlChoice, Dtype, Job, Value};

/// The JSON in the PNG's `animaflow` text chunk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The first format whose readers miss nothing of this record. 2 added controls and a LoRA's second strength.
    pub format: u32,
    pub program: String,
    /// Long option names and their values, as the command line takes them.
    pub settings: BTreeMap<String, String>,
    pub model: String,
    /// By the option that names the file: `dit`, `text-encoder`, `vae`, `upscaler`, `image` and `mask`. A model in diffusers'
    /// layout also has an `adapter`.
    pub files: BTreeMap<String, FileRecord>,
    /// In the order in which they were merged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loras: Vec<LoraRecord>,
    /// How many of the last LoRAs were tags in the prompt. The first release did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tagged_loras: Option<usize>,
    /// In the order in which they were chained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub controls: Vec<ControlRecord>,
    /// `cpu` or `cuda`.
    pub device: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    pub name: String,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoraRecord {
    #[serde(flatten)]
    pub file: FileRecord,
    #[serde(flatten)]
    pub strength: Strength,
    /// The SHA-256 of the bytes after the header, of which A1111 writes 12 digits.
    pub tensors_sha256: String,
}

/// A control with its files as `F`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlRecord<F = FileRecord> {
    #[serde(flatten)]
    pub file: F,
    pub strength: f64,
    pub image: F,
    pub mask: Option<F>,
    pub start: f64,
    pub end: f64,
}

impl Record {
    pub const KEYWORD: &str = "animaflow";
    pub const FORMAT: u32 = 2;

    pub fn parse(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        const DAMAGED: &str = "its animaflow record is damaged";
        let Versioned { format } = serde_json::from_str(json).ok().context(DAMAGED)?;
        ensure!(
            format <= Self::FORMAT.into(),
            "its record has format {format}, and this release reads up to format {}; update animaflow",
            Self::FORMAT
        );
        serde_json::from_str(json).ok().context(DAMAGED)
    }
}

/// A file whose hash is being computed beside the other work.
#[derive(Clone)]
pub(crate) struct PendingFile {
    name: String,
    hash: FileHash,
}

impl PendingFile {
    pub fn start(source: &Source) -> Self {
        let name = Path::new(&source.to_string()).file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { name, hash: FileHash::start(source) }
    }

    pub fn wait(&self) -> Result<FileRecord> {
        Ok(FileRecord { name: self.name.clone(), sha256: self.hash.wait()? })
    }
}

/// What a record holds besides the job.
#[derive(Clone)]
pub(crate) struct Provenance {
    pub files: Vec<(&'static str, PendingFile)>,
    pub loras: Vec<PendingLora>,
    pub controls: Vec<PendingFile>,
    pub dtype: Dtype,
    pub on_cpu: bool,
}

impl Provenance {
    /// Waits for the hashes.
    pub fn record(&self, job: &Job) -> Result<Record> {
        let settings = job.portable_settings().into_iter().chain([(DTYPE.name, self.dtype.to_string())]);
        let networks = self.files.iter().map(|(role, file)| Ok(((*role).to_owned(), file.wait()?)));
        let pictures =
            job.facts().into_iter().filter(|fact| !fact.spec.repeatable).filter_map(|fact| match fact.value {
                Value::Picture(picture) => Some(Ok((fact.spec.name.to_owned(), picture.file.clone()))),
                // The engine has started to hash the weights that it opened.
                Value::Model(_) | Value::ModelPart(_) | Value::Lora(_) | Value::Network(..) => None,
                Value::Text(_) | Value::Implied(_) => None,
            });
        let control =
            |(ControlChoice { file: _, strength, image, mask, range }, file): (&ControlChoice, &PendingFile)| {
                let (image, mask) = (image.file.clone(), mask.as_ref().map(|mask| mask.file.clone()));
                Ok(ControlRecord {
                    file: file.wait()?,
                    strength: *strength,
                    image,
                    mask,
                    start: *range.start(),
                    end: *range.end(),
                })
            };
        let fits_the_first =
            job.controls.is_empty() && job.loras.iter().all(|lora| lora.strength.text() == lora.strength.model);
        Ok(Record {
            format: if fits_the_first { 1 } else { Record::FORMAT },
            controls: job.controls.iter().zip(&self.controls).map(control).collect::<Result<_>>()?,
            program: concat!("animaflow ", env!("CARGO_PKG_VERSION")).to_owned(),
            settings: settings.map(|(name, value)| (name.to_owned(), value)).collect(),
            model: job.model.name().to_owned(),
            files: networks.chain(pictures).collect::<Result<_>>()?,
            loras: self.loras.iter().map(PendingLora::wait).collect::<Result<_>>()?,
            tagged_loras: (!self.loras.is_empty()).then_some(job.tagged_loras),
            device: if self.on_cpu { "cpu" } else { "cuda" }.to_owned(),
        })
    }
}
