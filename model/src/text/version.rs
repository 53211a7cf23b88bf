//! Dotted version numbers.

use std::{cmp::Ordering, fmt, str::FromStr};

use itertools::Itertools;

use crate::{BadValue, serde_as_text};

/// One or more numbers, compared numerically: 3.9 is older than 3.10. A release candidate such as
/// 4.6.0rc1 is older than its release.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(Vec<u32>, Maturity);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Maturity {
    /// To conda, `19.1.0.rc2` and `19.1.0rc2` are different versions, so the spelling is kept.
    Candidate {
        number: u32,
        has_dot: bool,
    },
    Released,
}

impl Version {
    pub(crate) fn new(parts: Vec<u32>) -> Option<Self> {
        (!parts.is_empty()).then_some(Self(parts, Maturity::Released))
    }

    pub fn major(&self) -> u32 {
        self.0[0]
    }

    pub fn is_candidate(&self) -> bool {
        self.1 != Maturity::Released
    }

    /// Returns the first `parts` numbers, and always at least one.
    pub fn truncated(&self, parts: usize) -> Self {
        match parts < self.0.len() {
            true => Self(self.0[..parts.max(1)].to_vec(), Maturity::Released),
            false => self.clone(),
        }
    }

    /// Whether this is `series` or one of its releases: 12.9.1 is within 12 and 12.9.
    pub fn is_within(&self, series: &Self) -> bool {
        self.compare_to(series).is_eq()
    }

    /// Whether the two agree on the parts that both have.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(ours, theirs)| ours == theirs)
    }

    /// Compares only as many parts as `bound` has.
    pub fn compare_to(&self, bound: &Self) -> Ordering {
        let padded = self.0.iter().chain(std::iter::repeat(&0));
        let by_numbers = padded.take(bound.0.len()).cmp(&bound.0);
        let is_series = bound.0.len() < self.0.len() && !bound.is_candidate();
        if is_series { by_numbers } else { by_numbers.then(self.1.cmp(&bound.1)) }
    }

    pub fn parts(&self) -> usize {
        self.0.len()
    }

    /// Splits a value such as `cuda-12.9`, `3.28` or `Release` into a name and a version.
    pub fn split(value: &str) -> (&str, Option<Self>) {
        let (name, number) = value.rsplit_once('-').unwrap_or(("", value));
        match number.parse() {
            Ok(version) => (name, Some(version)),
            Err(_) => (value, None),
        }
    }
}

impl<const N: usize> From<[u32; N]> for Version {
    fn from(parts: [u32; N]) -> Self {
        const { assert!(N > 0) };
        Self(parts.to_vec(), Maturity::Released)
    }
}

impl FromStr for Version {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        let parse = || {
            let (numbers, maturity) = match text.split_once("rc") {
                Some((before, after)) => (
                    before.strip_suffix('.').unwrap_or(before),
                    Maturity::Candidate { number: number(after)?, has_dot: before.ends_with('.') },
                ),
                None => (text, Maturity::Released),
            };
            Some(Self(numbers.split('.').map(number).collect::<Option<_>>()?, maturity))
        };
        parse().ok_or_else(|| {
            BadValue::new(
                format!("`{text}` is not a version"),
                "write numbers and dots, as in `3.28`",
            )
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().format(".").fmt(f)?;
        match self.1 {
            Maturity::Candidate { number, has_dot } => {
                write!(f, "{}rc{number}", if has_dot { "." } else { "" })
            }
            Maturity::Released => Ok(()),
        }
    }
}

serde_as_text!(Version);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_candidate_is_in_its_series_and_older_than_its_release() {
        let version = |text: &str| text.parse::<Version>().unwrap();
        let order = ["4.5.9", "4.6.0rc2", "4.6.0rc10", "4.6.0", "4.6.1.rc1"];
        assert!(order.map(version).is_sorted());
        assert_eq!(order.map(|text| version(text).to_string()), order);
        let candidate = version("4.6.0rc2");
        let series = ["4", "4.6", "4.6.0rc2", "4.6.0", "4.6.0rc1"];
        let within = series.map(|series| candidate.is_within(&version(series)));
        assert_eq!(within, [true, true, true, false, false]);
        assert!(!version("4.6.0").is_within(&candidate));
        assert!(["rc1", "4.6rc", "4.6..rc1"].iter().all(|text| text.parse::<Version>().is_err()));
    }
}
