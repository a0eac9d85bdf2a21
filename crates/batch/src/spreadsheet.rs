//! CSV that spreadsheets show as it was written.

use anyhow::Result;

/// One record, with its line break.
pub fn csv_line(cells: impl IntoIterator<Item = String>) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    writer.write_record(cells)?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Excel reads UTF-8 only after a byte order mark. Scripts have to know of one, so a table in ASCII goes without.
pub fn with_byte_order_mark(table: String) -> String {
    if table.is_ascii() { table } else { format!("\u{feff}{table}") }
}

/// A spreadsheet would run some texts as formulas. An apostrophe in front keeps them text.
pub fn text_cell(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !text.parse().is_ok_and(f64::is_finite) { format!("'{text}") } else { text.to_owned() }
}
