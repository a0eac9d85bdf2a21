//! CSV and TSV, as spreadsheets save them.

use std::cmp::Reverse;

use animaflow_job::Setting;
use animaflow_job::options::Kind;
use csv::StringRecord;

use crate::entry::{Entry, Key};

const BOM: char = '\u{feff}';
/// The header is looked for in this many rows.
const MOST_TITLE_ROWS: usize = 100;
const MOST_COLUMNS: usize = 1024;
/// The last stands for none: a single column holds commas that nobody had a reason to quote.
const DELIMITERS: [u8; 5] = [b',', b';', b'\t', b'|', 0];
/// What a spreadsheet saves for a cell that it took for a formula, as it does one that starts with `=`, `+` or `-`.
const FORMULA_ERRORS: [&str; 6] = ["#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#N/A", "#ERROR!"];
/// What stands in the first cell of a spreadsheet's row of sums.
const TOTALS: &str =
    "total|totals|grand total|subtotal|sum|average|summe|gesamt|totale|totaal|итого|合計|合计|总计|합계";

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
        self.cells().take(MOST_COLUMNS).any(names_the_prompt).then(|| keys().count())
    }

    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells().filter(|cell| !cell.is_empty())
    }

    /// Whether it may be no job: a row of totals, or a comment. `#1 fan` is a prompt, and so is any cell in quotes.
    fn is_doubtful(&self) -> bool {
        let cells: Vec<_> = self.filled().collect();
        let is_number = |cell: &&str| cell.replace(',', ".").parse::<f64>().is_ok();
        let is_total = |first: &str| TOTALS.split('|').any(|word| word == first.to_lowercase().trim_end_matches(':'));
        let has_totals = cells.len() > 1 && cells[1..].iter().all(is_number) && is_total(cells[0]);
        has_totals && !self.source.starts_with('"') || self.source.starts_with("# ") || self.source.starts_with("```")
    }
}

fn names_the_prompt(cell: &str) -> bool {
    // Failing to name a key is slow, as it looks for the nearest.
    cell.len() < 20
        && cell.starts_with(['p', 'P'])
        && Key::named(cell).is_ok_and(|key| key == Key::Setting(Setting::Prompt))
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

/// Whether a line can only be the header of a table of several columns.
pub fn is_header(line: &str) -> bool {
    let is_header_with = |&delimiter: &u8| {
        let Some(row) = rows(line, delimiter).next() else { return false };
        let named = row.filled().count();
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
    let title = rows(text, delimiter).take_while(|row| row.line < header.line).find(|row| row.filled().count() > 0);
    let why = format!("the rows above the header on line {} are ignored", header.line);
    let (keys, broken) = columns(&header);
    let head = title
        .map(|row| Entry::ignored(row.line, why))
        .into_iter()
        .chain(Some(broken).filter(|it| !it.problems.is_empty()));
    let body = rows(text, delimiter).filter_map(move |row| match row {
        // Joining files repeats their header.
        _ if row.line < header.line || row.filled().count() == 0 || row.cells().eq(header.cells()) => None,
        _ if is_header(row.source) => Some(Entry::broken(
            row.line,
            format!(
                "this is a second header, unlike that on line {}; give the rows one header, or split the file",
                header.line
            ),
        )),
        _ if row.is_doubtful() => Some(Entry::broken(
            row.line,
            "this may be a job, or totals or a comment; remove the row, or put its first cell in quotes",
        )),
        _ => Some(entry(&row, &keys, delimiter)),
    });
    Box::new(head.chain(body))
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
        let is_repeated = |key: &Key| columns.iter().flatten().any(|earlier| earlier == key);
        let key = match Key::named(cell) {
            _ if cell.is_empty() => None,
            Ok(key) if key.is_repeatable() || !is_repeated(&key) => Some(key),
            Ok(key) => {
                broken.refuse(header.line, format!("two columns give {}; keep one", key.name()));
                Some(Key::Note)
            }
            Err(error) => {
                broken.refuse(header.line, format!("{error} (a column whose name starts with # is ignored)"));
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
        Key::Setting(setting) if setting.kind == Kind::PathAndStrength => {
            cell.rsplit_once(':').map_or("", |(_, strength)| strength)
        }
        Key::Setting(setting) if matches!(setting.kind, Kind::Whole | Kind::Number | Kind::FactorOrSize) => cell,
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
