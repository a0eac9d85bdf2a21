//! Knowing a Turbo model that is not the catalogue's own file, such as a quantised copy or a fine-tune.

use animaflow_anima::{Source, Weights};

use crate::catalogue::{Catalogue, CatalogueEntry, catalogue};

/// Where ModelSpec, kohya's trainer and GGUF state what a model is, or what it was made from.
const IDENTITY_KEYS: [&str; 12] = [
    "modelspec.title",
    "modelspec.architecture",
    "ss_sd_model_name",
    "ss_base_model_version",
    "general.name",
    "general.basename",
    "general.finetune",
    "general.base_model.0.name",
    "base_model",
    "model_name",
    "name",
    "title",
];
/// Where they state the SHA-256 of the file that it was made from.
const HASH_KEYS: [&str; 2] = ["ss_new_sd_model_hash", "modelspec.hash_sha256"];

pub(crate) fn turbo(catalogue: &Catalogue) -> &CatalogueEntry {
    catalogue.named("turbo").expect("the catalogue lists Turbo")
}

pub(crate) fn says_it_is_turbo(dit: &Source) -> bool {
    let notes = Weights::notes_in(dit).unwrap_or_default();
    let hash = turbo(catalogue()).dit.as_ref().and_then(|file| file.sha256.as_deref());
    IDENTITY_KEYS.iter().filter_map(|&key| notes.get(key)).any(|text| mentions_turbo(text))
        || HASH_KEYS.iter().filter_map(|&key| notes.get(key)).any(|text| Some(text.trim_start_matches("0x")) == hash)
}

/// Not in a folder's name, nor as in `non-turbo` or `turbofan`.
pub(crate) fn mentions_turbo(text: &str) -> bool {
    let name = text.rsplit(['/', '\\']).next().unwrap_or_default();
    let mut spaced = String::new();
    for (letter, before) in name.chars().zip(" ".chars().chain(name.chars())) {
        spaced.extend((letter.is_uppercase() && before.is_lowercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
    }
    let words: Vec<_> = spaced.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let is_denied = |at: usize| at > 0 && ["non", "no", "not", "de", "un", "without"].contains(&words[at - 1]);
    (0..words.len()).any(|at| ["turbo", "animaturbo", "turbov"].contains(&words[at]) && !is_denied(at))
}

#[cfg(test)]
mod tests {
    use super::mentions_turbo;

    #[test]
    fn turbo_is_a_word_of_the_name() {
        for name in ["anima-turbo-v1.1-Q8_0", "myAnimaTurbo_v2", "Anima TURBO", "D:/x/anima_turbo10.safetensors"] {
            assert!(mentions_turbo(name), "{name}");
        }
        for name in ["anima-base", "Anima (non-turbo)", "deTurbo", "turbofan", "turbo/base.safetensors", ""] {
            assert!(!mentions_turbo(name), "{name}");
        }
    }
}
