//! ComfyUI's graph: nodes by id, each with a class and inputs. An input is a value, or a link `[node id, output]`.

use std::collections::{BTreeMap, BTreeSet};

use animaflow_anima::prompt;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{Dialect, FileClue, LoraClue, Metadata};
use crate::loras::MAX_LORAS;
use crate::loras::syntax::take_tags;
use crate::settings::values::quote;

pub const KEYWORD: &str = "prompt";
const MOST_NODES: usize = 10_000;
const SAMPLERS: [&str; 2] = ["KSampler", "KSamplerAdvanced"];
const EMPTY_LATENTS: [&str; 2] = ["EmptyLatentImage", "EmptySD3LatentImage"];
/// These change nothing that a setting could say.
const PLAIN: [&str; 5] = ["SaveImage", "PreviewImage", "VAEDecode", "VAEEncode", "VAELoader"];

#[derive(Deserialize)]
struct Node {
    #[serde(default)]
    class_type: String,
    #[serde(default)]
    inputs: BTreeMap<String, Value>,
}

#[derive(Clone, Copy)]
struct At<'a> {
    id: &'a str,
    node: &'a Node,
    nodes: &'a BTreeMap<String, Node>,
}

impl<'a> At<'a> {
    fn is(self, classes: &[&str]) -> bool {
        classes.contains(&self.node.class_type.as_str())
    }

    /// The node that an input is linked to.
    fn source(self, input: &str) -> Option<Self> {
        let (id, node) = self.nodes.get_key_value(self.node.inputs.get(input)?.get(0)?.as_str()?)?;
        Some(Self { id, node, ..self })
    }

    /// An input's own value, or that of the primitive node that it is linked to.
    fn value(self, input: &str) -> Option<String> {
        let value = match self.source(input) {
            // Any number of nodes can link to one primitive, so a long text there would be copied without bound.
            Some(source) if source.is_primitive() => source
                .node
                .inputs
                .get("value")
                .filter(|value| value.as_str().is_none_or(|text| text.len() <= prompt::MAX_BYTES)),
            _ => self.node.inputs.get(input),
        };
        match value? {
            Value::String(text) => Some(text.clone()),
            // ComfyUI's 4.0 is our 4.
            Value::Number(number) if number.is_f64() => number.as_f64().map(|number| number.to_string()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    fn is_primitive(self) -> bool {
        self.node.class_type.starts_with("Primitive")
    }

    /// This node and those behind it along one input, each once.
    fn chain(self, input: &str) -> impl Iterator<Item = Self> {
        let mut seen = BTreeSet::new();
        std::iter::successors(Some(self), move |at| at.source(input)).take_while(move |at| seen.insert(at.id))
    }
}

struct Reader<'a, 'm> {
    metadata: &'m mut Metadata,
    understood: BTreeSet<&'a str>,
}

pub fn read_into(text: &str, metadata: &mut Metadata) -> Result<()> {
    let nodes: BTreeMap<String, Node> =
        serde_json::from_str(&without_nan(text)).ok().context("its prompt text is not a ComfyUI graph")?;
    ensure!(nodes.len() <= MOST_NODES, "its ComfyUI graph is over the limit of {MOST_NODES} nodes");
    let used = in_use(&nodes);
    let samplers: Vec<_> = used.iter().copied().filter(|at| at.is(&SAMPLERS)).collect();
    let starts_empty = |at: &&At| at.source("latent_image").is_some_and(|latent| latent.is(&EMPTY_LATENTS));
    let first = *(samplers.iter().find(starts_empty).or(samplers.first()))
        .context("its ComfyUI graph has no KSampler, and other samplers' nodes are not read")?;

    metadata.dialect = Dialect::ComfyUi;
    let mut reader = Reader { metadata, understood: BTreeSet::new() };
    reader.sampler(first);
    reader.prompts(first);
    reader.model(first);
    reader.latent(first);
    samplers.iter().find_map(|&second| reader.hires(first, second));
    let decoder = used.iter().find(|at| at.is(&["VAEDecode"]));
    reader.file("vae", decoder.and_then(|at| at.source("vae")), "vae_name");

    let others = used.iter().filter(|at| !reader.understood.contains(at.id) && !at.is(&PLAIN) && !at.is_primitive());
    let classes: BTreeSet<_> = others.map(|at| (at.is(&SAMPLERS), &at.node.class_type)).collect();
    let named = |(is_sampler, class): (bool, &String)| {
        format!("{} node {}", if is_sampler { "another" } else { "the" }, quote(class))
    };
    metadata.unsupported.extend(classes.into_iter().map(named));
    metadata.doubt_step_noise();
    Ok(())
}

/// The nodes that lead to a saved picture. The graph also holds those that were left lying about.
fn in_use(nodes: &BTreeMap<String, Node>) -> Vec<At<'_>> {
    let all = nodes.iter().map(|(id, node)| At { id, node, nodes });
    let outputs =
        |class| Some(all.clone().filter(|at| at.is(&[class])).collect::<Vec<_>>()).filter(|found| !found.is_empty());
    let mut used = outputs("SaveImage").or_else(|| outputs("PreviewImage")).unwrap_or_else(|| all.clone().collect());
    let mut seen: BTreeSet<_> = used.iter().map(|at| at.id).collect();
    let mut next = 0;
    while let Some(&at) = used.get(next) {
        used.extend(at.node.inputs.keys().filter_map(|input| at.source(input)).filter(|source| seen.insert(source.id)));
        next += 1;
    }
    used
}

impl<'a> Reader<'a, '_> {
    fn set(&mut self, name: &str, at: At<'a>, input: &str) {
        self.understood.insert(at.id);
        match at.value(input) {
            Some(value) => self.metadata.set(name, &value),
            None => self.metadata.unsupported.push(format!("the {name}, which a node computes")),
        }
    }

    /// Names an input that has another value than the one that we can follow.
    fn expect(&mut self, at: At<'a>, input: &str, is_plain: impl Fn(&str) -> bool) {
        if let Some(value) = at.value(input).filter(|value| !is_plain(value)) {
            self.metadata.refuse(input, &value);
        }
    }

    fn file(&mut self, role: &str, at: Option<At<'a>>, input: &str) {
        if let Some((at, name)) = at.and_then(|at| Some((at, at.value(input)?))) {
            self.understood.insert(at.id);
            self.metadata.files.insert(role.to_owned(), FileClue::new(&name, None));
        }
    }

    fn sampler(&mut self, at: At<'a>) {
        let seed = if at.is(&["KSampler"]) { "seed" } else { "noise_seed" };
        let inputs = [
            ("seed", seed),
            ("steps", "steps"),
            ("cfg", "cfg"),
            ("sampler", "sampler_name"),
            ("scheduler", "scheduler"),
        ];
        inputs.into_iter().for_each(|(name, input)| self.set(name, at, input));
        let steps = at.value("steps").and_then(|steps| steps.parse::<u64>().ok());
        self.expect(at, "add_noise", |value| value == "enable");
        self.expect(at, "start_at_step", |value| value == "0");
        self.expect(at, "end_at_step", |value| value.parse().ok() >= steps);
    }

    fn prompts(&mut self, sampler: At<'a>) {
        for (name, input) in [("prompt", "positive"), ("negative", "negative")] {
            let Some(encode) = sampler.source(input).filter(|at| at.is(&["CLIPTextEncode"])) else {
                self.metadata.unsupported.push(format!("the {name}, which a node computes"));
                continue;
            };
            self.set(name, encode, "text");
            // ComfyUI reads a tag as words, so it must not load a LoRA here.
            if let Some(Ok((text, tags))) = encode.value("text").as_deref().map(take_tags) {
                tags.iter().for_each(|(lora, _)| self.metadata.refuse("as plain words the tag of", lora));
                self.metadata.set(name, &text);
            }
            self.file("text-encoder", encode.chain("clip").last(), "clip_name");
        }
    }

    fn model(&mut self, sampler: At<'a>) {
        let chain: Vec<_> = sampler.chain("model").collect();
        for &at in chain.iter().rev() {
            match at.node.class_type.as_str() {
                "UNETLoader" | "UnetLoaderGGUF" => {
                    self.file("dit", Some(at), "unet_name");
                    self.expect(at, "weight_dtype", |value| value == "default");
                }
                "CheckpointLoaderSimple" => self.file("dit", Some(at), "ckpt_name"),
                "ModelSamplingAuraFlow" => self.set("shift", at, "shift"),
                "LoraLoader" | "LoraLoaderModelOnly" if self.metadata.loras.len() <= MAX_LORAS => {
                    let strength = at.value("strength_model").and_then(|strength| strength.parse::<f64>().ok());
                    let (Some(name), Some(strength)) = (at.value("lora_name"), strength) else { continue };
                    self.understood.insert(at.id);
                    self.expect(at, "strength_clip", |value| value.parse() == Ok(strength));
                    self.metadata.loras.push(LoraClue {
                        file: FileClue::new(&name, None),
                        strength: strength.into(),
                        tensors_sha256: None,
                    });
                }
                _ => {}
            }
        }
        self.metadata.model = self.metadata.files.get("dit").map(|dit| dit.name.clone());
    }

    fn latent(&mut self, sampler: At<'a>) {
        let mut latent = sampler.source("latent_image");
        if let Some(masked) = latent.filter(|at| at.is(&["SetLatentNoiseMask"])) {
            self.understood.insert(masked.id);
            self.metadata.files.insert("mask".to_owned(), FileClue::default());
            self.file("mask", masked.source("mask"), "image");
            latent = masked.source("samples");
        }
        if let Some(encode) = latent.filter(|at| at.is(&["VAEEncode"])) {
            self.metadata.files.insert("image".to_owned(), FileClue::default());
            self.file("image", encode.source("pixels"), "image");
            if sampler.is(&["KSampler"]) {
                self.set("denoise", sampler, "denoise");
            }
        } else {
            self.expect(sampler, "denoise", |value| value == "1");
        }
        let empty = latent.filter(|at| at.is(&EMPTY_LATENTS));
        if let Some(empty) = empty {
            self.understood.insert(empty.id);
            self.expect(empty, "batch_size", |value| value == "1");
        }
        let size =
            empty.and_then(size_of).unwrap_or_else(|| format!("{}x{}", self.metadata.width, self.metadata.height));
        self.metadata.set("size", &size);
    }

    /// Reads `second` if it refines an enlargement of what `first` made.
    fn hires(&mut self, first: At<'a>, second: At<'a>) -> Option<()> {
        let encode = second.source("latent_image").filter(|at| at.is(&["VAEEncode"]))?;
        let scale = encode.source("pixels").filter(|at| at.is(&["ImageScale", "ImageScaleBy"]))?;
        scale.source("image").filter(|at| at.is(&["VAEDecode"]))?.source("samples").filter(|at| at.id == first.id)?;
        let enlargement = scale.value("scale_by").or_else(|| size_of(scale))?;
        self.understood.extend([second.id, scale.id]);
        // A graph may save both passes, and gives each the same text.
        if self.metadata.settings.get("size") == Some(&format!("{}x{}", self.metadata.width, self.metadata.height)) {
            return Some(());
        }
        self.metadata.set("hires", &enlargement);
        if self.metadata.settings.contains_key("hires") {
            self.set("hires-denoise", second, "denoise");
            self.set("hires-steps", second, "steps");
        }
        self.expect(scale, "upscale_method", |value| value == "lanczos");
        for input in ["model", "positive", "negative", "seed", "cfg", "sampler_name", "scheduler"] {
            if first.node.inputs.get(input) != second.node.inputs.get(input) {
                self.metadata.unsupported.push(format!("the second pass's own {input}"));
            }
        }
        Some(())
    }
}

fn size_of(at: At) -> Option<String> {
    Some(format!("{}x{}", at.value("width")?, at.value("height")?))
}

/// Python writes `NaN` into JSON, and ComfyUI has one in every node that must always run again.
fn without_nan(text: &str) -> String {
    let mut in_string = false;
    let piece = |piece: &str| {
        let cleaned = if in_string { piece.to_owned() } else { piece.replace("NaN", "null") };
        let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        in_string ^= backslashes % 2 == 0;
        cleaned
    };
    text.split_inclusive('"').map(piece).collect()
}
