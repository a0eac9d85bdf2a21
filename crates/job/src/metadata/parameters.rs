//! Reading A1111's `parameters` text: the prompt, a negative prompt, and one line of `Name: value` pairs.

use std::collections::BTreeMap;

use animaflow_anima::prompt;
use animaflow_files::quote;
use animaflow_models::RecordedFile;
use serde_json::Value;

use super::{Dialect, Metadata};
use crate::job::MAX_LORAS;
use crate::options::lora_syntax::take_tags;
use crate::options::{Setting, values};
use crate::record::RecordedLora;

pub const NEGATIVE: &str = "Negative prompt:";

/// These change nothing in a picture by Anima, whatever their value.
const HARMLESS: [&str; 17] = [
    "User",
    "Civitai metadata",
    "Created Date",
    "Clip skip",
    "Guidance",
    "Distilled CFG Scale",
    "Hires Distilled CFG Scale",
    "Template",
    "Negative Template",
    "Raw prompt",
    "Raw negative prompt",
    "Wildcard prompt",
    "Wildcard negative prompt",
    "Script",
    "Batch size",
    "Batch pos",
    "Sampler RNG",
];
/// Nor do these, with this value.
const NEUTRAL: [(&str, &str); 7] = [
    ("Eta", "0"),
    ("ENSD", "0"),
    ("Emphasis", "Original"),
    ("Diffusion in Low Bits", "Automatic"),
    ("Hires upscaler", "Lanczos"),
    ("Hires Module 1", "Use same choices"),
    ("SLG scale", "0"),
];

/// Our names and the WebUIs'. Any other is written as it is.
pub const SAMPLERS: [(&str, &str); 9] = [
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
pub const SCHEDULERS: [(&str, &str); 9] = [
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

fn ours(names: &[(&str, &str)], theirs: &str) -> String {
    names.iter().find(|(_, name)| name.eq_ignore_ascii_case(theirs)).map_or(theirs, |(ours, _)| ours).to_owned()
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
        let is_comfyui = metadata.program.as_ref().is_some_and(|program| program.contains("ComfyUI"));
        metadata.set(Setting::Negative, &self.negative);
        self.read_prompt_and_loras(metadata);
        metadata.tagged_loras = [metadata.loras.len(); 2];
        self.read_files(metadata);
        self.read_sampling(metadata);
        self.read_passes(metadata, is_ours);
        match self.pairs.remove("RNG").map(|generator| generator.to_lowercase()).as_deref() {
            Some("cpu") => {}
            None if is_comfyui => {}
            Some(other @ "std_default") => metadata.refuse("RNG", other),
            _ => metadata.unsupported.push("noise drawn on a GPU, which gives this seed another picture".to_owned()),
        }
        for (key, value) in &self.pairs {
            // stable-diffusion.cpp writes 3.5 as 3.500000.
            let is_number = value.contains('.') && value.parse::<f64>().is_ok();
            let value = if is_number { value.trim_end_matches('0').trim_end_matches('.') } else { value };
            if !HARMLESS.contains(key) && !NEUTRAL.contains(&(key, value)) && !value.is_empty() {
                metadata.set_named(key, value);
            }
        }
        if is_comfyui {
            metadata.take_step_noise_from_a_card();
        } else if !is_ours {
            metadata.doubt_step_noise();
            let found =
                [&self.prompt, &self.negative].into_iter().filter_map(|text| prompt::syntax_of_the_webuis(text));
            metadata
                .unsupported
                .extend(found.map(|syntax| format!("the prompt syntax {}, which is plain text here", quote(syntax))));
        }
    }

    fn json(&mut self, key: &str) -> Value {
        self.pairs.remove(key).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    fn read_prompt_and_loras(&mut self, metadata: &mut Metadata) {
        let (listed, all_hashes) = (self.pairs.remove("Lora hashes").unwrap_or_default(), self.json("Hashes"));
        let among_all = all_hashes.as_object().into_iter().flatten().filter_map(|(key, hash)| {
            key.split_once(':')
                .filter(|(kind, _)| kind.eq_ignore_ascii_case("lora"))
                .map(|(_, name)| name)
                .zip(hash.as_str())
        });
        let hashes = among_all.chain(listed.split(',').filter_map(|item| item.rsplit_once(':')));
        let mut hashes: BTreeMap<_, _> =
            hashes.map(|(name, hash)| (RecordedFile::new(name.trim(), None).name, hash.trim())).collect();
        // A tag that cannot be read stays in the prompt, where planning refuses it.
        let (prompt, tags) = take_tags(&self.prompt).unwrap_or_else(|_| (self.prompt.clone(), Vec::new()));
        metadata.loras.extend(tags.into_iter().map(|tag| {
            let file = RecordedFile::new(&tag.name, None);
            let hash = hashes.get(&file.name).copied();
            RecordedLora { file: file.with_tensors_hash(hash), strength: tag.strength }
        }));
        metadata.set(Setting::Prompt, &prompt);

        // Some savers leave the tags out. Strengths then stand among Civitai's resources, under other names.
        hashes.retain(|name, _| !metadata.loras.iter().take(MAX_LORAS + 1).any(|lora| lora.file.name == *name));
        let resources = self.json("Civitai resources");
        let is_lora = |resource: &&Value| {
            ["type", "air"]
                .iter()
                .any(|key| ["lora", "lycoris"].iter().any(|kind| resource[key].to_string().contains(kind)))
        };
        let resources: Vec<_> = resources.as_array().into_iter().flatten().filter(is_lora).collect();
        let only_strength =
            Some(&resources).filter(|all| all.len() == 1 && hashes.len() == 1 && metadata.loras.is_empty());
        let only_strength = only_strength.and_then(|all| all[0]["weight"].as_f64());
        if resources.len() > metadata.loras.len() + hashes.len() {
            let name = |resource: &&Value| {
                ["modelName", "air", "modelVersionId"].iter().find_map(|key| resource.get(key)).map(Value::to_string)
            };
            let names: Vec<_> = resources.iter().filter_map(name).collect();
            metadata.refuse("the LoRAs that only Civitai's list names:", &names.join(", ").replace('"', ""));
        }
        for (name, hash) in hashes {
            match only_strength {
                Some(strength) => metadata.loras.push(RecordedLora {
                    file: RecordedFile::new(&name, None).with_tensors_hash(Some(hash)),
                    strength: strength.into(),
                }),
                None => metadata.unsupported.push(format!("the LoRA {}, whose strength is not given", quote(&name))),
            }
        }
    }

    fn read_files(&mut self, metadata: &mut Metadata) {
        // Forge lists the VAE and the text encoder in any order.
        for module in
            (1..).map_while(|number| self.pairs.remove(format!("Module {number}").as_str())).collect::<Vec<_>>()
        {
            self.pairs.insert(if module.to_lowercase().contains("vae") { "VAE" } else { "TE" }, module);
        }
        for (role, names, hash) in [
            (Setting::Dit, &["Model", "Unet"][..], "Model hash"),
            (Setting::TextEncoder, &["TE"], ""),
            (Setting::Vae, &["VAE"], "VAE hash"),
        ] {
            let name = names.iter().filter_map(|name| self.pairs.remove(name)).filter(|name| !name.is_empty()).last();
            let file = RecordedFile::new(&name.unwrap_or_default(), self.pairs.remove(hash).as_deref());
            if file != RecordedFile::default() {
                metadata.set_file(role, file);
            }
        }
        metadata.model = metadata.file(Setting::Dit).map(|dit| dit.name.clone());
    }

    fn read_sampling(&mut self, metadata: &mut Metadata) {
        // Automatic is the sampler's usual one, as is no scheduler here.
        let scheduler =
            self.pairs.remove("Schedule type").or(self.pairs.remove("Scheduler")).filter(|name| name != "Automatic");
        if let Some(sampler) = self.pairs.remove("Sampler").map(|name| ours(&SAMPLERS, &name)) {
            let joined = sampler
                .match_indices([' ', '_'])
                .take(8)
                .map(|(at, _)| (ours(&SAMPLERS, &sampler[..at]), ours(&SCHEDULERS, &sampler[at + 1..])));
            match joined
                .filter(|_| values::sampler(&sampler).is_err())
                .find(|(_, ending)| values::scheduler(ending).is_ok())
            {
                Some((sampler, scheduler)) => {
                    metadata.set(Setting::Sampler, &sampler);
                    metadata.set(Setting::Scheduler, &scheduler);
                }
                None => metadata.set(Setting::Sampler, &sampler),
            }
        }
        if let Some(scheduler) = scheduler {
            metadata.set(Setting::Scheduler, &ours(&SCHEDULERS, &scheduler));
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
            metadata.set(Setting::Hires, hires);
        } else if let Some(strength) = &strength {
            metadata.set(Setting::Denoise, strength);
        }
        if metadata.options.hires.is_some() {
            strength.iter().for_each(|strength| metadata.set(Setting::HiresDenoise, strength));
            steps.iter().for_each(|steps| metadata.set(Setting::HiresSteps, steps));
            self.pairs.remove("Hires CFG Scale").inspect(|cfg| metadata.set(Setting::HiresCfg, cfg));
            // The others are ways of resizing, and no files.
            let is_model =
                |name: &String| !["Latent", "Lanczos", "Nearest", "None"].iter().any(|way| name.starts_with(way));
            if let Some(name) = self.pairs.remove("Hires upscaler") {
                match is_model(&name) {
                    true => metadata.set_file(Setting::Upscaler, RecordedFile::new(&name, None)),
                    false => drop(self.pairs.insert("Hires upscaler", name)),
                }
            }
        }
        if has_image {
            metadata.set_file(Setting::Image, RecordedFile::default());
            if !is_ours {
                metadata.unsupported.push("A1111's way of running fewer steps at a lower denoise".to_owned());
            }
        }
        if let Some(blur) = self.pairs.remove("Mask blur") {
            metadata.set_file(Setting::Mask, RecordedFile::default());
            if is_ours {
                metadata.set(Setting::MaskBlur, &blur);
            } else if blur != "0" {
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
