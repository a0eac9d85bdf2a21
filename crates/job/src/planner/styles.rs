//! Putting the styles of presets around the prompt and the negative.

use animaflow_models::{Model, catalogue};
use anyhow::Result;

use crate::options::{Options, Setting, SettingSet};

pub const TEMPLATES: SettingSet = SettingSet::of(&[Setting::PromptTemplate, Setting::NegativeTemplate]);

/// The templates of the texts that `options` hold.
pub fn for_texts_of(options: &Options) -> SettingSet {
    SettingSet::matching(|setting| match setting {
        Setting::PromptTemplate => options.prompt.is_some(),
        Setting::NegativeTemplate => options.negative.is_some(),
        _ => false,
    })
}

/// Replaces the templates by the finished texts, and gives what was put before the prompt.
pub fn apply(options: &mut Options, model: &Model) -> Result<String> {
    let mut prefix = String::new();
    if let (Some(template), Some(prompt)) = (options.prompt_template.take(), &options.prompt) {
        let template = template.with_quality(quality_tags(model).0);
        options.set(Setting::Prompt, &template.around(prompt))?;
        prefix = template.before;
    }
    if let Some(template) = options.negative_template.take() {
        let tags = quality_tags(model).1;
        // The tags are also the model's default negative.
        let negative = options.negative.as_deref().filter(|&negative| negative != tags || !template.has_quality());
        options.set(Setting::Negative, &template.with_quality(tags).around(negative.unwrap_or_default()))?;
    }
    Ok(prefix)
}

/// For the prompt and for the negative. A model with none of its own gets the default model's.
fn quality_tags(model: &Model) -> (&'static str, &'static str) {
    let own = model.catalogue_name().and_then(|name| catalogue().named(name)).filter(|entry| entry.quality.is_some());
    let entry = own.unwrap_or_else(|| catalogue().default_entry());
    let negative = entry.settings.iter().find(|(name, _)| name == Setting::Negative.name);
    (entry.quality.as_deref().unwrap_or_default(), negative.map_or("", |(_, tags)| tags))
}
