//! A1111's `parameters` text: the prompt, a negative prompt, and one line of `Name: value` pairs.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde_json::Value;

use super::{Dialect, FileClue, LoraClue, Metadata, digits};
use crate::Record;
use crate::loras::syntax::take_tags;

const NEGATIVE: &str = "Negative prompt:";

/// Our names and the WebUIs'. Any other is written as it is.
const SAMPLERS: [(&str, &str); 9] = [
    ("euler", "Euler"),
    ("euler_ancestral", "Euler a"),
    ("heun", "Heun"),
    ("er_sde", "ER SDE"),
    ("res_multistep", "Res Multistep"),
    ("uni_pc", "UniPC"),
    ("dpmpp_2m", "DPM++ 2M"),
    ("dpmpp_2m_sde", "DPM++ 2M SDE"),
    ("dpmpp_3m_sde", "DPM++ 3M SDE"),
];
const SCHEDULERS: [(&str, &str); 9] = [
    ("simple", "Simple"),
    ("normal", "Normal"),
    ("sgm_uniform", "SGM Uniform"),
    ("beta", "Beta"),
    ("karras", "Karras"),
    ("exponential", "Exponential"),
    ("ddim_uniform", "DDIM"),
    ("linear_quadratic", "Linear Quadratic"),
    ("kl_optimal", "KL Optimal"),
];

fn theirs(names: &[(&str, &str)], ours: &str) -> String {
    names.iter().find(|(name, _)| *name == ours).map_or(ours, |(_, theirs)| theirs).to_owned()
}

fn ours(names: &[(&str, &str)], theirs: &str) -> String {
    names.iter().find(|(_, name)| name.eq_ignore_ascii_case(theirs)).map_or(theirs, |(ours, _)| ours).to_owned()
}

pub fn write(record: &Record) -> String {
    let mut settings = record.settings.clone();
    let mut text = settings.remove("prompt").unwrap_or_default();
    let loras = record.loras.iter().map(|lora| (stem(&lora.file.name), lora));
    text.extend(loras.clone().map(|(name, lora)| format!(" <lora:{name}:{}>", lora.strength)));
    if let Some(negative) = settings.remove("negative").filter(|negative| !negative.is_empty()) {
        text += &format!("\n{NEGATIVE} {negative}");
    }

    // Readers split at every colon, so a sampler's parameters become pairs of their own.
    let sampler = settings.remove("sampler").unwrap_or_default();
    let mut parts = sampler.split(':');
    let sampler = parts.next().map(|name| theirs(&SAMPLERS, name));
    settings
        .extend(parts.filter_map(|part| part.split_once('=')).map(|(key, value)| (key.to_owned(), value.to_owned())));
    let explicit_steps = settings.get("sigmas").map(|sigmas| sigmas.matches(',').count().to_string());
    let hires = settings.remove("hires");
    let hash = |role: &str| record.files.get(role).map(|file| file.sha256.chars().take(10).collect());
    let lora_hashes: Vec<_> = loras.map(|(name, lora)| format!("{name}: {:.12}", lora.tensors_sha256)).collect();
    let known = [
        ("Steps", settings.remove("steps").or(explicit_steps)),
        ("Sampler", sampler),
        ("Schedule type", settings.remove("scheduler").map(|name| theirs(&SCHEDULERS, &name))),
        ("CFG scale", settings.remove("cfg")),
        ("Shift", settings.remove("shift")),
        ("Seed", settings.remove("seed")),
        ("Size", settings.remove("size")),
        ("Model hash", hash("dit")),
        ("Model", Some(record.model.clone())),
        ("Denoising strength", settings.remove("hires-denoise").or_else(|| settings.remove("denoise"))),
        ("Hires upscale", hires.clone().filter(|hires| !hires.contains('x'))),
        ("Hires resize", hires.clone().filter(|hires| hires.contains('x'))),
        ("Hires steps", settings.remove("hires-steps")),
        ("Hires upscaler", hires.map(|_| "Lanczos".to_owned())),
        ("Mask blur", record.files.get("mask").map(|_| "0".to_owned())),
        ("Lora hashes", (!lora_hashes.is_empty()).then(|| lora_hashes.join(", "))),
        ("RNG", Some("CPU".to_owned())),
    ];
    let known = known.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    let others =
        settings.into_iter().map(|(key, value)| (key[..1].to_uppercase() + &key[1..].replace('-', " "), value));
    let pairs = known.chain(others).chain([("Version".to_owned(), record.program.clone())]);
    let line: Vec<_> = pairs.map(|(key, value)| format!("{key}: {}", quoted(value))).collect();
    // PNG text cannot hold a NUL.
    format!("{text}\n{}", line.join(", ")).replace('\0', " ")
}

/// A LoRA's name as it can stand in a tag and in the list of hashes.
fn stem(file_name: &str) -> String {
    Path::new(file_name).file_stem().unwrap_or_default().to_string_lossy().replace([':', ',', '<', '>', '\n'], "_")
}

fn quoted(value: String) -> String {
    if value.contains([',', ':', '\n', '"']) { Value::String(value).to_string() } else { value }
}

pub struct Parsed<'a> {
    prompt: String,
    negative: String,
    pairs: BTreeMap<&'a str, String>,
}

impl<'a> Parsed<'a> {
    /// `None` if there is no line of settings, as when another program keeps JSON under the same keyword.
    pub fn new(text: &'a str) -> Option<Self> {
        let lines: Vec<_> = text.lines().collect();
        let mut candidates = lines.iter().enumerate().rev().map(|(at, line)| (at, pairs(line)));
        let (at, pairs) = candidates.find(|(_, pairs)| pairs.len() >= 3 && pairs.contains_key("Steps"))?;
        let split = lines[..at].iter().position(|line| line.trim_start().starts_with(NEGATIVE)).unwrap_or(at);
        let negative = lines[split..at].join("\n").trim_start().trim_start_matches(NEGATIVE).trim().to_owned();
        Some(Self { prompt: lines[..split].join("\n").trim().to_owned(), negative, pairs })
    }

    pub fn read_into(mut self, metadata: &mut Metadata) {
        metadata.dialect = Dialect::A1111;
        metadata.program = self.pairs.remove("Version");
        let is_ours = metadata.program.as_ref().is_some_and(|program| program.starts_with("animaflow"));
        metadata.set("negative", &self.negative);
        self.read_prompt_and_loras(metadata);
        self.read_files(metadata);
        self.read_sampling(metadata);
        self.read_passes(metadata, is_ours);
        if self.pairs.remove("RNG").is_none_or(|generator| generator != "CPU") {
            metadata.unsupported.push("noise drawn on a GPU, which gives this seed another picture".to_owned());
        }
        for (key, value) in &self.pairs {
            if !["Hashes", "User", "Civitai resources", "Civitai metadata", "Created Date"].contains(key) {
                metadata.set(key, value);
            }
        }
        if !is_ours {
            metadata.doubt_step_noise();
        }
    }

    fn read_prompt_and_loras(&mut self, metadata: &mut Metadata) {
        let listed = self.pairs.remove("Lora hashes").unwrap_or_default();
        let hashes: HashMap<_, _> = listed
            .split(',')
            .filter_map(|item| item.split_once(':'))
            .map(|(name, hash)| (name.trim(), hash.trim()))
            .collect();
        // A tag that cannot be read stays in the prompt, where planning refuses it.
        let (prompt, tags) = take_tags(&self.prompt).unwrap_or_else(|_| (self.prompt.clone(), Vec::new()));
        metadata.loras.extend(tags.into_iter().map(|(name, strength)| LoraClue {
            file: FileClue::new(name, None),
            strength,
            tensors_sha256: hashes.get(name).and_then(|hash| digits(hash)),
        }));
        metadata.set("prompt", &prompt);
    }

    fn read_files(&mut self, metadata: &mut Metadata) {
        for (role, name, hash) in [("dit", "Model", "Model hash"), ("vae", "VAE", "VAE hash")] {
            let clue = FileClue::new(&self.pairs.remove(name).unwrap_or_default(), self.pairs.remove(hash).as_deref());
            if clue != FileClue::default() {
                metadata.files.insert(role.to_owned(), clue);
            }
        }
        metadata.model = metadata.files.get("dit").map(|dit| dit.name.clone());
    }

    fn read_sampling(&mut self, metadata: &mut Metadata) {
        let mut scheduler = self.pairs.remove("Schedule type");
        if let Some(mut sampler) = self.pairs.remove("Sampler") {
            // Before version 1.9 the scheduler was part of the sampler's name.
            if let Some((name, ending @ ("Karras" | "Exponential"))) = sampler.clone().rsplit_once(' ') {
                (sampler, scheduler) = (name.to_owned(), Some(ending.to_owned()));
            }
            metadata.set("sampler", &ours(&SAMPLERS, &sampler));
        }
        if let Some(scheduler) = scheduler {
            metadata.set("scheduler", &ours(&SCHEDULERS, &scheduler));
        }
        if self.pairs.contains_key("Sigmas") {
            self.pairs.remove("Steps");
        }
    }

    fn read_passes(&mut self, metadata: &mut Metadata, is_ours: bool) {
        let strength = self.pairs.remove("Denoising strength");
        let hires = self.pairs.remove("Hires resize").or(self.pairs.remove("Hires upscale"));
        let steps = self.pairs.remove("Hires steps").or_else(|| self.pairs.get("Steps").cloned());
        let has_image = if hires.is_some() { self.pairs.contains_key("Denoise") } else { strength.is_some() };
        if let Some(hires) = &hires {
            metadata.set("hires", hires);
        } else if let Some(strength) = &strength {
            metadata.set("denoise", strength);
        }
        if metadata.settings.contains_key("hires") {
            strength.iter().for_each(|strength| metadata.set("hires-denoise", strength));
            steps.iter().for_each(|steps| metadata.set("hires-steps", steps));
            self.pairs.retain(|&key, value| (key, value.as_str()) != ("Hires upscaler", "Lanczos"));
        }
        if has_image {
            metadata.files.insert("image".to_owned(), FileClue::default());
            if !is_ours {
                metadata.unsupported.push("A1111's way of running fewer steps at a lower denoise".to_owned());
            }
        }
        if let Some(blur) = self.pairs.remove("Mask blur") {
            metadata.files.insert("mask".to_owned(), FileClue::default());
            if blur != "0" {
                metadata.refuse("Mask blur", &blur);
            }
        }
    }
}

/// A value runs to the next comma, unless it is JSON: a string, or what extensions store in brackets.
fn pairs(mut line: &str) -> BTreeMap<&str, String> {
    let mut pairs = BTreeMap::new();
    while let Some((before, after)) = line.split_once(':') {
        let after = after.trim_start();
        let mut stream = serde_json::Deserializer::from_str(after).into_iter::<Value>();
        let json = after.starts_with(['"', '[', '{']).then(|| stream.next()).flatten().and_then(Result::ok);
        let end = if json.is_some() { stream.byte_offset() } else { after.find(',').unwrap_or(after.len()) };
        let value = if let Some(Value::String(text)) = json { text } else { after[..end].trim_end().to_owned() };
        pairs.insert(before.rsplit(',').next().unwrap_or_default().trim(), value);
        line = &after[end..];
    }
    pairs
}
