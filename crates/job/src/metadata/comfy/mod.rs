//! The settings in a ComfyUI graph. Every node that leads to the picture is read, or is named.

mod graph;
mod model;
mod nodes;
mod passes;

use std::collections::BTreeSet;

use animaflow_files::quote;
use anyhow::{Context, Result};

use self::graph::{At, Graph};
use self::nodes::Meaning;
use super::{Dialect, Metadata};
use crate::options::Setting;
use crate::options::lora_syntax::take_tags;
use animaflow_models::RecordedFile;

pub const KEYWORD: &str = "prompt";

/// A node that samples, and those that hold its noise, guider, sampler and sigmas.
struct Pass<'a>(Vec<At<'a>>);

impl<'a> Pass<'a> {
    /// Any node with a sampler's inputs counts, so that as much as can be is read of one that is not in the table.
    fn of(at: At<'a>) -> Option<Self> {
        let parts = ["guider", "noise", "sampler", "sigmas"].into_iter().filter_map(|input| at.source(input));
        (at.has("latent_image") && (at.has("steps") || at.has("sigmas")))
            .then(|| Self([at].into_iter().chain(parts).collect()))
    }

    /// The node that has one of these inputs, and which.
    fn find(&self, inputs: &[&'static str]) -> Option<(At<'a>, &'static str)> {
        self.0.iter().find_map(|&at| Some((at, *inputs.iter().find(|input| at.has(input))?)))
    }

    fn source(&self, inputs: &[&'static str]) -> Option<At<'a>> {
        self.find(inputs).and_then(|(at, input)| at.source(input))
    }

    fn text(&self, inputs: &[&'static str]) -> Option<String> {
        self.find(inputs).and_then(|(at, input)| at.text(input))
    }
}

struct Reader<'a> {
    metadata: Metadata,
    /// What the picture's `parameters` say, for the values that a node computes.
    beside: &'a Metadata,
    understood: BTreeSet<&'a str>,
    /// The nodes that the prompt's text encoder comes through.
    before_the_text: BTreeSet<&'a str>,
}

/// `beside` has the picture's size, which is 0 for a workflow without one, and any other account of it.
pub fn read(text: &str, beside: &Metadata) -> Result<Metadata> {
    let graph = Graph::parse(text)?;
    let used = in_use(&graph);
    let passes: Vec<_> = used.iter().copied().filter_map(Pass::of).collect();
    graph.ensure_within_budget()?;
    let first = passes
        .last()
        .context("its ComfyUI graph has no KSampler or SamplerCustom, and other samplers' nodes are not read")?;
    let first = passes.iter().find(|pass| passes::starts_afresh(pass)).unwrap_or(first);

    let metadata =
        Metadata { dialect: Dialect::ComfyUi, width: beside.width, height: beside.height, ..Metadata::default() };
    let mut reader = Reader { metadata, beside, understood: BTreeSet::new(), before_the_text: BTreeSet::new() };
    reader.sampling(first);
    reader.prompts(first);
    reader.model(first);
    reader.latent(first);
    passes.iter().find_map(|second| reader.hires(first, second));
    reader.default_size();
    let decoder = used.iter().find(|at| at.class().starts_with("VAEDecode"));
    reader.file(Setting::Vae, decoder.and_then(|at| at.source("vae")));

    let is_read = |at: &&At| {
        reader.understood.contains(at.id) || matches!(at.meaning(), Some(Meaning::Plain | Meaning::Loads(_)))
    };
    let classes: BTreeSet<_> =
        used.iter().filter(|at| !is_read(at)).map(|at| (at.meaning().is_some(), at.class())).collect();
    let named = |(is_known, class)| format!("{} node {}", if is_known { "another" } else { "the" }, quote(class));
    reader.metadata.unsupported.extend(classes.into_iter().map(named));
    if beside.width == 0
        && graph.nodes().any(|at| at.has("populated_text") && at.text("mode").as_deref() == Some("populate"))
    {
        reader.metadata.unsupported.push("wildcards that a node draws anew in each run".to_owned());
    }
    reader.metadata.take_step_noise_from_a_card();
    graph.ensure_within_budget()?;
    Ok(reader.metadata)
}

/// The nodes that lead to a saved picture. The graph also holds those that were left lying about.
fn in_use(graph: &Graph) -> Vec<At<'_>> {
    let shown_by = |word: &str| {
        let outputs = graph.nodes().filter(|at| at.class().to_lowercase().contains(word));
        Some(outputs.filter_map(|at| at.source("images").or_else(|| at.source("image"))).collect::<Vec<_>>())
            .filter(|found| !found.is_empty())
    };
    let ends = shown_by("save")
        .or_else(|| shown_by("preview"))
        .unwrap_or_else(|| graph.nodes().filter(|at| at.has("samples") || at.has("latent_image")).collect());
    let mut seen = BTreeSet::new();
    ends.into_iter().flat_map(At::ancestry).filter(|at| seen.insert(at.id)).collect()
}

impl<'a> Reader<'a> {
    fn set(&mut self, setting: Setting, value: Option<String>) {
        match value.or_else(|| self.beside.options.texts(setting).pop()) {
            Some(value) => self.metadata.set(setting, &value),
            None => self.metadata.unsupported.push(format!("the {}, which a node computes", setting.name)),
        }
    }

    /// Names an input that has another value than the one that we can follow.
    fn expect(&mut self, at: At<'a>, input: &str, is_plain: impl Fn(&str) -> bool) {
        if let Some(value) = at.text(input).filter(|value| !is_plain(value)) {
            self.metadata.refuse(input, &value);
        }
    }

    fn file(&mut self, role: Setting, loader: Option<At<'a>>) {
        let file = loader.and_then(file_of).or_else(|| self.beside.file(role).cloned());
        if file.is_none() && loader.is_some_and(|at| matches!(at.meaning(), Some(Meaning::Loads(_)))) {
            self.metadata.unsupported.push(format!("the {}, which a node computes", role.name));
        }
        self.metadata.files.extend(file.map(|file| (role.name.to_owned(), file)));
    }

    fn understand(&mut self, pass: &Pass<'a>) {
        self.understood
            .extend(pass.0.iter().filter(|at| matches!(at.meaning(), Some(Meaning::Sampling))).map(|at| at.id));
        let (at, steps) = (pass.0[0], pass.0[0].number("steps"));
        self.expect(at, "add_noise", |value| ["enable", "true"].contains(&value));
        self.expect(at, "start_at_step", |value| value == "0");
        self.expect(at, "end_at_step", |value| value.parse().ok() >= steps);
    }

    fn sampling(&mut self, pass: &Pass<'a>) {
        self.understand(pass);
        self.set(Setting::Seed, pass.text(&["seed", "noise_seed"]));
        self.set(Setting::Sampler, pass.text(&["sampler_name"]));
        self.set(
            Setting::Cfg,
            if pass.0.iter().any(|at| at.is(&["BasicGuider"])) { Some("1".into()) } else { pass.text(&["cfg"]) },
        );
        match pass.0.iter().find(|at| at.is(&["ManualSigmas"])) {
            Some(at) => self.set(Setting::Sigmas, at.text("sigmas")),
            None => [Setting::Steps, Setting::Scheduler].into_iter().for_each(|it| self.set(it, pass.text(&[it.name]))),
        }
    }

    fn prompts(&mut self, pass: &Pass<'a>) {
        let is_guided = self.metadata.options.cfg != Some(1.0);
        for (name, inputs) in [(Setting::Prompt, &["positive", "conditioning"][..]), (Setting::Negative, &["negative"])]
        {
            let chain = pass.source(inputs).map_or(Vec::new(), |at| at.chain(&["conditioning", inputs[0]]));
            let zeroed = chain.iter().find(|at| at.is(&["ConditioningZeroOut"]));
            let encoder = chain.last().filter(|at| matches!(at.meaning(), Some(Meaning::EncodesText)));
            self.understood.extend(encoder.into_iter().chain(zeroed.filter(|_| !is_guided)).map(|at| at.id));
            let text = if zeroed.is_some() {
                Some(String::new())
            } else {
                encoder.and_then(|at| at.text("populated_text").or_else(|| at.text("text")))
            };
            // ComfyUI reads a tag as words, so it must not load a LoRA here.
            let text = match text.as_deref().map(take_tags) {
                Some(Ok((plain, tags))) => {
                    tags.iter().for_each(|tag| self.metadata.refuse("as plain words the tag of", &tag.name));
                    Some(plain)
                }
                _ => text,
            };
            if text.is_some() || is_guided || name == Setting::Prompt {
                self.set(name, text);
            }
            if name == Setting::Prompt {
                let chain = encoder.map_or(Vec::new(), |at| at.chain(&["clip"]));
                self.file(Setting::TextEncoder, chain.last().copied().filter(|at| at.has("clip_name")));
                self.before_the_text = chain.iter().map(|at| at.id).collect();
            }
        }
    }
}

/// The file that a loader names. ComfyUI adds a folder's kind to some names, as in `face.png [input]`.
fn file_of(loader: At) -> Option<RecordedFile> {
    let Some(Meaning::Loads(input)) = loader.meaning() else { return None };
    Some(RecordedFile::new(loader.text(input)?.trim_end_matches(" [input]"), None))
}
