//! The one parser of job settings. Flags, prompt files, sweeps, presets and PNG records all come through here.

mod spec;
pub mod table;
pub mod values;

use std::collections::BTreeMap;

use anyhow::Result;

pub use self::spec::{Group, Kind, Role, Setting, Spec, Stated};
use self::table::{COUNT, HEIGHT, SEED, SIZE, WIDTH};
pub use self::table::{OPTIONS, Plain};
use crate::{BadInput, bad_input, did_you_mean};

/// Settings by long option name. Each value has been checked on its own; a [`Planner`](crate::Planner) checks them
/// together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings(BTreeMap<&'static str, Vec<String>>);

impl Settings {
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Result<Self> {
        let mut settings = Self::default();
        for (key, value) in pairs {
            settings.set(key.as_ref(), value.as_ref())?;
        }
        Ok(settings)
    }

    /// Sets a value, or adds one to a repeatable setting. The key's letter case does not matter, nor `_` for `-`.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let spec = Spec::named(key)?;
        let value = if spec.kind == Kind::Text { value } else { value.trim() };
        (spec.check)(value).map_err(|cause| BadInput(format!("{}: {cause:#}", spec.name)))?;
        if *spec == *SIZE {
            let (width, height) = values::size(value)?;
            self.0.extend([(WIDTH.name, vec![width.to_string()]), (HEIGHT.name, vec![height.to_string()])]);
            return Ok(());
        }
        let values = self.0.entry(spec.name).or_default();
        if !spec.repeatable {
            values.clear();
        }
        values.push(value.to_owned());
        Ok(())
    }

    /// The value of a setting. `size` is kept as `width` and `height`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last().map(String::as_str)
    }

    /// The values of a repeatable setting.
    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn without(&self, names: &[&str]) -> Self {
        self.filtered(|name| !names.contains(name))
    }

    pub fn only(&self, names: &[&str]) -> Self {
        self.filtered(|name| names.contains(name))
    }

    fn filtered(&self, is_kept: impl Fn(&&'static str) -> bool) -> Self {
        Self(self.0.iter().filter(|(name, _)| is_kept(name)).map(|(&name, values)| (name, values.clone())).collect())
    }

    /// Every name and value, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().flat_map(|(&name, values)| values.iter().map(move |value| (name, value.as_str())))
    }

    /// These settings, with `lower` filling the gaps. A list replaces a lower list; it does not join it.
    pub fn over(&self, lower: &Self) -> Self {
        let mut merged = self.clone();
        merged.fill_from(lower);
        merged
    }

    /// [`Self::over`] in place. Gives the part of `lower` that took effect.
    pub fn fill_from(&mut self, lower: &Self) -> Self {
        let taken = lower.filtered(|name| !self.settles(name));
        self.0.extend(taken.0.clone());
        taken
    }

    /// Whether `name` is given here, or a setting that hides it or that it is a part of.
    fn settles(&self, name: &str) -> bool {
        let is_given = |name: &str| self.0.contains_key(name);
        is_given(name)
            || OPTIONS.iter().any(|spec| match spec.stated {
                Stated::Within(whole) if spec.name == name => is_given(whole),
                _ => spec.hides.contains(&name) && is_given(spec.name),
            })
    }

    /// How many pictures are asked for.
    pub fn count(&self) -> u64 {
        self.value(&COUNT).unwrap_or(1)
    }

    pub fn seed(&self) -> Option<u64> {
        self.value(&SEED).flatten()
    }

    /// Each value of a repeatable setting.
    pub fn values<T>(&self, setting: &Setting<T>) -> Vec<T> {
        self.all(setting.name).iter().filter_map(|value| (setting.read)(value).ok()).collect()
    }

    /// Whether a setting is given, and not as `none`.
    pub fn is_on(&self, name: &str) -> bool {
        self.all(name).iter().any(|value| !value.eq_ignore_ascii_case("none"))
    }

    pub fn value<T>(&self, setting: &Setting<T>) -> Option<T> {
        self.get(setting.name).and_then(|value| (setting.read)(value).ok())
    }
}

/// For a message, as in `size 832x1216, cfg 4`. An empty text is left out.
impl std::fmt::Display for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let size = self.get(WIDTH.name).zip(self.get(HEIGHT.name)).map(|(width, height)| format!("{width}x{height}"));
        let shown =
            self.iter().filter(|(_, value)| !value.is_empty()).filter_map(|(name, value)| match (name, &size) {
                ("height", Some(_)) => None,
                ("width", Some(size)) => Some(format!("size {size}")),
                ("prompt" | "negative", _) => Some(format!("{name} {value:?}")),
                _ => Some(format!("{name} {value}")),
            });
        f.write_str(&shown.collect::<Vec<_>>().join(", "))
    }
}

impl Spec {
    pub fn find(key: &str) -> Option<&'static Self> {
        let name = key.trim().to_lowercase().replace(['_', ' '], "-");
        OPTIONS.iter().copied().find(|spec| spec.name == name || spec.aliases.contains(&name.as_str()))
    }

    /// The option that a user means by `key`, or an error that suggests the nearest.
    pub fn named(key: &str) -> Result<&'static Self> {
        if let Some(spec) = Self::find(key) {
            return Ok(spec);
        }
        let advice = did_you_mean(&key.replace('_', "-"), OPTIONS.iter().map(|spec| spec.name));
        let advice = advice.as_deref().unwrap_or("`animaflow generate --help` lists them");
        bad_input!("there is no setting {}; {advice}", values::quote(key))
    }
}
