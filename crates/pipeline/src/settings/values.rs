//! Reading each kind of value. An error says what would have been right.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use animaflow_ops::Precision;
use animaflow_sampler::{
    DEGREES, GAMMAS, MARGINS, SHIFTS, STEPS, Sampler, Scheduler, StepCache, WINDOWS, check_sigmas,
};
use anyhow::{Context, Result, bail, ensure};

use crate::Rectangle;

pub const SIDES: RangeInclusive<u32> = 16..=4096;
const COUNTS: RangeInclusive<u64> = 1..=1_000_000;
const CFGS: RangeInclusive<f64> = 0.0..=100.0;

/// A user's value as it can stand in a one-line message.
pub fn quote(text: &str) -> String {
    let shown: String = text.chars().take(60).collect();
    format!("{:?}", if shown.len() < text.len() { shown + "…" } else { shown })
}

pub fn within<T: FromStr + PartialOrd + Display>(text: &str, kind: &str, range: RangeInclusive<T>) -> Result<T> {
    let value = text.trim().parse().ok().filter(|value| range.contains(value));
    let comma = if text.contains(',') { "; write a point for a decimal comma, and give lists to `sweep`" } else { "" };
    value.with_context(|| format!("{} is not a {kind} from {} to {}{comma}", quote(text), range.start(), range.end()))
}

pub fn prompt(text: &str) -> Result<String> {
    animaflow_anima::prompt::parse(text).map(|_| text.to_owned())
}

pub fn side(text: &str) -> Result<u32> {
    within(text, "whole number", SIDES)
}

pub fn size(text: &str) -> Result<(u32, u32)> {
    let sides = text.split_once(['x', 'X', '×']);
    let (width, height) = sides.with_context(|| format!("{} is not a size; write it as 832x1216", quote(text)))?;
    Ok((side(width)?, side(height)?))
}

/// As in other tools, −1 asks for a drawn seed.
pub fn seed(text: &str) -> Result<Option<u64>> {
    (text != "-1").then(|| within(text, "whole number", 0..=u64::MAX)).transpose()
}

pub fn count(text: &str) -> Result<u64> {
    within(text, "whole number", COUNTS)
}

pub fn steps(text: &str) -> Result<usize> {
    within(text, "whole number", STEPS)
}

/// 0 turns the cache off.
pub fn step_cache(text: &str) -> Result<usize> {
    if text == "0" { Ok(0) } else { within(text, "whole number", StepCache::FEWEST_EXACT..=*STEPS.end()) }
}

pub fn cfg(text: &str) -> Result<f64> {
    within(text, "number", CFGS)
}

pub fn shift(text: &str) -> Result<f64> {
    within(text, "number", SHIFTS)
}

pub fn window(text: &str) -> Result<usize> {
    within(text, "whole number", WINDOWS)
}

pub fn degree(text: &str) -> Result<usize> {
    within(text, "whole number", DEGREES)
}

pub fn gamma(text: &str) -> Result<f64> {
    within(text, "number", GAMMAS)
}

pub fn margin(text: &str) -> Result<f64> {
    within(text, "number", MARGINS)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepNoise {
    Cpu,
    ThisCard,
    /// A card with room for this many threads.
    Card(u32),
}

pub fn step_noise(text: &str) -> Result<StepNoise> {
    let text = text.to_lowercase();
    // This also keeps a card's name, as in cuda:4090, from being taken for a capacity.
    let is_capacity = |threads: &u32| *threads > 0 && threads.is_multiple_of(512);
    match (text.as_str(), text.strip_prefix("cuda:").and_then(|threads| threads.parse().ok()).filter(is_capacity)) {
        ("cpu", _) => Ok(StepNoise::Cpu),
        ("cuda", _) => Ok(StepNoise::ThisCard),
        (_, Some(threads)) => Ok(StepNoise::Card(threads)),
        _ => bail!(
            "{} is not cpu, cuda or cuda:CAPACITY; a capacity is multiprocessors times threads, as 196608 for an RTX 4090",
            quote(&text)
        ),
    }
}

/// The sampler and the scheduler of a name that holds both, as `Euler Karras` and `er_sde_simple` do.
pub fn joined_sampler(text: &str) -> Option<(Sampler, Scheduler)> {
    let mut splits = text.match_indices([' ', '_']).take(8).map(|(at, _)| (&text[..at], &text[at + 1..]));
    splits.find_map(|(sampler, scheduler)| Some((sampler.parse().ok()?, scheduler.parse().ok()?)))
}

pub fn sampler(text: &str) -> Result<Sampler> {
    Ok(text.parse()?)
}

pub fn scheduler(text: &str) -> Result<Scheduler> {
    Ok(text.parse()?)
}

pub fn sigmas(text: &str) -> Result<Vec<f64>> {
    let levels = text.trim_matches(['[', ']']).split([',', ' ']).filter(|level| !level.is_empty());
    let levels = levels.map(|level| within(level, "number", 0.0..=1.0)).collect::<Result<Vec<_>>>()?;
    check_sigmas(&levels)?;
    Ok(levels)
}

pub fn path(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "the name is empty; give one, or leave the setting out");
    Ok(text.to_owned())
}

/// `none` takes back a picture that a lower layer names.
pub fn picture(text: &str) -> Result<Option<PathBuf>> {
    (!text.eq_ignore_ascii_case("none")).then(|| path(text).map(crate::models::expand_home)).transpose()
}

pub fn share(text: &str) -> Result<f64> {
    within(text, "number", 0.0..=1.0)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Enlargement {
    None,
    By(f64),
    To(u32, u32),
}

pub fn hires(text: &str) -> Result<Enlargement> {
    let factor = text.trim_end_matches(['x', 'X', '×']);
    match factor.contains(['x', 'X', '×']) {
        _ if text.eq_ignore_ascii_case("none") => Ok(Enlargement::None),
        true => size(text).map(|(width, height)| Enlargement::To(width, height)),
        false => within(factor, "size or a factor", 1.0..=8.0).map(Enlargement::By),
    }
}

pub fn lora(text: &str) -> Result<()> {
    crate::loras::syntax::setting(text).map(drop)
}

pub fn blur(text: &str) -> Result<u32> {
    within(text, "whole number", 0..=1024)
}

/// What a detail pass redraws.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    Mask,
    Rectangle(Rectangle),
}

impl Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mask => f.write_str("mask"),
            Self::Rectangle(Rectangle { x, y, width, height }) => write!(f, "{x},{y},{width},{height}"),
        }
    }
}

pub fn detail(text: &str) -> Result<Option<Area>> {
    let numbers = text.trim_matches(['[', ']']).split([',', ' ']).filter(|number| !number.is_empty());
    let numbers: Option<Vec<u32>> = numbers.map(|number| number.parse::<u16>().ok().map(u32::from)).collect();
    match (text.to_lowercase().as_str(), numbers.as_deref()) {
        ("none", _) => Ok(None),
        ("mask", _) => Ok(Some(Area::Mask)),
        (_, Some(&[x, y, width @ (1..), height @ (1..)])) => {
            Ok(Some(Area::Rectangle(Rectangle { x, y, width, height })))
        }
        _ => bail!(
            "{} is not mask, nor a rectangle; write its left, top, width and height in pixels, as 320,96,256,256",
            quote(text)
        ),
    }
}

/// A file and its strength. `none` takes back the controls of a lower layer.
pub fn control(text: &str) -> Result<Option<(String, f64)>> {
    let Some((name, strength)) = crate::loras::syntax::setting(text)? else { return Ok(None) };
    ensure!(
        strength == strength.model.into() && strength.model.abs() <= 10.0,
        "a control has one strength, from -10 to 10"
    );
    Ok(Some((name.to_owned(), strength.model)))
}

pub fn range(text: &str) -> Result<RangeInclusive<f64>> {
    let (start, end) =
        text.split_once("..").with_context(|| format!("{} is not a range; write it as 0..0.6", quote(text)))?;
    let range = share(start)?..=share(end)?;
    ensure!(!range.is_empty(), "{} ends before it starts; write it as 0..0.6", quote(text));
    Ok(range)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attention {
    Auto,
    Int8,
}

impl Display for Attention {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Self::Auto { "auto" } else { "int8" })
    }
}

pub fn attention(text: &str) -> Result<Attention> {
    let named = [Attention::Auto, Attention::Int8].into_iter().find(|each| each.to_string().eq_ignore_ascii_case(text));
    named.with_context(|| format!("{} is not auto or int8", quote(text)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dtype {
    Float(Precision),
    /// The blocks' linear layers in 8 bits, and the rest in the device's usual type.
    Int8,
}

impl Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Float(precision) => precision.fmt(f),
            Self::Int8 => f.write_str("int8"),
        }
    }
}

/// `None` leaves it to the device and the file.
pub fn dtype(text: &str) -> Result<Option<Dtype>> {
    Ok(Some(match text.to_lowercase().as_str() {
        "auto" => return Ok(None),
        "f32" | "fp32" => Dtype::Float(Precision::F32),
        "bf16" => Dtype::Float(Precision::Bf16),
        "f16" | "fp16" => Dtype::Float(Precision::F16),
        "int8" => Dtype::Int8,
        _ => bail!("{} is not one of auto, f32, bf16, f16 and int8", quote(text)),
    }))
}
