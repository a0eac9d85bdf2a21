//! What each class of node means. To read another node, add a row.

use serde_json::Value;

use super::graph::At;

#[derive(Clone, Copy)]
pub enum Meaning {
    /// Each output is the input of that name, be it a value or a link.
    Passes(&'static [&'static str]),
    /// The output is the input that this function names.
    Chooses(fn(At) -> Option<String>),
    /// The value of an output, given its number.
    Computes(fn(At, usize) -> Option<Value>),
    /// It names a file in this input.
    Loads(&'static str),
    /// It samples, or holds some of the settings of a node that does.
    Sampling,
    /// The shift, in the input `shift`.
    Shift,
    /// Adds these LoRAs, each with its strength for the model and for the text encoder.
    Loras(fn(At) -> Option<Vec<Lora>>),
    Control,
    /// The text is in `text` or, once wildcards have been filled in, in `populated_text`.
    EncodesText,
    EmptyLatent,
    /// It changes nothing that a setting could say.
    Plain,
}

pub type Lora = (String, f64, f64);

use Meaning::*;

const NODES: &[(&[&str], Meaning)] = &[
    (
        &[
            "PrimitiveInt",
            "PrimitiveFloat",
            "PrimitiveBoolean",
            "PrimitiveString",
            "PrimitiveStringMultiline",
            "INTConstant",
            "FloatConstant",
            "BOOLConstant",
            "easy int",
            "easy float",
            "easy boolean",
            "easy string",
            "ImpactInt",
            "ImpactFloat",
            "ImpactBoolean",
            "JWInteger",
            "JWFloat",
        ],
        Passes(&["value"]),
    ),
    (
        &[
            "Seed (rgthree)",
            "easy seed",
            "SeedNode",
            "Seed",
            "Seed Generator",
            "Seed Generator (Image Saver)",
            "Seed Everywhere",
        ],
        Passes(&["seed"]),
    ),
    (
        &["StringConstant", "StringConstantMultiline", "String Literal", "String Literal (Image Saver)"],
        Passes(&["string"]),
    ),
    (&["Int Literal", "Int Literal (Image Saver)", "Width/Height Literal (Image Saver)"], Passes(&["int"])),
    (&["Cfg Literal", "Cfg Literal (Image Saver)", "Float Literal (Image Saver)"], Passes(&["float"])),
    (&["Text Multiline", "CR Text", "Textbox", "ShowText|pysssss", "ttN text"], Passes(&["text"])),
    (&["CR Prompt Text"], Passes(&["prompt"])),
    (&["easy positive"], Passes(&["positive"])),
    (&["easy negative"], Passes(&["negative"])),
    (&["ETN_Parameter"], Passes(&["default"])),
    (&["PreviewAny"], Passes(&["source"])),
    (&["Sampler Selector (Image Saver)", "Sampler Selector"], Passes(&["sampler_name", "sampler_name"])),
    (&["Scheduler Selector (Image Saver)", "Scheduler Selector"], Passes(&["scheduler", "scheduler"])),
    // Its later outputs differ between its versions.
    (&["Input Parameters (Image Saver)"], Passes(&["seed", "steps", "cfg", "sampler"])),
    (&["KSampler Config (rgthree)"], Passes(&["steps_total", "refiner_step", "cfg", "sampler_name", "scheduler"])),
    // Wildcard nodes store the text that they filled in.
    (&["ImpactWildcardProcessor"], Passes(&["populated_text"])),
    (&["easy cleanGpuUsed", "easy clearCacheAll", "easy showAnything"], Passes(&["anything"])),
    // These only make the model faster.
    (
        &["PathchSageAttentionKJ", "TorchCompileModel", "TorchCompileModelAdvanced", "ModelPatchTorchSettings"],
        Passes(&["model"]),
    ),
    // Qwen has no such setting.
    (&["CLIPSetLastLayer"], Passes(&["clip"])),
    (&["Reroute", "ReroutePrimitive|pysssss"], Chooses(|at| at.inputs().next().map(str::to_owned))),
    (
        &["ComfySwitchNode", "ComfySoftSwitchNode", "LazySwitchKJ"],
        Chooses(|at| either(at, "switch", "on_true", "on_false")),
    ),
    (&["easy ifElse"], Chooses(|at| either(at, "boolean", "on_true", "on_false"))),
    (&["ImpactConditionalBranch"], Chooses(|at| either(at, "cond", "tt_value", "ff_value"))),
    (&["ImpactSwitch"], Chooses(|at| Some(format!("input{}", at.text("select")?)))),
    (
        &["Any Switch (rgthree)"],
        Chooses(|at| at.inputs().filter(|name| name.starts_with("any_")).min().map(str::to_owned)),
    ),
    (&["StringConcatenate"], Computes(|at, _| joined(at, ["string_a", "string_b"].into_iter(), false))),
    (&["JoinStrings"], Computes(|at, _| joined(at, ["string1", "string2"].into_iter(), false))),
    (&["JoinStringMulti"], Computes(|at, _| joined(at, numbered_strings(at)?, false))),
    (&["Text Concatenate"], Computes(|at, _| joined(at, at.inputs().filter(|name| name.starts_with("text_")), true))),
    (&["StringReplace"], Computes(replaced)),
    (&["ResolutionSelector"], Computes(resolution)),
    (&["UNETLoader", "UnetLoaderGGUF", "UNet loader with Name (Image Saver)", "OTUNetLoaderW8A8"], Loads("unet_name")),
    (&["CheckpointLoaderSimple", "Checkpoint Loader with Name (Image Saver)"], Loads("ckpt_name")),
    (&["DiffusionModelLoaderKJ", "UpscaleModelLoader"], Loads("model_name")),
    (&["CLIPLoader", "CLIPLoaderGGUF"], Loads("clip_name")),
    (&["VAELoader", "VAELoaderKJ"], Loads("vae_name")),
    (&["ModelPatchLoader"], Loads("name")),
    (&["LoadImage", "LoadImageMask"], Loads("image")),
    (
        &[
            "KSampler",
            "KSamplerAdvanced",
            "SamplerCustom",
            "SamplerCustomAdvanced",
            "RandomNoise",
            "KSamplerSelect",
            "BasicScheduler",
            "ManualSigmas",
            "CFGGuider",
            "BasicGuider",
            "KSampler (Efficient)",
        ],
        Sampling,
    ),
    (&["ModelSamplingAuraFlow"], Shift),
    (&["LoraLoader", "LoraLoaderModelOnly", "LoraLoader|pysssss"], Loras(one_lora)),
    (&["Power Lora Loader (rgthree)"], Loras(power_loras)),
    (&["Lora Loader Stack (rgthree)"], Loras(stacked_loras)),
    (&["Lora Loader (LoraManager)"], Loras(managed_loras)),
    (&["AnimaMultiLoraLoader"], Loras(listed_loras)),
    (&["AnimaLLLiteApply", "AnimaLLLiteApply_sdscripts"], Control),
    (&["CLIPTextEncode", "ImpactWildcardEncode"], EncodesText),
    (
        &["EmptyLatentImage", "EmptySD3LatentImage", "EmptyHunyuanLatentVideo", "EmptyQwenImageLayeredLatentImage"],
        EmptyLatent,
    ),
    (&["VAEDecode", "VAEEncode"], Plain),
];

pub fn meaning(class: &str) -> Option<Meaning> {
    NODES.iter().find(|(classes, _)| classes.contains(&class)).map(|(_, meaning)| *meaning)
}

fn either(at: At, condition: &str, yes: &str, no: &str) -> Option<String> {
    Some(if at.value(condition)?.as_bool()? { yes } else { no }.to_owned())
}

/// The first always counts, and the others unless they are empty.
fn numbered_strings(at: At) -> Option<impl Iterator<Item = String>> {
    let others = (2..=at.number("inputcount")? as u16).map(|number| format!("string_{number}"));
    Some(
        ["string_1".to_owned()]
            .into_iter()
            .chain(others.filter(move |name| at.has(name) && at.text(name).as_deref() != Some(""))),
    )
}

fn joined(at: At, inputs: impl Iterator<Item = impl AsRef<str>>, skips_empty: bool) -> Option<Value> {
    let trims = at.text("clean_whitespace").as_deref() == Some("true");
    let mut parts = inputs
        .map(|name| at.text(name.as_ref()).map(|text| if trims { text.trim().to_owned() } else { text }))
        .collect::<Option<Vec<_>>>()?;
    parts.retain(|part| !skips_empty || !part.is_empty());
    let delimiter = at.text("delimiter")?;
    at.afford(parts.len() * delimiter.len())?;
    Some(parts.join(&delimiter).into())
}

fn replaced(at: At, _: usize) -> Option<Value> {
    let (text, old, new) = (at.text("string")?, at.text("find")?, at.text("replace")?);
    at.afford(text.matches(&old).count() * new.len())?;
    Some(text.replace(&old, &new).into())
}

/// A width and a height, from a ratio such as `3:2 (Photo)` and a number of 1024 × 1024 pixels.
fn resolution(at: At, output: usize) -> Option<Value> {
    let ratio = at.text("aspect_ratio")?;
    let (width, height) = ratio.split(' ').next()?.split_once(':')?;
    let (sides, multiple) = ([width.parse::<f64>().ok()?, height.parse().ok()?], at.number("multiple").unwrap_or(8.0));
    let scale = (at.number("megapixels")? * 1024.0 * 1024.0 / (sides[0] * sides[1])).sqrt();
    Some(((sides.get(output)? * scale / multiple).round_ties_even() * multiple).into())
}

fn one_lora(at: At) -> Option<Vec<Lora>> {
    let text = if at.has("strength_clip") { at.number("strength_clip")? } else { 0.0 };
    Some(vec![(at.text("lora_name")?, at.number("strength_model")?, text)])
}

fn power_loras(at: At) -> Option<Vec<Lora>> {
    let mut rows: Vec<(u32, &str)> =
        at.inputs().filter_map(|name| Some((name.strip_prefix("lora_")?.parse().ok()?, name))).collect();
    rows.sort();
    let rows = rows.iter().map(|(_, name)| at.value(name)).collect::<Option<Vec<_>>>()?;
    let lora = |row: &Value| {
        let strength = row["strength"].as_f64()?;
        Some((row["lora"].as_str()?.to_owned(), strength, row["strengthTwo"].as_f64().unwrap_or(strength)))
    };
    rows.iter().filter(|row| row["on"] == true && row["lora"] != "None").map(|row| lora(row)).collect()
}

fn stacked_loras(at: At) -> Option<Vec<Lora>> {
    let lora = |slot| {
        let strength = at.number(&format!("strength_0{slot}"))?;
        Some((at.text(&format!("lora_0{slot}"))?, strength, strength))
    };
    Some((1..=4).map(lora).collect::<Option<Vec<_>>>()?.into_iter().filter(|(name, ..)| name != "None").collect())
}

/// It writes numbers as numbers or as texts, and its list bare or under `__value__`.
fn managed_loras(at: At) -> Option<Vec<Lora>> {
    let (stored, number) =
        (at.value("loras")?, |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
    let lora = |row: &Value| {
        let strength = number(&row["strength"])?;
        Some((row["name"].as_str()?.to_owned(), strength, number(&row["clipStrength"]).unwrap_or(strength)))
    };
    stored
        .get("__value__")
        .unwrap_or(&stored)
        .as_array()?
        .iter()
        .filter(|row| row["active"] == true)
        .map(lora)
        .collect()
}

fn listed_loras(at: At) -> Option<Vec<Lora>> {
    let rows: Vec<Value> = serde_json::from_str(&at.text("lora_list_json")?).ok()?;
    let lora =
        |row: &Value| Some((row["name"].as_str()?.to_owned(), row["strength_model"].as_f64().unwrap_or(1.0), 0.0));
    rows.iter().filter(|row| row["enabled"] != false).map(lora).collect()
}
