//! The job as a PNG carries it. It names files by name and hash, never by path.

use std::collections::BTreeMap;

use animaflow_anima::Strength;
use animaflow_files::text;
use animaflow_models::RecordedFile;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::job::{Job, Value};
use crate::options::Setting;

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
    pub files: BTreeMap<String, RecordedFile>,
    /// In the order in which they were merged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loras: Vec<RecordedLora>,
    /// How many of the last LoRAs were tags in the prompt. The first release did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tagged_loras: Option<usize>,
    /// In the order in which they were chained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub controls: Vec<RecordedControl>,
    /// `cpu` or `cuda`.
    pub device: String,
    /// NVIDIA's libraries that ran, such as `cuDNN 9.17.0`. They change a picture's last bits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedLora {
    #[serde(flatten)]
    pub file: RecordedFile,
    #[serde(flatten)]
    pub strength: Strength,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedControl {
    #[serde(flatten)]
    pub file: RecordedFile,
    pub strength: f64,
    pub image: RecordedFile,
    pub mask: Option<RecordedFile>,
    pub start: f64,
    pub end: f64,
}

impl Record {
    pub const KEYWORD: &str = "animaflow";
    pub const FORMAT: u32 = 2;

    /// `model_files` are by their roles, and `additions` in the order of [`Job::additions`].
    pub fn new(job: &Job, model_files: Vec<(&str, RecordedFile)>, additions: Vec<RecordedFile>, device: &str) -> Self {
        let mut additions = additions.into_iter();
        let loras =
            job.loras.iter().zip(&mut additions).map(|(lora, file)| RecordedLora { file, strength: lora.strength });
        let loras: Vec<_> = loras.collect();
        let controls = job.controls.iter().zip(&mut additions).map(|(control, file)| RecordedControl {
            file,
            strength: control.strength,
            image: control.image.file.clone(),
            mask: control.mask.as_ref().map(|mask| mask.file.clone()),
            start: *control.range.start(),
            end: *control.range.end(),
        });
        let controls: Vec<_> = controls.collect();
        let pictures = job.facts().into_iter().filter_map(|fact| match fact.value {
            Value::Picture(picture) if !fact.setting.repeatable => Some((fact.setting.name, picture.file.clone())),
            _ => None,
        });
        let files = model_files.into_iter().chain(additions.map(|file| (Setting::Upscaler.name, file))).chain(pictures);
        let fits_format_1 = controls.is_empty() && loras.iter().all(|lora| lora.strength.text() == lora.strength.model);
        Self {
            format: if fits_format_1 { 1 } else { Self::FORMAT },
            program: concat!("animaflow ", env!("CARGO_PKG_VERSION")).to_owned(),
            settings: job.portable_settings().into_iter().map(|(setting, text)| (setting.name.into(), text)).collect(),
            model: job.model.name().to_owned(),
            files: files.map(|(role, file)| (role.to_owned(), file)).collect(),
            tagged_loras: (!loras.is_empty()).then_some(job.tagged_loras),
            loras,
            controls,
            device: device.to_owned(),
            libraries: Vec::new(),
        }
    }

    pub fn parse(json: &str) -> Result<Self> {
        text::check_json_format(json.as_bytes(), Self::FORMAT).context("its record")?;
        serde_json::from_str(json).ok().context("its animaflow record is damaged")
    }
}
