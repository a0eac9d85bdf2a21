//! `hf:OWNER/REPO/PATH[@REVISION]`.

use std::path::{Component, Path};

use animaflow_models::HubFile;

use crate::support::assert_bad_input;

#[test]
fn addresses_are_read() {
    let cases = [
        ("hf:a/b/c.safetensors", "c.safetensors", "main"),
        ("hf://a/b/c/d.gguf@v1.0", "c/d.gguf", "v1.0"),
        ("hf://a/b@v2/c/d.gguf", "c/d.gguf", "v2"),
        ("hf://models/a/b@refs/pr/3/@c.gguf", "@c.gguf", "refs/pr/3"),
        ("hf://a/b@my%2Fbranch/c.gguf", "c.gguf", "my/branch"),
        ("hf:a/b/@artist.safetensors", "@artist.safetensors", "main"),
        ("hf:a/b/@artist.safetensors@refs/pr/2", "@artist.safetensors", "refs/pr/2"),
    ];
    for (text, path, revision) in cases {
        assert_eq!(HubFile::parse(text).unwrap(), Some(HubFile::new("a/b", path).at(revision)));
    }
    assert_eq!(HubFile::parse("a/b/c.safetensors").unwrap(), None);
}

#[test]
fn malformed_addresses_are_refused() {
    for text in ["hf:", "hf:a/b", "hf:a/b/", "hf:a/b/c@", "hf:a/b/../c", "hf:a/b/c@../d", "hf:a?/b/c", "hf:a/b/..\\c"] {
        assert_bad_input(HubFile::parse(text), &[text, "hf:OWNER/REPO/PATH"]);
    }
}

#[test]
fn no_address_leads_out_of_the_cache() {
    let pieces = ["a", "a/", "a/", "/", ".", "..", "@", "\\", ":", "墨", ".json", "\0"];
    let mut random = fastrand::Rng::with_seed(6);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let address: String = (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let Ok(Some(file)) = HubFile::parse(&format!("hf:{address}")) else { continue };
        accepted += 1;
        for piece in [file.repository, file.revision, file.path] {
            assert!(Path::new(&piece).components().all(|part| matches!(part, Component::Normal(_))), "{address}");
        }
    }
    assert!(accepted > 100, "{accepted}");
}
