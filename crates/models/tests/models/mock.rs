//! A hub on loopback ports. Like the real one, it sends large files to a storage server and small ones to itself.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use sha1::{Digest, Sha1};

use crate::support::{hex, sha256};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What goes wrong with one download.
#[derive(Clone, Copy)]
pub enum Fault {
    CutAfter(usize),
    StallAfter(usize),
    Status(u16),
    Headers(u16, &'static str),
    /// With status 200, and this content type.
    ErrorPage(&'static str),
    FlipABit,
    IgnoreRange,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub to_storage: bool,
    pub method: String,
    pub path: String,
    pub offset: Option<usize>,
    pub authorization: Option<String>,
}

#[derive(Default)]
pub struct State {
    /// So many requests get no answer at all.
    pub dropped: usize,
    files: HashMap<String, Vec<u8>>,
    /// Each takes one request for a file's bytes.
    pub faults: VecDeque<Fault>,
    /// Each takes one request for a file's metadata.
    pub metadata_faults: VecDeque<Fault>,
    pub requests: Vec<Request>,
}

#[derive(Clone)]
pub struct Mock {
    pub endpoint: String,
    storage: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start() -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [endpoint, storage] =
            listeners.each_ref().map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let mock = Self { endpoint, storage, state: Arc::default() };
        for (listener, is_storage) in listeners.into_iter().zip([false, true]) {
            let mock = mock.clone();
            std::thread::spawn(move || {
                for stream in listener.incoming() {
                    let mock = mock.clone();
                    std::thread::spawn(move || mock.serve(&stream.unwrap(), is_storage));
                }
            });
        }
        mock
    }

    /// `path` is as it stands in a request.
    pub fn add(&self, repository: &str, revision: &str, path: &str, bytes: &[u8]) {
        self.state().files.insert(format!("/{repository}/resolve/{revision}/{path}"), bytes.to_vec());
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }

    /// Where each download from the storage server started.
    pub fn offsets(&self) -> Vec<usize> {
        self.requests().iter().filter(|request| request.to_storage).map(|request| request.offset.unwrap_or(0)).collect()
    }

    fn serve(&self, mut stream: &TcpStream, to_storage: bool) {
        let lines: Vec<_> =
            BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            let mut fields = lines.iter().filter_map(|line| line.split_once(": "));
            fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
        };
        let words: Vec<_> = lines[0].split(' ').collect();
        let request = Request {
            to_storage,
            method: words[0].to_owned(),
            // A request to a proxy holds the whole address. The mock answers it itself.
            path: words[1].parse::<ureq::http::Uri>().unwrap().path().to_owned(),
            offset: header("range")
                .map(|range| range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap()),
            authorization: header("authorization"),
        };
        self.state().requests.push(request.clone());
        if self.state().dropped > 0 {
            self.state().dropped -= 1;
            return;
        }
        let Answer { status, headers, body, fault } = self.answer(&request);
        let head =
            format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
        let sent = match fault {
            _ if request.method == "HEAD" => 0,
            Some(Fault::CutAfter(length) | Fault::StallAfter(length)) => length,
            _ => body.len(),
        };
        // The client may hang up on an answer that it does not want.
        let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
        if let Some(Fault::StallAfter(_)) = fault {
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    }

    fn answer(&self, request: &Request) -> Answer {
        let mut state = self.state();
        let direct = request.path.strip_prefix("/bytes");
        let Some(mut body) = state.files.get(direct.unwrap_or(&request.path)).cloned() else {
            return Answer::page(404, "text/plain");
        };
        let fault = match (request.method.as_str(), direct) {
            ("HEAD", None) => state.metadata_faults.pop_front(),
            ("GET", Some(_)) => state.faults.pop_front(),
            _ => None,
        };
        match fault {
            Some(Fault::Status(status)) => return Answer::page(status, "text/html"),
            Some(Fault::Headers(status, headers)) => {
                return Answer { headers: headers.into(), ..Answer::page(status, "") };
            }
            Some(Fault::ErrorPage(kind)) => return Answer::page(200, kind),
            Some(Fault::FlipABit) => *body.last_mut().unwrap() ^= 1,
            _ => {}
        }
        let (size, path) = (body.len(), &request.path);
        let (status, headers, body) = match (direct, request.offset) {
            (None, _) if path.ends_with(".json") => {
                let id = hex(&Sha1::new_with_prefix(format!("blob {size}\0")).chain_update(&body).finalize());
                (
                    307,
                    format!("Location: /bytes{path}\r\nX-Repo-Commit: {COMMIT}\r\nX-Linked-ETag: \"{id}\"\r\n"),
                    vec![],
                )
            }
            (None, _) => {
                let location = format!("Location: {}/bytes{path}?signature=secret\r\n", self.storage);
                let linked = format!("X-Linked-ETag: \"{}\"\r\nX-Linked-Size: {size}\r\n", sha256(&body));
                (302, format!("{location}X-Repo-Commit: {COMMIT}\r\n{linked}"), b"Found".to_vec())
            }
            (Some(_), Some(offset)) if !matches!(fault, Some(Fault::IgnoreRange)) => {
                (206, format!("Content-Range: bytes {offset}-{}/{size}\r\n", size - 1), body.split_off(offset))
            }
            (Some(_), _) => (200, format!("ETag: \"{}\"\r\n", "f".repeat(64)), body),
        };
        Answer { status, headers, body, fault }
    }
}

struct Answer {
    status: u16,
    headers: String,
    body: Vec<u8>,
    fault: Option<Fault>,
}

impl Answer {
    fn page(status: u16, kind: &str) -> Self {
        Self { status, headers: format!("Content-Type: {kind}\r\n"), body: b"Please sign in".to_vec(), fault: None }
    }
}
