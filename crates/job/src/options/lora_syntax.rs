//! The two ways of asking for a LoRA: `FILE[:STRENGTH]`, and `<lora:NAME[:STRENGTH]>` in a prompt.

use std::ops::RangeInclusive;

use animaflow_anima::Strength;
use animaflow_files::{quote, within};
use anyhow::{Context, Result, ensure};

const STRENGTHS: RangeInclusive<f64> = -100.0..=100.0;
/// The second is from the time when LyCORIS files needed an extension of their own.
const OPENINGS: [&str; 2] = ["<lora:", "<lyco:"];

/// A LoRA or a control as the user named it: by its path, its address on the hub or its name in a folder.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedFile {
    pub name: String,
    pub strength: Strength,
}

pub fn with_strength(text: &str) -> Result<NamedFile> {
    // Colons also stand in `hf:OWNER/...`, in `C:\...` and in files' names.
    let is_path = |tail: &str| tail.contains(['/', '\\']) || tail.to_lowercase().ends_with(".safetensors");
    let Some((name, last)) = text.rsplit_once(':').filter(|(_, tail)| !is_path(tail)) else {
        return request(text, &[]);
    };
    match name.rsplit_once(':').filter(|(_, first)| request("any", &[first]).is_ok()) {
        Some((name, first)) => request(name, &[first, last]),
        None => request(name, &[last]),
    }
}

/// As in A1111, the first of two strengths is the text encoder's, and `te=` and `unet=` name them.
fn request(name: &str, strengths: &[&str]) -> Result<NamedFile> {
    ensure!(!name.trim().is_empty(), "the file has no name; give one, as in ink:0.8");
    let (mut text, mut model) = (None, None);
    for word in strengths {
        let (place, number) = match word.split_once('=').map(|(key, number)| (key.trim(), number)) {
            Some(("te", number)) => (&mut text, number),
            Some(("unet", number)) => (&mut model, number),
            _ => (if text.is_none() { &mut text } else { &mut model }, *word),
        };
        // Adding 0 turns −0 into 0.
        let earlier = place.replace(within(number, "strength", STRENGTHS)? + 0.0);
        ensure!(earlier.is_none(), "there is a strength too many: one is for the text encoder and one for the model");
    }
    let text = text.unwrap_or(1.0);
    Ok(NamedFile { name: name.trim().to_owned(), strength: Strength::new(model.unwrap_or(text), text) })
}

/// The text without its tags, and what they ask for. Blanks that tags leave at its ends go with them.
pub fn take_tags(prompt: &str) -> Result<(String, Vec<NamedFile>)> {
    let (mut text, mut tags, mut rest) = (String::new(), Vec::new(), prompt);
    while let Some((before, from_tag)) = next_tag(rest) {
        let unclosed = || format!("the tag {} is not closed; end it with >", quote(from_tag));
        let (tag, after) = from_tag.split_at(from_tag.find('>').with_context(unclosed)? + 1);
        let inner = &tag[OPENINGS[0].len()..tag.len() - 1];
        let words: Vec<_> = inner.split(':').collect();
        let advice = |cause| format!("in {}, {cause}; write <lora:NAME:STRENGTH>", quote(tag));
        tags.push(request(words[0], &words[1..]).map_err(|cause| anyhow::anyhow!(advice(cause)))?);
        text += before;
        rest = after;
    }
    text += rest;
    Ok((if tags.is_empty() { text } else { text.trim().to_owned() }, tags))
}

pub fn has_tags(text: &str) -> bool {
    next_tag(text).is_some()
}

fn next_tag(text: &str) -> Option<(&str, &str)> {
    let opens = |at: usize, opening: &str| {
        text.get(at..at + opening.len()).is_some_and(|start| start.eq_ignore_ascii_case(opening))
    };
    let (at, _) = text.match_indices('<').find(|&(at, _)| OPENINGS.iter().any(|opening| opens(at, opening)))?;
    Some(text.split_at(at))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_strength_is_told_from_the_colons_of_a_path() {
        let cases = [
            ("ink.safetensors", ("ink.safetensors", 1.0)),
            ("ink : -0.5", ("ink", -0.5)),
            (r"C:\loras\ink.safetensors", (r"C:\loras\ink.safetensors", 1.0)),
            (r"C:\loras\ink.safetensors:.8", (r"C:\loras\ink.safetensors", 0.8)),
            ("re:zero.safetensors", ("re:zero.safetensors", 1.0)),
            ("hf:owner/repo/ink.safetensors@v1", ("hf:owner/repo/ink.safetensors@v1", 1.0)),
            ("hf:owner/repo/ink.safetensors@v1:2", ("hf:owner/repo/ink.safetensors@v1", 2.0)),
        ];
        for (text, (name, strength)) in cases {
            assert_eq!(with_strength(text).unwrap(), NamedFile { name: name.into(), strength: strength.into() });
        }
        for bad in ["", ":1", "ink:", "ink:0,8", "ink:nan", "ink:inf", "ink:1e9"] {
            assert!(with_strength(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn tags_leave_the_rest_of_the_prompt_alone() {
        let (text, tags) = take_tags("<LoRA:桜 v2> a cat >_<, <lyco:a/b:-1>(red:1.2)\n<lora:ink:0.8> ").unwrap();
        let tags: Vec<_> = tags.iter().map(|tag| (tag.name.as_str(), tag.strength.model)).collect();
        assert_eq!((text.as_str(), tags), ("a cat >_<, (red:1.2)", vec![("桜 v2", 1.0), ("a/b", -1.0), ("ink", 0.8)]));
        assert_eq!(take_tags(" <3 <lora> ").unwrap(), (" <3 <lora> ".to_owned(), vec![]));
        for bad in [
            "<lora:ink",
            "<lora:>",
            "<lora:ink:strong>",
            "<lora:ink:1:0.5:8>",
            "<lora:ink:1:lbw=FACE>",
            "<lora:a:1 <lora:b:1>",
        ] {
            assert!(take_tags(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_first_of_two_strengths_is_the_text_encoders() {
        let cases =
            [("0.8:0.4", 0.8, 0.4), ("unet=0.4:te=0.8", 0.8, 0.4), ("0.8:unet=0", 0.8, 0.0), ("unet=2", 1.0, 2.0)];
        for (strengths, text, model) in cases {
            let want = NamedFile { name: "ink".into(), strength: Strength::new(model, text) };
            assert_eq!(take_tags(&format!("<lora:ink:{strengths}>")).unwrap().1, std::slice::from_ref(&want));
            assert_eq!(with_strength(&format!("ink:{strengths}")).unwrap(), want);
            assert_eq!(with_strength(&format!("ink:{}", want.strength)).unwrap(), want);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, cases: 1000, ..Config::default() })]

        #[test]
        fn any_text_is_read_or_refused_in_one_line(text in r"(<lora:|<LYCO:|<|>|:|0\.5|nan|ink|桜|é|/| |\n){0,12}") {
            for result in [take_tags(&text).map(|(_, tags)| tags), with_strength(&text).map(|file| vec![file])] {
                match result {
                    Ok(requests) => assert!(requests.iter().all(|NamedFile { name, strength }| text.contains(name) && strength.model.is_finite())),
                    Err(error) => assert!(!format!("{error:#}").contains('\n')),
                }
            }
        }
    }
}
