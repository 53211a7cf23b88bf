//! Selectors, the one way to pick cells.

use std::str::FromStr;

use crate::{
    BadValue, Cell, Version,
    pattern::{OPERATOR_STARTS, Pattern},
};

/// Conditions on axes, all of which must hold. The empty selector picks every cell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<(String, Vec<Pattern>)>);

impl Selector {
    pub(crate) fn new(conditions: Vec<(String, Vec<Pattern>)>) -> Self {
        Self(conditions)
    }

    /// Reads conditions as the command line writes them, such as `cmake>=3.20`.
    pub fn all_of(conditions: &[String]) -> Result<Self, BadValue> {
        let selectors = conditions.iter().map(|condition| condition.parse::<Self>());
        Ok(Self(selectors.collect::<Result<Vec<_>, _>>()?.into_iter().flat_map(|s| s.0).collect()))
    }

    pub fn axes(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(axis, _)| axis.as_str())
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = (&str, &Pattern)> {
        self.0
            .iter()
            .flat_map(|(axis, patterns)| patterns.iter().map(|pattern| (axis.as_str(), pattern)))
    }

    /// For each axis, any plain pattern may match and every `not` must hold.
    pub fn matches(&self, cell: &Cell) -> bool {
        self.0.iter().all(|(axis, patterns)| {
            let (Some(spelt), Some(resolved)) = (cell.value(axis), cell.resolved.get(axis)) else {
                return false;
            };
            let describes = |pattern: &Pattern| pattern.describes(spelt, resolved);
            let mut plain = patterns.iter().filter(|pattern| !pattern.is_negated()).peekable();
            (plain.peek().is_none() || plain.any(describes))
                && !patterns.iter().filter(|pattern| pattern.is_negated()).any(describes)
        })
    }
}

impl FromStr for Selector {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let Some(start) = text.find(OPERATOR_STARTS).filter(|&start| start > 0) else {
            return Err(BadValue::new(
                format!("`{text}` is not a condition on an axis"),
                "write it as in `toolkit=cuda` or 'cmake>=3.20' (quoted, for the shell's sake)",
            ));
        };
        let (axis, condition) = text.split_at(start);
        let is_version = |text: &str| text.trim().parse::<Version>().is_ok();
        let patterns = match condition.strip_prefix("!=") {
            Some(values) if !values.split(',').next().is_some_and(is_version) => {
                alternatives(values).map(|value| format!("not {value}").parse()).collect()
            }
            _ => alternatives(condition.trim_start_matches('='))
                .map(str::parse)
                .collect::<Result<_, _>>(),
        };
        Ok(Self(vec![(axis.trim().to_owned(), patterns?)]))
    }
}

/// Splits at commas, except those that join the bounds of one range.
fn alternatives(text: &str) -> impl Iterator<Item = &str> {
    let commas = text.match_indices(',').map(|(at, _)| at);
    let ends = commas.filter(|at| !text[at + 1..].trim_start().starts_with(OPERATOR_STARTS));
    ends.chain([text.len()])
        .scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn cell(cmake: (&str, &str), toolkit: &str) -> Cell {
        let axes = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|&(axis, value)| (axis.into(), value.into())).collect()
        };
        Cell::new(
            axes(&[("cmake", cmake.0), ("toolkit", toolkit)]),
            axes(&[("cmake", cmake.1), ("toolkit", toolkit), ("os", "host")]),
        )
    }

    fn picks(condition: &str, cell: &Cell) -> bool {
        condition.parse::<Selector>().unwrap().matches(cell)
    }

    #[test]
    fn sees_spelt_resolved_and_defaulted_values() {
        let cell = cell(("latest", "4.1.2"), "cuda-12.9");
        for condition in ["cmake=latest", "cmake>=4", "cmake = 4.1", "cmake==4", "os=host"] {
            assert!(picks(condition, &cell), "{condition}");
        }
        for condition in ["cmake<4", "cmake!=latest", "cmake=not 4", "flavour=mint"] {
            assert!(!picks(condition, &cell), "{condition}");
        }
    }

    #[test]
    fn any_plain_pattern_may_match_and_every_not_must_hold() {
        let cell = cell(("system", "system"), "cuda-12.9");
        assert!(picks("toolkit=rocm,cuda >=12,<13", &cell));
        assert!(picks("toolkit!=rocm,pocl", &cell));
        assert!(!picks("toolkit!=rocm,cuda", &cell));
        assert!(!picks("toolkit=cuda,not cuda-12.9", &cell));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_read_or_refused(text in "[a-c0-9<>=!+,.é -]{0,12}") {
            match text.parse::<Selector>() {
                Ok(selector) => prop_assert_eq!(selector.axes().count(), 1),
                Err(refusal) => prop_assert!(!refusal.help.is_empty()),
            }
        }

        #[test]
        fn a_version_is_below_within_or_above(
            version in "[0-3](\\.[0-9]{1,2}){2}",
            bound in "[0-3](\\.[0-9]{1,2}){0,2}",
        ) {
            let cell = cell((&version, &version), "system");
            let hits = ["<", "=", ">"].map(|sign| picks(&format!("cmake{sign}{bound}"), &cell));
            prop_assert_eq!(hits.iter().filter(|&&hit| hit).count(), 1);
        }
    }
}
