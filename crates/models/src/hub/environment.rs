//! The variables that Python's `huggingface_hub` reads, with the same meanings.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use animaflow_anima::Source;
use animaflow_files::naming::expand_home;

use super::proxy::Proxies;
use crate::hash::{Algorithm, FileHash};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// The Hugging Face hub, and this machine's cache of it.
#[derive(Clone)]
pub struct Hub {
    pub(super) cache: PathBuf,
    pub(super) endpoint: String,
    pub(super) offline: bool,
    pub(super) token: Option<String>,
    pub(super) proxies: Proxies,
    pub(super) metadata_timeout: Duration,
    pub(super) download_timeout: Duration,
    /// The wait before the second try. Each further try waits twice as long.
    pub(super) pause: Duration,
    hash_folders: Vec<PathBuf>,
}

impl Hub {
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// As [`Hub::from_env`], with other variables than the process's own.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Self {
        let variable = |name: &str| lookup(name).filter(|value| !value.is_empty());
        let path = |name: &str| variable(name).map(expand_home);
        let text = |name: &str| variable(name).map(|value| value.to_string_lossy().trim().to_owned());
        let is_on = |value: String| ["1", "ON", "YES", "TRUE"].contains(&value.to_uppercase().as_str());
        let timeout = |name: &str| {
            let seconds = text(name).and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
            seconds.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT)
        };

        let user_cache = path("XDG_CACHE_HOME").unwrap_or_else(|| expand_home("~/.cache"));
        let home = path("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let assets = path("HF_ASSETS_CACHE").unwrap_or_else(|| home.join("assets"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = (text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN"))).or_else(|| {
            Some(std::fs::read_to_string(token_file).ok()?.trim_start_matches('\u{feff}').trim().to_owned())
        });
        Self {
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home.join("hub")),
            endpoint: text("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').to_owned(),
            offline: text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")).is_some_and(is_on),
            token: token.filter(|token| !token.is_empty() && !text("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_on)),
            proxies: Proxies::from_variables(text),
            metadata_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
            pause: Duration::from_millis(500),
            // Beside the cache, so that a container which mounts it has them too; a shared cache may be read-only.
            hash_folders: [assets, user_cache].map(|folder| folder.join("animaflow").join("hashes")).into(),
        }
    }

    /// Sets the wait before a failed request is first tried again.
    pub fn with_pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    pub fn cache(&self) -> &Path {
        &self.cache
    }

    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// A hash that is remembered beside this cache. It is computed when it is first asked for.
    pub(crate) fn hash(&self, source: Source, algorithm: Algorithm) -> FileHash {
        FileHash::new(source, algorithm, self.hash_folders.clone())
    }
}

impl FileHash {
    /// Computes the file's SHA-256 in the background.
    pub fn start(source: &Source) -> Self {
        Self::start_in(&Hub::from_env(), source)
    }

    pub fn start_in(hub: &Hub, source: &Source) -> Self {
        hub.hash(source.clone(), Algorithm::Sha256).in_background()
    }

    /// As [`start`](Self::start), for what follows a safetensors file's header.
    pub fn start_after_header(source: &Source) -> Self {
        Hub::from_env().hash(source.clone(), Algorithm::AfterHeader).in_background()
    }
}

/// Leaves out the token, and the addresses, which may hold passwords.
impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Hub").field("cache", &self.cache).field("offline", &self.offline).finish_non_exhaustive()
    }
}
