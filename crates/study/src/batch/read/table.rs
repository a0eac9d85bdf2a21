//! CSV and TSV, as spreadsheets save them.

use std::cmp::Reverse;

use animaflow_pipeline::settings::{Kind, Spec};
use csv::StringRecord;

use super::{BOM, FENCE};
use crate::batch::entry::{Entry, Key};

/// The header is looked for in this many rows.
pub const MOST_TITLE_ROWS: usize = 100;
const MOST_COLUMNS: usize = 1024;
/// The last stands for none: a single column holds commas that nobody had a reason to quote.
const DELIMITERS: [u8; 5] = [b',', b';', b'\t', b'|', 0];
/// What a spreadsheet saves for a cell that it took for a formula, as it does one that starts with `=`, `+` or `-`.
const FORMULA_ERRORS: [&str; 6] = ["#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#N/A", "#ERROR!"];
/// What stands in the first cell of a spreadsheet's row of sums.
const TOTALS: [&str; 16] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "average",
    "summe",
    "gesamt",
    "ergebnis",
    "totale",
    "totaal",
    "итого",
    "合計",
    "合计",
    "总计",
    "합계",
];

struct Row<'a> {
    line: usize,
    cells: StringRecord,
    source: &'a str,
}

impl Row<'_> {
    fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.trim_start_matches(BOM).trim())
    }

    /// How many cells name a setting, if one of them is `prompt`.
    fn known_columns(&self) -> Option<usize> {
        let keys = || self.cells().take(MOST_COLUMNS).filter(|cell| !cell.is_empty()).flat_map(Key::named);
        (!self.is_comment() && self.cells().take(MOST_COLUMNS).any(names_the_prompt)).then(|| keys().count())
    }

    /// Whether it names nothing but settings, of which one is `prompt`.
    fn is_all_names(&self) -> bool {
        self.known_columns() == Some(self.filled().count())
    }

    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells().filter(|cell| !cell.is_empty())
    }

    fn is_total(&self) -> bool {
        let mut cells = self.filled();
        let is_number = |cell: &str| cell.replace(',', ".").parse::<f64>().is_ok();
        cells
            .next()
            .is_some_and(|first| first.len() < 20 && TOTALS.contains(&first.to_lowercase().trim_end_matches(':')))
            && cells.next().is_some_and(is_number)
            && cells.all(is_number)
    }

    /// `#1 fan` is a prompt.
    fn is_comment(&self) -> bool {
        self.source.starts_with("# ") || self.source.starts_with(FENCE)
    }
}

fn names_the_prompt(cell: &str) -> bool {
    // Failing to name a key is slow, as it looks for the nearest.
    cell.len() < 20 && cell.starts_with(['p', 'P']) && Key::named(cell).is_ok_and(|key| key.name() == "prompt")
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row<'_>> {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let (mut line, mut start) = (1, 0);
    std::iter::from_fn(move || {
        let mut cells = StringRecord::new();
        // Text in memory, cut at ASCII bytes into rows of any length, gives the reader no cause to fail.
        reader.read_record(&mut cells).ok().filter(|more| *more)?;
        let end = reader.position().byte() as usize;
        let read = &text[std::mem::replace(&mut start, end)..end];
        let source = read.trim_start_matches('\n');
        let row = Row { line: line + read.len() - source.len(), cells, source };
        line += read.matches('\n').count();
        Some(row)
    })
}

/// Whether a line of a text file can only be the header of a table of several columns.
pub fn is_header(line: &str) -> bool {
    let is_header_with = |&delimiter: &u8| {
        let Some(row) = rows(line, delimiter).next() else { return false };
        let named = row.cells().filter(|cell| !cell.is_empty()).count();
        named > 1 && row.known_columns().is_some_and(|known| known == named || delimiter == b'\t')
    };
    // Every row is asked about, and making a reader costs more than planning a job.
    let mut pieces = line.split([',', ';', '\t', '|', '"']).map(|piece| piece.trim_start_matches(BOM).trim());
    pieces.any(names_the_prompt) && DELIMITERS.iter().any(is_header_with)
}

pub fn entries(text: &str) -> Box<dyn Iterator<Item = Entry> + '_> {
    let Some((delimiter, header)) = find_header(text) else {
        let message = "no row has a `prompt` column; add a header, or name the file .txt if it is a prompt per line";
        return Box::new((!text.trim().is_empty()).then(|| Entry::broken(1, message)).into_iter());
    };
    let is_title = |row: &Row| row.line < header.line && !row.is_comment() && row.filled().next().is_some();
    let title = rows(text, delimiter).take(MOST_TITLE_ROWS).find(is_title);
    let title = title.map(|row| {
        Entry::passed_over(row.line, format!("the rows above the header on line {} are passed over", header.line))
    });
    let (first_line, mut keys) = (header.line, Vec::new());
    let body = rows(text, delimiter).filter(move |row| row.line >= first_line).filter_map(move |row| {
        // Joining files brings further headers.
        if row.line == first_line || row.is_all_names() || row.cells().eq(header.cells()) {
            let broken;
            (keys, broken) = columns(&row);
            return Some(broken).filter(|entry| !entry.problems.is_empty());
        }
        if is_header(row.source) {
            let message = format!(
                "this is a second header, unlike that on line {first_line}; give the rows one header, or split the file"
            );
            return Some(Entry::broken(row.line, message));
        }
        let entry = entry(&row, &keys, delimiter);
        match row.filled().count() {
            _ if !has_sound_quotes(row.source, delimiter) => Some(entry),
            2.. if row.is_comment() && entry.problems.is_empty() => Some(Entry::passed_over(
                row.line,
                "a row that starts with \"# \" is passed over; put that cell in quotes to make it a job",
            )),
            count if count == 0 || row.is_comment() => None,
            _ if row.is_total() => Some(Entry::passed_over(row.line, "a row of totals is passed over")),
            _ => Some(entry),
        }
    });
    Box::new(title.into_iter().chain(body))
}

/// The first row with a `prompt` column. A title that happens to be "Prompt" yields to a wider header just below it.
fn find_header(text: &str) -> Option<(u8, Row<'_>)> {
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        let rows = rows(text, delimiter).take(MOST_TITLE_ROWS).filter(move |row| delimiter == 0 || row.cells.len() > 1);
        rows.filter_map(move |row| Some((row.known_columns()?, delimiter, row)))
    });
    let is_title = |row: &Row| {
        text.lines().skip(row.line).find(|line| line.contains(char::is_alphanumeric)).is_some_and(is_header)
    };
    let best = candidates.min_by_key(|(known, _, row)| (*known == 1 && is_title(row), row.line, Reverse(*known)));
    best.map(|(_, delimiter, row)| (delimiter, row))
}

/// Each column's key, or `None` if it has no name, and an entry with what is wrong with the header.
fn columns(header: &Row) -> (Vec<Option<Key>>, Entry) {
    let (mut columns, mut broken) = (Vec::<Option<Key>>::new(), Entry::at(header.line));
    for cell in header.cells().take(MOST_COLUMNS) {
        let is_repeated = |key: &Key| columns.iter().flatten().any(|earlier| earlier.name() == key.name());
        let key = match Key::named(cell) {
            _ if cell.is_empty() => None,
            Ok(key) if key.is_repeatable() || !is_repeated(&key) => Some(key),
            Ok(key) => {
                broken.refuse(header.line, format!("two columns give {}; keep one", key.name()));
                Some(Key::Note)
            }
            Err(error) => {
                broken.refuse(header.line, format!("{error} (a column whose name starts with # is passed over)"));
                Some(Key::Note)
            }
        };
        columns.push(key);
    }
    (columns, broken)
}

fn entry(row: &Row, columns: &[Option<Key>], delimiter: u8) -> Entry {
    if !has_sound_quotes(row.source, delimiter) {
        return Entry::broken(
            row.line,
            r#"a cell that starts with " must end with one; write "" for a quote inside it"#,
        );
    }
    let mut entry = Entry::at(row.line);
    for (index, cell) in row.cells().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        let result = match columns.get(index).copied().flatten() {
            Some(Key::Note) => Ok(()),
            Some(key) if FORMULA_ERRORS.contains(&cell) => Err(anyhow::anyhow!(
                "{}: a spreadsheet has replaced the text with {cell}; format the column as text and enter it again",
                key.name()
            )),
            Some(key) => entry.try_set(key, &with_decimal_point(key, cell)),
            // The row numbers that pandas and R write.
            None if index == 0 && cell.parse::<u64>().is_ok() => Ok(()),
            None => {
                let remedy = format!("name it, or put quotes around a cell that holds {:?}", char::from(delimiter));
                return Entry::broken(row.line, format!("column {} has no name in the header; {remedy}", index + 1));
            }
        };
        if let Err(error) = result {
            entry.refuse(row.line, error);
        }
    }
    entry
}

/// `4,5` is how spreadsheets in many countries write 4.5.
fn with_decimal_point(key: Key, cell: &str) -> String {
    let number = match key {
        Key::Setting(Spec { kind: Kind::PathAndStrength, .. }) => {
            cell.rsplit_once(':').map_or("", |(_, strength)| strength)
        }
        Key::Setting(Spec { kind: Kind::Whole | Kind::Number | Kind::FactorOrSize, .. }) | Key::BatchSize => cell,
        _ => "",
    };
    let pointed = number.replacen(',', ".", 1);
    match pointed.trim_end_matches(['x', 'X', '×']).trim().parse::<f64>() {
        Ok(_) => format!("{}{pointed}", &cell[..cell.len() - number.len()]),
        Err(_) => cell.to_owned(),
    }
}

/// The csv crate lets an unclosed quote swallow the rows after it, and drops the quotes of `"STOP" sign`.
fn has_sound_quotes(source: &str, delimiter: u8) -> bool {
    enum Place {
        Start,
        Plain,
        Quoted,
        AfterQuote,
        AfterCell,
    }
    let end = source.trim_start_matches(BOM).bytes().try_fold(Place::Start, |place, byte| match (place, byte) {
        (Place::Start | Place::AfterQuote, b'"') => Some(Place::Quoted),
        (Place::Quoted, b'"') => Some(Place::AfterQuote),
        (Place::Quoted, _) => Some(Place::Quoted),
        _ if byte == delimiter || byte == b'\n' => Some(Place::Start),
        (Place::AfterQuote | Place::AfterCell, _) => (byte == b' ').then_some(Place::AfterCell),
        (Place::Start | Place::Plain, _) => Some(Place::Plain),
    });
    !matches!(end, None | Some(Place::Quoted))
}
