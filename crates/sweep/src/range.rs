//! Ranges of numbers, counted in decimals so that `0.1..0.3:0.1` ends at 0.3.

use anyhow::{Context, Result, bail, ensure};
use rust_decimal::Decimal;

pub const MOST_PICTURES: usize = 100_000;
/// What `A-B [N]` rounds to.
const PLACES: u32 = 6;
/// Room for the largest seed, and far from what would overflow.
const LARGEST: u128 = 10u128.pow(20);

/// The values of `A..B`, `A..B:STEP`, or A1111's `A-B`, `A-B (+STEP)` and `A-B [COUNT]`. Both ends are included. Text of
/// another form gives `None`.
pub fn expand(text: &str) -> Option<Result<Vec<String>>> {
    let text = text.trim();
    let (ends, spacing) = text.split_at(text.find([':', '(', '[']).unwrap_or(text.len()));
    let dash = ends.match_indices('-').find(|&(at, _)| at > 0).map(|(at, _)| (&ends[..at], &ends[at + 1..]));
    let (first, last) = ends.split_once("..=").or(ends.split_once("..")).or(dash)?;
    let values = values(decimal(first)?, decimal(last)?, spacing).with_context(|| format!("the range {text:.60}"));
    Some(values.map(|values| values.iter().map(|value| value.normalize().to_string()).collect()))
}

pub fn is_number_or_range(text: &str) -> bool {
    decimal(text).is_some() || expand(text).is_some()
}

fn values(first: Decimal, last: Decimal, spacing: &str) -> Result<Vec<Decimal>> {
    let inside = |open, close| spacing.strip_prefix(open).and_then(|rest| rest.strip_suffix(close));
    let indices = |count: Decimal| match usize::try_from(count) {
        Ok(count @ ..=MOST_PICTURES) => Ok((0..count).map(Decimal::from)),
        _ => bail!("it has {count} values, and a sweep at most {MOST_PICTURES} pictures; narrow it"),
    };
    if let Some(count) = inside('[', ']') {
        let Ok(count @ 2..) = count.trim().parse::<u64>() else { bail!("write a count of 2 or more in [ ]") };
        let gaps = Decimal::from(count - 1);
        let at = |index: Decimal| first + ((last - first) * index / gaps).trunc_with_scale(PLACES);
        return Ok(indices(count.into())?.map(|index| if index == gaps { last } else { at(index) }).collect());
    }
    let step = match spacing {
        "" => Some(Decimal::ONE),
        _ => spacing.strip_prefix(':').or(inside('(', ')')).and_then(decimal),
    };
    let step = step.filter(|step| !step.is_zero()).context("write a step other than 0, as in 10..30:5")?;
    let gaps = (last - first).checked_div(step).context("its step is too small")?;
    ensure!(gaps >= Decimal::ZERO, "it is empty; swap its ends, or the sign of its step");
    Ok(indices(gaps.trunc().saturating_add(Decimal::ONE))?.map(|index| first + index * step).collect())
}

fn decimal(text: &str) -> Option<Decimal> {
    Decimal::from_str_exact(text.trim()).ok().filter(|value| value.abs() < LARGEST.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ranges_include_both_ends() {
        let cases = [
            ("8..11", "8 9 10 11"),
            ("8..=9", "8 9"),
            ("10..31:10", "10 20 30"),
            ("0.1..0.3:0.1", "0.1 0.2 0.3"),
            ("-1..1:.5", "-1 -0.5 0 0.5 1"),
            ("3..1:-1", "3 2 1"),
            ("5..5", "5"),
            ("1-3", "1 2 3"),
            ("1-5 (+2)", "1 3 5"),
            ("10-5 (-3)", "10 7"),
            ("0-1 [4]", "0 0.333333 0.666666 1"),
            ("18446744073709551614..18446744073709551615", "18446744073709551614 18446744073709551615"),
        ];
        for (text, values) in cases {
            assert_eq!(expand(text).unwrap().unwrap().join(" "), values, "{text}");
        }
    }

    #[test]
    fn empty_and_huge_ranges_are_refused_and_other_text_is_no_range() {
        for text in ["3..1", "1..3:0", "1..3:-1", "1..3:x", "1-3 [1]", "0..18446744073709551615", "0..1:0.000000001"] {
            assert!(expand(text).unwrap().is_err(), "{text}");
        }
        for text in ["-1", "4", "1e-3", "a..b", "../x", "1..", ""] {
            assert!(expand(text).is_none(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn hundredths_never_drift(first in -500i32..500, step in 1i32..90, count in 1i32..40) {
            let text = |hundredths: i32| (f64::from(hundredths) / 100.0).to_string();
            let range = format!("{}..{}:{}", text(first), text(first + step * (count - 1)), text(step));
            let wanted: Vec<_> = (0..count).map(|index| text(first + index * step)).collect();
            prop_assert_eq!(expand(&range).unwrap().unwrap(), wanted);
        }

        #[test]
        fn no_text_panics(text in r"[-+.:()\[\]0-9é ]{0,14}") {
            prop_assert!(expand(&text).is_none_or(|values| values.map_or(true, |values| !values.is_empty())));
        }
    }
}
