//! One file from the hub, over a network that misbehaves.

use std::fs;
use std::path::PathBuf;

use animaflow_models::{Hub, HubFile};
use anyhow::Result;

use crate::mock::{Fault, Mock};
use crate::support::{Machine, assert_bad_input, assert_fails, assert_says, sha256};

const SIZE: usize = 1_200_000;
const REPOSITORY: &str = "cache/huggingface/hub/models--owner--repo";

struct Scene {
    machine: Machine,
    mock: Mock,
    bytes: Vec<u8>,
}

impl Scene {
    fn new(faults: &[Fault]) -> Self {
        let mut bytes = vec![0; SIZE];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        let mock = Mock::start();
        mock.add("owner/repo", "main", "sub/model.safetensors", &bytes);
        mock.add("owner/repo", "main", "small.json", b"hello\n");
        mock.state().faults.extend(faults);
        Self { machine: Machine::new(), mock, bytes }
    }

    fn hub(&self, variables: &[(&str, &str)]) -> Hub {
        self.machine.hub(&[variables, &[("HF_ENDPOINT", self.mock.endpoint.as_str())]].concat())
    }

    fn fetch(&self, variables: &[(&str, &str)]) -> Result<PathBuf> {
        self.hub(variables).fetch(&HubFile::new("owner/repo", "sub/model.safetensors"), &self.machine)
    }

    fn fetch_small(&self, variables: &[(&str, &str)]) -> Result<PathBuf> {
        self.hub(variables).fetch(&HubFile::new("owner/repo", "small.json"), &self.machine)
    }

    #[track_caller]
    fn assert_fetches(&self) {
        assert!(fs::read(self.fetch(&[]).unwrap()).unwrap() == self.bytes);
    }

    fn blob(&self) -> String {
        format!("{REPOSITORY}/blobs/{}", sha256(&self.bytes))
    }

    fn blob_count(&self) -> usize {
        self.machine.path(REPOSITORY).join("blobs").read_dir().map_or(0, Iterator::count)
    }
}

#[test]
#[cfg(unix)]
fn the_cache_has_pythons_layout() {
    use crate::mock::COMMIT;

    let scene = Scene::new(&[]);
    let repository = scene.machine.path(REPOSITORY);
    let link = scene.fetch(&[]).unwrap();
    assert_eq!(link, repository.join(format!("snapshots/{COMMIT}/sub/model.safetensors")));
    assert_eq!(link.read_link().unwrap(), PathBuf::from(format!("../../../blobs/{}", sha256(&scene.bytes))));
    assert_eq!(fs::read_to_string(repository.join("refs/main")).unwrap(), COMMIT);
    // The id is what `echo hello | git hash-object --stdin` prints.
    let small = scene.fetch_small(&[]).unwrap().read_link().unwrap();
    assert_eq!(small, PathBuf::from("../../blobs/ce013625030ba8dba906f756967f9e9ca394464a"));
}

#[test]
fn a_download_is_announced_and_happens_once() {
    let scene = Scene::new(&[]);
    scene.assert_fetches();
    assert_says(&scene.machine.notices()[0], &["downloading 1.2 MB", "sub/model.safetensors", "licence"]);
    assert!(scene.machine.transfers().contains(&("model.safetensors".into(), SIZE as u64, SIZE as u64)));
    scene.mock.requests();

    scene.assert_fetches();
    scene.fetch(&[("HF_HUB_OFFLINE", "true")]).unwrap();
    assert!(scene.mock.requests().is_empty() && scene.machine.notices().is_empty());
}

#[test]
fn a_file_that_changes_behind_its_size_and_time_is_checked_again() {
    let scene = Scene::new(&[]);
    let link = scene.fetch(&[]).unwrap();
    let modified = link.metadata().unwrap().modified().unwrap();
    fs::write(&link, vec![0; SIZE]).unwrap();
    fs::File::options().write(true).open(&link).unwrap().set_modified(modified).unwrap();
    assert_eq!(scene.fetch(&[("HF_HUB_OFFLINE", "1")]).is_err(), cfg!(unix));
}

#[test]
fn the_hub_is_waited_for_as_long_as_it_asks_and_its_own_words_are_shown() {
    for headers in ["RateLimit: \"resolvers\";r=0;t=1\r\n", "Retry-After: 1\r\n"] {
        let (scene, start) = (Scene::new(&[Fault::Headers(429, headers)]), std::time::Instant::now());
        scene.assert_fetches();
        assert!(start.elapsed().as_secs() >= 1 && scene.machine.notices().concat().contains("asks to wait 1 s"));
    }
    assert_fails(
        Scene::new(&[Fault::Headers(429, "Retry-After: Fri, 31 Dec 2100 23:59:59 GMT\r\n")]).fetch(&[]),
        &["asks to wait", "run again"],
    );
    assert_fails(
        Scene::new(&[Fault::Headers(403, "X-Error-Message: The quota is used up.\r\n")]).fetch(&[]),
        &["The quota is used up"],
    );
}

#[test]
fn a_dropped_request_is_sent_again() {
    let scene = Scene::new(&[]);
    scene.mock.state().dropped = 2;
    scene.assert_fetches();
}

#[test]
fn a_broken_download_goes_on_where_it_stopped() {
    let scene = Scene::new(&[Fault::CutAfter(1000), Fault::Status(503), Fault::CutAfter(500), Fault::IgnoreRange]);
    scene.assert_fetches();
    assert_eq!(scene.mock.offsets(), [0, 1000, 1000, 1500]);
}

#[test]
fn a_download_that_makes_progress_is_never_given_up() {
    let scene = Scene::new(&[Fault::CutAfter(10); 20]);
    scene.assert_fetches();
    assert_eq!(scene.mock.offsets().last(), Some(&200));
}

#[test]
fn a_silent_connection_is_replaced() {
    let scene = Scene::new(&[Fault::StallAfter(1000)]);
    assert!(fs::read(scene.fetch(&[("HF_HUB_DOWNLOAD_TIMEOUT", "0.5")]).unwrap()).unwrap() == scene.bytes);
}

#[test]
fn the_next_run_resumes() {
    let scene = Scene::new(&[&[Fault::CutAfter(1000)][..], &[Fault::Status(500); 5]].concat());
    assert_fails(scene.fetch(&[]), &["owner/repo/sub/model.safetensors", "500", "run again"]);
    assert_fails(scene.fetch(&[("HF_HUB_OFFLINE", "1")]), &["is not in", "HF_HUB_OFFLINE"]);
    scene.mock.requests();
    scene.assert_fetches();
    assert_eq!((scene.mock.offsets(), scene.blob_count()), (vec![1000], 1));
}

#[test]
fn a_wrong_beginning_is_downloaded_again() {
    for (length, offsets) in [(1000, vec![1000, 0]), (SIZE, vec![0]), (SIZE + 1, vec![0])] {
        let scene = Scene::new(&[]);
        scene.machine.put(&format!("{}.incomplete", scene.blob()), &vec![7; length]);
        scene.assert_fetches();
        assert_eq!(scene.mock.offsets(), offsets);
    }
}

#[test]
fn nothing_but_the_file_is_kept() {
    let faults = [
        (Fault::Status(403), "403"),
        (Fault::ErrorPage("text/html; charset=utf-8"), "a web page"),
        (Fault::ErrorPage("application/json"), "not the"),
        (Fault::FlipABit, "hash"),
    ];
    for (fault, cause) in faults {
        let scene = Scene::new(&[fault, fault]);
        assert_fails(scene.fetch(&[]), &[cause]);
        assert_fails(scene.fetch_small(&[]), &[cause]);
        assert_eq!(scene.blob_count(), 0);
        scene.assert_fetches();
    }
}

#[test]
fn an_error_page_leaves_the_earlier_part_alone() {
    let scene = Scene::new(&[Fault::CutAfter(1000), Fault::ErrorPage("text/plain")]);
    assert_fails(scene.fetch(&[]), &["not the 1200000 bytes"]);
    scene.assert_fetches();
    assert_eq!(scene.mock.offsets(), [0, 1000, 1000]);
}

#[test]
fn the_hubs_refusals_are_explained() {
    let scene = Scene::new(&[]);
    let faults =
        [Fault::Status(401), Fault::ErrorPage("text/html"), Fault::ErrorPage("text/plain"), Fault::Status(429)];
    scene.mock.state().metadata_faults.extend(faults);
    assert_fails(scene.fetch(&[]), &["401", "HF_TOKEN"]);
    assert_fails(scene.fetch(&[]), &["a web page", "sign-in"]);
    assert_fails(scene.fetch(&[]), &["lacks"]);
    scene.assert_fetches();
    assert_bad_input(
        scene.hub(&[]).fetch(&HubFile::new("owner/repo", "typo.gguf"), &scene.machine),
        &["typo.gguf", "404"],
    );
    assert_fails(scene.fetch_small(&[("HF_ENDPOINT", "mirror")]), &["HF_ENDPOINT is not an http"]);
}

#[test]
#[cfg(unix)]
fn damage_in_the_cache_is_found_and_repaired() {
    let scene = Scene::new(&[]);
    scene.assert_fetches();
    fs::write(scene.fetch_small(&[]).unwrap(), "403 Forbidden").unwrap();
    scene.machine.put(&scene.blob(), &scene.bytes[..1000]);
    assert_fails(scene.fetch(&[("HF_HUB_OFFLINE", "1")]), &["damaged"]);
    scene.assert_fetches();
    assert_eq!(fs::read(scene.fetch_small(&[]).unwrap()).unwrap(), b"hello\n");
}

#[test]
fn a_blob_from_another_revision_is_not_downloaded_again() {
    let scene = Scene::new(&[]);
    scene.machine.put(&scene.blob(), &scene.bytes);
    scene.assert_fetches();
    assert!(scene.mock.offsets().is_empty());
}

#[test]
fn runs_at_the_same_time_share_one_download() {
    let scene = Scene::new(&[Fault::CutAfter(1000)]);
    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(|| scene.assert_fetches()))));
    assert_eq!(scene.mock.offsets(), [0, 1000]);
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let scene = Scene::new(&[Fault::Status(403)]);
    let token = [("HF_TOKEN", " hf_secret\n")];
    scene.machine.put("cache/huggingface/token", b"hf_from_file\r\n");
    let error = scene.fetch(&token).unwrap_err();
    scene.fetch(&token).unwrap();
    let requests = scene.mock.requests();
    assert!(requests.iter().any(|request| request.to_storage));
    for request in requests {
        assert_eq!(request.authorization.as_deref(), (!request.to_storage).then_some("Bearer hf_secret"));
    }
    let malformed = scene.fetch_small(&[("HF_TOKEN", "hf_secret\nmore")]).unwrap_err();
    let said = format!("{error:?} {malformed:?} {:?} {:?}", scene.machine.notices(), scene.hub(&token));
    assert!(!said.contains("secret"), "{said}");

    scene.fetch_small(&[]).unwrap();
    assert!(
        scene.mock.requests().iter().all(|request| request.authorization.as_deref() == Some("Bearer hf_from_file"))
    );
}

#[test]
fn a_proxy_is_used_and_never_gone_round() {
    let (scene, proxy) = (Scene::new(&[]), Mock::start());
    proxy.add("owner/repo", "main", "small.json", b"by proxy");
    let socks = proxy.endpoint.replace("http://", "socks5://user:secret@");
    let error = scene.fetch_small(&[("ALL_PROXY", &socks)]).unwrap_err().to_string();
    assert!(error.contains("proxy's address") && !error.contains("secret"), "{error}");
    let path = scene.fetch_small(&[("ALL_PROXY", &socks), ("http_proxy", &proxy.endpoint)]).unwrap();
    assert_eq!(fs::read(path).unwrap(), b"by proxy");
    assert!(scene.mock.requests().is_empty() && !proxy.requests().is_empty());

    scene.fetch(&[("HTTP_PROXY", &proxy.endpoint), ("NO_PROXY", "localhost, 127.0.0.1")]).unwrap();
    assert!(proxy.requests().is_empty());
}

#[test]
fn variables_place_the_cache() {
    let machine = Machine::new();
    assert_eq!(machine.hub(&[("HF_HOME", "")]).cache(), machine.path("cache/huggingface/hub"));
    assert_eq!(machine.hub(&[("HF_HOME", "home")]).cache(), "home/hub");
    assert_eq!(machine.hub(&[("HF_HOME", "home"), ("HF_HUB_CACHE", "disk")]).cache(), "disk");
    assert_eq!(machine.hub(&[("HF_HOME", "~/hf")]).cache(), std::env::home_dir().unwrap().join("hf/hub"));
    assert!(!machine.hub(&[("HF_HUB_OFFLINE", "0")]).is_offline());
}

#[test]
fn a_cache_that_cannot_be_written_is_explained() {
    let scene = Scene::new(&[]);
    scene.machine.put("cache/huggingface/hub", b"a file, not a folder");
    assert_fails(scene.fetch(&[]), &["cannot write", "HF_HOME"]);
}

#[test]
fn names_in_any_script_are_escaped() {
    let scene = Scene::new(&[]);
    scene.mock.add("owner/repo", "refs%2Fpr%2F1", "a%20b/%E5%A2%A8%20%231.gguf", b"ink");
    let file = HubFile::parse("hf:owner/repo/a b/墨 #1.gguf@refs/pr/1").unwrap().unwrap();
    let path = scene.hub(&[]).fetch(&file, &scene.machine).unwrap();
    assert!(path.ends_with("a b/墨 #1.gguf") && fs::read(&path).unwrap() == b"ink");
    assert_eq!(scene.machine.hub(&[]).fetch(&file, &scene.machine).unwrap(), path);
}

#[test]
#[ignore = "downloads 1.4 MB from the hub"]
fn the_real_hub_serves_and_resumes() {
    let machine = Machine::new();
    let hub = Hub::from_variables(|name| match name {
        "HF_HUB_CACHE" | "HF_ASSETS_CACHE" => Some(machine.path(name).into()),
        _ => std::env::var_os(name),
    });
    let file = HubFile::new("google-t5/t5-small", "tokenizer.json");
    let path = hub.fetch(&file, &machine).unwrap();
    let (blob, bytes) = (path.canonicalize().unwrap(), fs::read(&path).unwrap());
    assert_eq!(sha256(&bytes), "d2acde0d8d71dd30a711834b07781b9c89feaac33fd332f60507699282740066");

    fs::remove_file(&blob).unwrap();
    fs::write(blob.with_extension("incomplete"), &bytes[..1_000_000]).unwrap();
    machine.transfers();
    assert!(fs::read(hub.fetch(&file, &machine).unwrap()).unwrap() == bytes);
    assert!(machine.transfers().iter().all(|(name, done, _)| name != "tokenizer.json" || *done >= 1_000_000));
}
