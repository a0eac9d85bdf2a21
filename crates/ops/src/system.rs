//! The questions to the operating system that have no safe wrapper.
#![allow(unsafe_code)]

/// Whether the process was told to ignore this signal, as `nohup` does with a hang-up.
#[cfg(unix)]
pub fn is_signal_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only writes the current one into it.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// When the file or anything about it last changed. Unlike its other times, no copying tool puts this one back.
#[cfg(windows)]
pub fn change_time(path: &std::path::Path) -> Option<i64> {
    use std::os::windows::fs::OpenOptionsExt;
    use std::os::windows::io::AsRawHandle;

    use windows_sys::Win32::Storage::FileSystem::{FILE_BASIC_INFO, FileBasicInfo, GetFileInformationByHandleEx};
    // With no access asked for, this keeps no other program from writing the file.
    let file = std::fs::File::options().access_mode(0).open(path).ok()?;
    let (mut about, size) = (FILE_BASIC_INFO::default(), size_of::<FILE_BASIC_INFO>() as u32);
    // SAFETY: the handle is open, and the buffer has the type and the size that this class asks for.
    let is_known =
        unsafe { GetFileInformationByHandleEx(file.as_raw_handle(), FileBasicInfo, (&raw mut about).cast(), size) };
    (is_known != 0).then_some(about.ChangeTime)
}
