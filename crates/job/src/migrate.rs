//! What earlier releases stored, turned into today's form as it is read.

use crate::options::Setting;
use crate::record::Record;

/// 0.2.0's manual had `[model.NAME]` and `[preset.NAME]`, which TOML forbids beside `model = ...` and `preset = ...`.
pub fn config(text: &str) -> String {
    let plural = |line: &str| {
        let inside = line.trim_start().strip_prefix('[')?.trim_start();
        let (table, rest) = inside.split_at(inside.find(['.', ']'])?);
        let table = table.trim().trim_matches(['"', '\'']).to_lowercase();
        ["model", "preset"].contains(&table.as_str()).then(|| format!("[{table}s{rest}"))
    };
    text.split_inclusive('\n').map(|line| plural(line).unwrap_or_else(|| line.to_owned())).collect()
}

/// Up to 0.2.0, attention was exact beside 8-bit layers too, and a record did not say so.
pub fn record(record: &mut Record) {
    if record.settings.get(Setting::Dtype.name).is_some_and(|dtype| dtype == "int8") {
        record.settings.entry(Setting::Attention.name.into()).or_insert_with(|| "exact".into());
    }
}

/// How many of a record's last LoRAs were tags in its prompt: without a new prompt's tags to replace them, and with.
/// 0.1.0 did not record that, and who writes tags now probably did so then.
pub fn tagged_loras(record: &Record) -> [usize; 2] {
    record.tagged_loras.map_or([0, record.loras.len()], |count| [count.min(record.loras.len()); 2])
}
