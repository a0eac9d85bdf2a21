//! What a batch's gallery and a sweep's report share: search, picks, the full-size view and a picture's command.
//!
//! The pages are opened as files, where a script may fetch nothing. So each holds its data, its style and its script.

mod card;
mod remake;

use anyhow::Result;
use minijinja::{Value, context};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub use self::card::{Card, Packed, Place};

const HEAD: &str = concat!(
    r#"<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src 'self' file: data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="generator" content="animaflow "#,
    env!("CARGO_PKG_VERSION"),
    "\">\n<link rel=\"icon\" href=\"data:,\">\n<style>\n",
    include_str!("viewer.css"),
    "</style>"
);
const SCRIPT: &str =
    concat!(include_str!("remake.js"), include_str!("search.js"), include_str!("picks.js"), include_str!("viewer.js"));
const NOT_IN_A_LINK: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// A page's `head`, its `controls` and its `script`, which ends with the page's own.
pub fn parts(cards: &Packed, own_script: &str) -> Result<Value> {
    // Without a `<`, no text can end the element.
    let data = serde_json::to_string(cards)?.replace('<', "\\u003c");
    let script = format!(
        "<script type=\"application/json\" id=\"cards\">{data}</script>\n<script type=\"module\">\n{SCRIPT}{own_script}</script>"
    );
    Ok(context! {
        head => Value::from_safe_string(HEAD.to_owned()),
        controls => Value::from_safe_string(include_str!("controls.html").to_owned()),
        script => Value::from_safe_string(script),
    })
}

/// The address of a file in the page's folder.
pub fn link(file: &str) -> Value {
    Value::from_safe_string(format!("./{}", utf8_percent_encode(file, NOT_IN_A_LINK)))
}
