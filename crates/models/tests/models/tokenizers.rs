//! Qwen's tokenizer in the three files that ComfyUI has.

use std::fs;
use std::path::PathBuf;

use animaflow_anima::{Source, Tokenizers};
use serde_json::{Value, json};

use crate::support::{Machine, T5, assert_fails};

fn put_three_files(machine: &Machine, vocabulary: &Value, merges: &[&str], added: &Value) -> Source {
    machine.put("merges.txt", format!("#version: 0.2\r\n{}\r\n", merges.join("\r\n")).as_bytes());
    machine.put("tokenizer_config.json", json!({ "added_tokens_decoder": added }).to_string().as_bytes());
    machine.put("vocab.json", vocabulary.to_string().as_bytes())
}

#[test]
fn missing_or_mismatched_companions_are_named() {
    let machine = Machine::new();
    let t5 = machine.put("t5.json", T5);
    let letters = (0..256).map(|id| char::from_u32('a' as u32 + id).unwrap().to_string());
    let vocabulary: Value =
        letters.chain(["ab".into(), "abc".into()]).zip(0..).map(|(token, id)| (token, json!(id))).collect();
    let end = json!({
        "content": "<|endoftext|>", "lstrip": false, "rstrip": false, "normalized": false, "single_word": false, "special": true
    });
    let load = |merges, added| Tokenizers::load(&put_three_files(&machine, &vocabulary, merges, &added), &t5);
    assert_eq!(
        load(&["a b", "ab c"], json!({ "258": end })).unwrap().encode("abcab<|endoftext|>").unwrap().qwen,
        [257, 256, 258]
    );
    assert_fails(load(&["a b"], json!({ "258": end })), &["vocab.json", "merges.txt", "--tokenizers"]);
    assert_fails(load(&["a b", "ab c"], json!({ "300": end })), &["tokenizer_config.json"]);
    fs::remove_file(machine.path("merges.txt")).unwrap();
    assert_fails(Tokenizers::load(&Source::File(machine.path("vocab.json")), &t5), &["merges.txt"]);
}

#[test]
#[ignore = "needs the real tokenizers, in ANIMAFLOW_TOKENIZERS"]
fn the_three_files_give_comfyuis_ids() {
    let folder = PathBuf::from(std::env::var_os("ANIMAFLOW_TOKENIZERS").expect("ANIMAFLOW_TOKENIZERS"));
    let whole: Value = serde_json::from_slice(&fs::read(folder.join("qwen.json")).unwrap()).unwrap();
    let merges: Vec<_> =
        whole["model"]["merges"].as_array().unwrap().iter().map(|pair| pair.as_str().unwrap()).collect();
    let added = whole["added_tokens"].as_array().unwrap().iter().map(|token| (token["id"].to_string(), token.clone()));
    let machine = Machine::new();
    let qwen = put_three_files(&machine, &whole["model"]["vocab"], &merges, &added.collect());
    let tokenizers = Tokenizers::load(&qwen, &Source::File(folder.join("t5.json"))).unwrap();

    let prompts: Vec<Value> = serde_json::from_str(include_str!("../../../../testdata/prompts.json")).unwrap();
    assert_eq!(prompts.len(), 42);
    for prompt in prompts {
        let tokens = tokenizers.encode(prompt["text"].as_str().unwrap()).unwrap();
        assert_eq!(json!(tokens.qwen), prompt["qwen_ids"], "{}", prompt["name"]);
    }
}
