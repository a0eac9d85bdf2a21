//! Names for pictures.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::bad_input;
use crate::codec::Format;

const SLUG_BYTES: usize = 60;

/// The first words of a text, in any script, with nothing that a shell or a file system would interpret.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let joined = words.take(SLUG_BYTES).collect::<Vec<_>>().join("-").to_lowercase();
    match joined[..joined.floor_char_boundary(SLUG_BYTES)].trim_end_matches('-') {
        "" => "picture".to_owned(),
        slug => slug.to_owned(),
    }
}

/// `night.png` and `2` give `night-2.png`.
pub fn numbered(path: &Path, number: impl std::fmt::Display) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{number}."));
    name.push(path.extension().unwrap_or_default());
    path.with_file_name(name)
}

/// The name, with the ending of `format` unless it has that of another.
pub fn with_format(path: &Path, format: Format) -> Result<PathBuf> {
    const OTHERS: [&str; 7] = ["gif", "bmp", "tif", "tiff", "avif", "jxl", "heic"];
    if path.extension().is_some_and(|ending| OTHERS.iter().any(|other| ending.eq_ignore_ascii_case(other))) {
        bad_input!("{}: that format is not written; end the name in .png, .jpg or .webp", path.display());
    }
    Ok(if Format::of_name(path).is_some() { path.to_owned() } else { path.with_added_extension(format.to_string()) })
}

/// Why this system cannot have a file or a folder of this name.
pub fn flaw(name: &str) -> Option<&'static str> {
    flaw_on_windows(name).filter(|_| cfg!(windows))
}

/// By Microsoft's "Naming Files, Paths, and Namespaces".
fn flaw_on_windows(name: &str) -> Option<&'static str> {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_lowercase();
    let port = stem.strip_prefix("com").or(stem.strip_prefix("lpt"));
    let is_port = port.is_some_and(|digit| digit.chars().count() == 1 && "0123456789¹²³".contains(digit));
    match name {
        _ if is_port || ["con", "prn", "aux", "nul", "conin$", "conout$"].contains(&stem.as_str()) => {
            Some("is a device's name on Windows")
        }
        _ if name.contains(['<', '>', ':', '"', '|', '?', '*']) => {
            Some("holds one of < > : \" | ? *, which Windows forbids")
        }
        _ => name.ends_with([' ', '.']).then_some("ends in a space or a dot, which Windows drops"),
    }
}

/// A folder is one that exists, or a name that ends in a separator.
pub fn is_folder(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

/// No shell expands the `~` of `--model=~/x`, of a prompt file or of a `.env` file.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::flaw_on_windows;

    #[test]
    fn windows_forbids_devices_and_some_marks() {
        for name in ["con", "NUL.png", "com1.tar.png", "LPT²", "aux .png", "a:b", "what?", "dot.", "space "] {
            assert!(flaw_on_windows(name).is_some(), "{name}");
        }
        for name in ["console", "com10", "a.con", "com", "night (2).png", "猫"] {
            assert_eq!(flaw_on_windows(name), None);
        }
    }
}
