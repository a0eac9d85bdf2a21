//! The one question about signals that has no safe wrapper.
#![allow(unsafe_code)]

/// Whether the process was told to ignore this signal, as `nohup` does with a hang-up.
pub fn is_signal_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only writes the current one into it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
