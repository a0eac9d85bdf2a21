//! Requests to the hub.
//!
//! The client is ours because hf-hub's cannot do what a 4 GB download needs: it checks no hash, gives up on a mirror that
//! ignores ranges, does not wait as `RateLimit` asks, and hides the hub's own messages. Its cache layout is shared.

use std::io::ErrorKind::{ConnectionAborted, ConnectionReset, UnexpectedEof};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ureq::http::{Method, Request, Response, StatusCode, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Timeout};

use super::environment::Hub;
use super::file::{HubFile, is_commit};

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// No message holds a whole address: those of downloads are signed, and the endpoint's may have a password.
#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("cannot reach {0}: {1}; check the network, and HTTPS_PROXY or HF_ENDPOINT if they are set")]
    Unreachable(String, String),
    #[error("the hub has no such file (404{0}); check the repository, the path and the revision")]
    NotFound(String),
    #[error("the hub refused ({0}{1}); check the repository's name, and HF_TOKEN if it is private or gated")]
    Refused(StatusCode, String),
    /// Worth another try, after the time that the server asks for if it does.
    #[error("{0}; run again to go on from where it stopped")]
    Transient(String, Option<Duration>),
    #[error("{0}; check for a proxy or a sign-in page in the way, and HF_ENDPOINT if it is set")]
    NotTheFile(String),
    #[error("cannot write to the cache: {0}; make room there, or set HF_HOME to another folder")]
    Cache(#[from] std::io::Error),
}

/// What the hub says of a file.
#[derive(Debug)]
pub struct FileMetadata {
    pub commit: String,
    /// Its hash, from any hub or mirror that follows the protocol.
    pub etag: String,
    pub size: u64,
}

pub struct Client<'a> {
    pub hub: &'a Hub,
    agent: Agent,
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub) -> Self {
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds with a C compiler alone")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("animaflow/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT));
        Self { hub, agent: config.build().new_agent() }
    }

    pub fn ask(&self, file: &HubFile) -> Result<FileMetadata, HubError> {
        let (mut commit, mut etag, mut size) = (is_commit(&file.revision).then(|| file.revision.clone()), None, None);
        // The hub states these on its redirect. The storage that it redirects to has tags of its own.
        let response = self.send(Method::HEAD, file, 0, |response| {
            commit = commit.take().or_else(|| text(response, "x-repo-commit"));
            etag = etag.take().or_else(|| text(response, "x-linked-etag"));
            size = size.take().or_else(|| text(response, "x-linked-size"));
            commit.is_some() && etag.is_some() && size.is_some()
        })?;
        let etag = etag.or_else(|| text(&response, "etag")).map(|etag| blob_name(&etag));
        let size = size.or_else(|| text(&response, "content-length")).and_then(|size| size.parse().ok());
        match (commit.filter(|commit| is_commit(commit)), etag.filter(|etag| !etag.is_empty()), size) {
            (Some(commit), Some(etag), Some(size)) => Ok(FileMetadata { commit, etag, size }),
            _ => Err(HubError::NotTheFile("the answer lacks the file's commit, hash or size".into())),
        }
    }

    /// Asks for the bytes from `offset` on, and says where those of the answer start.
    pub fn open(&self, file: &HubFile, offset: u64, size: u64) -> Result<(u64, Body), HubError> {
        let response = self.send(Method::GET, file, offset, |_| false)?;
        let start = match response.status() {
            StatusCode::PARTIAL_CONTENT => text(&response, "content-range")
                .and_then(|range| range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok())
                .filter(|&start| start <= offset),
            _ => response.body().content_length().is_none_or(|length| length == size).then_some(0),
        };
        let wrong = || HubError::NotTheFile(format!("the answer is not the {size} bytes that the hub stated"));
        Ok((start.ok_or_else(wrong)?, response.into_body()))
    }

    /// Follows redirects until `is_enough`. They are followed here because only the hub itself may see the token.
    fn send(
        &self,
        method: Method,
        file: &HubFile,
        offset: u64,
        mut is_enough: impl FnMut(&Response<Body>) -> bool,
    ) -> Result<Response<Body>, HubError> {
        let mut address = absolute(&file.url(&self.hub.endpoint)).ok_or_else(|| {
            HubError::Unreachable("the hub".into(), "HF_ENDPOINT is not an http or https address".into())
        })?;
        let home = origin(&address);
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(&method, &address, offset, origin(&address) == home)?;
            let (status, own_words) = (response.status(), text(&response, "x-error-message"));
            let remark = own_words.map(|words| format!(": {:.300}", words.trim_end_matches('.'))).unwrap_or_default();
            let answered = || format!("{} answered {status}{remark}", host(&address));
            match status.as_u16() {
                200..=299 if response.body().mime_type() == Some("text/html") && !file.path.ends_with(".html") => {
                    return Err(HubError::NotTheFile(format!("{} sent a web page", host(&address))));
                }
                200..=399 if is_enough(&response) || status.is_success() => return Ok(response),
                300..=399 => {
                    let next = text(&response, "location").and_then(|location| join(&address, &location));
                    address = next.ok_or_else(|| HubError::NotTheFile("a redirect leads nowhere".into()))?;
                }
                401 | 403 => return Err(HubError::Refused(status, remark)),
                404 => return Err(HubError::NotFound(remark)),
                408 | 429 | 500.. => return Err(HubError::Transient(answered(), asked_wait(&response))),
                _ => return Err(HubError::NotTheFile(answered())),
            }
        }
        Err(HubError::NotTheFile("the redirects do not end".into()))
    }

    fn send_once(&self, method: &Method, address: &Uri, offset: u64, is_hub: bool) -> Result<Response<Body>, HubError> {
        let mut request = Request::builder().method(method).uri(address).header(header::ACCEPT_ENCODING, "identity");
        if offset > 0 {
            request = request.header(header::RANGE, format!("bytes={offset}-"));
        }
        if let Some(token) = self.hub.token.as_ref().filter(|_| is_hub) {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let unreachable = |cause: String| HubError::Unreachable(host(address), cause);
        let request =
            request.body(()).map_err(|_| unreachable("HF_TOKEN holds characters that no token has".into()))?;
        let timeout = Some(if method == Method::HEAD { self.hub.metadata_timeout } else { self.hub.download_timeout });
        let proxy = self.hub.proxies.towards(address).map_err(|cause| unreachable(cause.into()))?;
        let request =
            self.agent.configure_request(request).proxy(proxy).timeout_recv_response(timeout).timeout_per_read(timeout);
        let dropped = || HubError::Transient(format!("{} dropped the request", host(address)), None);
        self.agent.run(request.build()).map_err(|error| match error {
            ureq::Error::BadUri(_) => unreachable("its address is malformed".into()),
            ureq::Error::Io(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset | ConnectionAborted) => {
                dropped()
            }
            ureq::Error::Timeout(Timeout::RecvResponse) => dropped(),
            ureq::Error::Io(error) => unreachable(error.to_string()),
            error => unreachable(error.to_string()),
        })
    }
}

fn text(response: &Response<Body>, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.trim().to_owned())
}

/// From `RateLimit: "api";r=0;t=55`, or from `Retry-After`, which is seconds or a date.
fn asked_wait(response: &Response<Body>) -> Option<Duration> {
    let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    let until = |date: &str| httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).ok();
    let limit = text(response, "ratelimit").filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS);
    let reset =
        limit.and_then(|limit| limit.split([';', ',']).find_map(|part| seconds(part.trim().strip_prefix("t=")?)));
    reset.or_else(|| text(response, "retry-after").and_then(|after| seconds(&after).or_else(|| until(&after))))
}

/// An entity tag without its quotes, fit to be a file's name.
fn blob_name(etag: &str) -> String {
    let letters = etag.trim_start_matches("W/").chars();
    letters.filter(|&letter| letter.is_ascii_alphanumeric() || letter == '-').take(128).collect()
}

fn absolute(address: &str) -> Option<Uri> {
    let address: Uri = address.parse().ok()?;
    (matches!(address.scheme_str(), Some("http" | "https")) && address.host().is_some()).then_some(address)
}

fn host(address: &Uri) -> String {
    address.host().unwrap_or_default().to_owned()
}

fn origin(address: &Uri) -> (Option<String>, String, Option<u16>) {
    (address.scheme_str().map(str::to_owned), host(address).to_lowercase(), address.port_u16())
}

fn join(base: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (base.scheme_str()?, base.authority()?);
    absolute(location).or_else(|| {
        absolute(&match location.as_bytes() {
            [b'/', b'/', ..] => format!("{scheme}:{location}"),
            [b'/', ..] => format!("{scheme}://{authority}{location}"),
            _ => format!("{scheme}://{authority}{}/{location}", base.path().rsplit_once('/')?.0),
        })
    })
}
