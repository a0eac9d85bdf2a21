//! Qwen's tokenizer as ComfyUI keeps it: `vocab.json`, `merges.txt` and `tokenizer_config.json` in one folder.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use serde::Deserialize;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, SplitDelimiterBehavior, Tokenizer};

pub const FILE_NAME: &str = "vocab.json";
/// How Qwen cuts text into words. None of the three files says so.
const WORD: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const BYTE_TOKENS: usize = 256;

#[derive(Deserialize)]
struct TokenizerConfig {
    added_tokens_decoder: BTreeMap<u32, AddedToken>,
}

pub fn load(vocabulary: &Path) -> Result<Tokenizer> {
    let merges = vocabulary.with_file_name("merges.txt");
    let (tokens, merges) = BPE::read_file(&vocabulary.to_string_lossy(), &merges.to_string_lossy())
        .map_err(Error::from_boxed)
        .context("cannot read it with the merges.txt beside it")?;
    // A list of merges that is cut short still parses, and spells words differently.
    ensure!(tokens.len() == BYTE_TOKENS + merges.len(), "the merges.txt beside it does not make all of its tokens");
    let model = BPE::builder().vocab_and_merges(tokens, merges).build().map_err(Error::from_boxed)?;
    let words = Split::new(SplitPattern::Regex(WORD.into()), SplitDelimiterBehavior::Isolated, false);
    let steps = vec![words.map_err(Error::from_boxed)?.into(), ByteLevel::new(false, true, false).into()];
    let mut tokenizer = Tokenizer::new(model);
    tokenizer.with_normalizer(Some(NFC)).map_err(Error::from_boxed)?.with_pre_tokenizer(Some(Sequence::new(steps)));

    let read_config = || -> Result<TokenizerConfig> {
        Ok(serde_json::from_slice(&std::fs::read(vocabulary.with_file_name("tokenizer_config.json"))?)?)
    };
    let added = read_config().context("cannot read the tokenizer_config.json beside it")?.added_tokens_decoder;
    tokenizer.add_tokens(added.values().cloned()).map_err(Error::from_boxed)?;
    let in_place = added.iter().all(|(&id, token)| tokenizer.token_to_id(&token.content) == Some(id));
    ensure!(in_place, "the tokenizer_config.json beside it belongs to another vocabulary");
    Ok(tokenizer)
}
