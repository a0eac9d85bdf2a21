//! Mappings that outlast their files' bytes. Reading past the end of a file that was cut short raises SIGBUS, which
//! would end the process. The handler puts zeros in the mapping's place and notes the loss, so that only the job fails.
//! Windows lets nobody cut a mapped file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::Mmap;

pub struct Mapping(pub Mmap);

struct Watched {
    /// Empty once a lost mapping has been dropped.
    addresses: Range<usize>,
    path: PathBuf,
    is_lost: bool,
}

/// The handler may wait for this lock, because no thread reads a mapping while it holds it.
fn watched() -> MutexGuard<'static, Vec<Watched>> {
    static WATCHED: Mutex<Vec<Watched>> = Mutex::new(Vec::new());
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn lost_mappings(path: &Path) -> usize {
    watched().iter().filter(|mapping| mapping.is_lost && mapping.path == path).count()
}

impl Mapping {
    pub fn new(path: &Path, file: &File) -> io::Result<Self> {
        #[cfg(unix)]
        handle_bus_errors();
        // SAFETY: the mapping is read-only. As with every loader, its bytes change if the file is rewritten in place.
        let map = unsafe { Mmap::map(file)? };
        let addresses = map.as_ptr().addr()..map.as_ptr().addr() + map.len();
        watched().push(Watched { addresses, path: path.to_owned(), is_lost: false });
        Ok(Self(map))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        watched().retain_mut(|mapping| {
            let is_this = mapping.addresses.start == self.0.as_ptr().addr();
            if is_this {
                mapping.addresses = 0..0;
            }
            !is_this || mapping.is_lost
        });
    }
}

#[cfg(unix)]
fn handle_bus_errors() {
    extern "C" fn handle(signal: i32, about: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the system passes a valid `about`. The zeros replace pages that a live `Mapping` owns, and no others.
        unsafe {
            let address = (*about).si_addr().addr();
            if let Some(mapping) = watched().iter_mut().find(|mapping| mapping.addresses.contains(&address)) {
                let (start, length) = (mapping.addresses.start as *mut libc::c_void, mapping.addresses.len());
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
                mapping.is_lost = true;
                if libc::mmap(start, length, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                    return;
                }
            }
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    static INSTALLED: std::sync::Once = std::sync::Once::new();
    // SAFETY: all zeros are a valid `sigaction`, and `handle` has the form that `SA_SIGINFO` asks for.
    INSTALLED.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handle as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    });
}
