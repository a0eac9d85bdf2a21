//! Styles: the text that a preset puts around the prompt and the negative.

use anyhow::{Context, Result, ensure};

pub const PROMPT: &str = "{prompt}";
pub const NEGATIVE: &str = "{negative}";
/// Stands for the tags that the model's card recommends on that side.
const QUALITY: &str = "{quality}";
const SEPARATORS: [char; 3] = [',', ' ', '\n'];

/// A text with one place in it for what the user wrote.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub before: String,
    pub place: &'static str,
    pub after: String,
}

pub fn of_prompt(text: &str) -> Result<Template> {
    Template::parse(text, PROMPT)
}

pub fn of_negative(text: &str) -> Result<Template> {
    Template::parse(text, NEGATIVE)
}

impl Template {
    fn parse(text: &str, place: &'static str) -> Result<Self> {
        animaflow_anima::prompt::parse(text)?;
        let advice = || format!("write {place} once, where the picture's own text goes, as in \"ink, {place}\"");
        let (before, after) = text.split_once(place).with_context(advice)?;
        ensure!(![PROMPT, NEGATIVE].iter().any(|other| before.contains(other) || after.contains(other)), advice());
        Ok(Self { before: before.to_owned(), place, after: after.to_owned() })
    }

    /// One template that does what `inner` and then `outer` do.
    pub fn nested(inner: Option<&Self>, outer: Option<&Self>) -> Option<Self> {
        let Some((inner, outer)) = inner.zip(outer) else { return inner.or(outer).cloned() };
        let (before, after) = (format!("{}{}", outer.before, inner.before), format!("{}{}", inner.after, outer.after));
        Some(Self { before, after, ..*outer })
    }

    /// The template for a model with these quality tags.
    pub fn with_quality(&self, tags: &str) -> Self {
        let separated = format!("{QUALITY}, ");
        let fill =
            |text: &str| text.replace(if tags.is_empty() { &separated } else { QUALITY }, tags).replace(QUALITY, "");
        Self { before: fill(&self.before), after: fill(&self.after), ..*self }
    }

    pub fn has_quality(&self) -> bool {
        self.before.contains(QUALITY) || self.after.contains(QUALITY)
    }

    /// A text that has the style already stays as it is, and an empty one leaves no comma behind.
    pub fn around(&self, text: &str) -> String {
        let Self { before, after, .. } = self;
        let rest = if before.trim_end().ends_with(',') { after.trim_start_matches(SEPARATORS) } else { after };
        let alone = format!("{before}{rest}").trim_matches(SEPARATORS).to_owned();
        match text {
            _ if text.starts_with(before) && text.ends_with(after) => text.to_owned(),
            _ if text.trim().is_empty() || text == alone => alone,
            _ => format!("{before}{text}{after}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_template_surrounds_a_text_and_leaves_no_stray_comma() {
        for (template, text, want) in [
            ("ink, {prompt}, flat", "a cat", "ink, a cat, flat"),
            ("ink, {prompt}, flat", "", "ink, flat"),
            ("ink, {prompt}", " ", "ink"),
            ("{prompt}, flat", "", "flat"),
            ("ink, {prompt}", "pink, a cat", "ink, pink, a cat"),
            ("({prompt}:1.2)", "a cat", "(a cat:1.2)"),
            ("{prompt}", " a cat, ", " a cat, "),
        ] {
            assert_eq!(of_prompt(template).unwrap().around(text), want);
        }
        for template in ["ink", "{prompt} {prompt}", "{prompt}, {negative}"] {
            assert!(of_prompt(template).unwrap_err().to_string().starts_with("write {prompt} once"), "{template}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(22), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_style_is_added_once(template in r"[aé, ]{0,4}\{prompt\}[bé, ]{0,4}", text in "[abé, ]{0,6}") {
            let template = of_prompt(&template).unwrap();
            let styled = template.around(&text);
            prop_assert!(styled.contains(text.trim()));
            prop_assert_eq!(template.around(&styled), styled);
        }
    }
}
