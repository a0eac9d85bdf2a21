use std::fmt::Display;
use std::ops::RangeInclusive;

/// A setting that cannot be used. Every message is one line.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No sampler, scheduler or parameter has this name.
    #[error("unknown {what} {name:?}")]
    Unknown {
        /// What was to be named.
        what: &'static str,
        /// The name as given.
        name: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// A value is not a number in its range.
    #[error("{what} must be from {range}, not {value}")]
    OutOfRange {
        /// The setting.
        what: &'static str,
        /// Its limits.
        range: String,
        /// The value as given.
        value: String,
    },
    /// The sampler's family has no such parameter.
    #[error(
        "{sampler} has no {parameter}; flow_wls takes window, degree and gamma, and guided_wls offset, floor and trust"
    )]
    NoParameter {
        /// The sampler's name.
        sampler: String,
        /// The parameter that was set.
        parameter: &'static str,
    },
    /// What follows a colon in a sampler's name is not a parameter with one value.
    #[error("cannot read the sampler parameter {0:?}; give each once, as in flow_wls_5:degree=1:gamma=0.7")]
    Parameter(String),
    /// A list of noise levels cannot be sampled.
    #[error("sigmas must {0}")]
    Sigmas(String),
    /// A plan's JSON is not a sampler.
    #[error("{0}")]
    Plan(String),
    /// A written plan was asked for what its weights cannot do.
    #[error("{sampler} is a written plan, {problem}")]
    Fixed {
        /// The plan's name.
        sampler: String,
        /// What it cannot do.
        problem: String,
    },
}

impl Error {
    pub(crate) fn unknown(what: &'static str, name: &str, known: impl Iterator<Item = impl Display>) -> Self {
        Self::Unknown {
            what,
            name: name.chars().take(80).collect(),
            known: known.map(|name| name.to_string()).collect(),
        }
    }

    pub(crate) fn out_of_range<T: Display>(what: &'static str, value: impl Display, range: &RangeInclusive<T>) -> Self {
        Self::OutOfRange { what, range: format!("{} to {}", range.start(), range.end()), value: value.to_string() }
    }
}

pub(crate) fn within<T: Display + PartialOrd>(
    what: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, Error> {
    if range.contains(&value) { Ok(value) } else { Err(Error::out_of_range(what, value, &range)) }
}
