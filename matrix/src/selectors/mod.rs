//! Selectors, which pick cells by their axis values, as in `when`, `only` and `--where`.

pub(crate) mod pattern;
mod spelling;

use std::{fmt, str::FromStr};

use itertools::Itertools;
use kernelyard_model::{BadValue, Cell, Targets, Version, axis::ARCH, serde_as_text};

use crate::selectors::pattern::{OPERATOR_STARTS, Pattern};

const AND: &str = " and ";

/// Conditions on axes, all of which must hold. The empty selector picks every cell.
///
/// The text form is `cmake>=3.20 and toolkit=cuda,pocl`, in which a space can stand for the `and`.
/// A pattern that would otherwise be misread is put in quotes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Condition>);

/// A condition on one axis. If it has plain patterns, one of them must match. No pattern after
/// `not` may match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Condition {
    pub axis: String,
    pub patterns: Vec<Pattern>,
}

impl Selector {
    /// Parses the values of `--where` into one selector.
    pub fn all_of(texts: &[String]) -> Result<Self, BadValue> {
        texts
            .iter()
            .map(|text| text.parse().map(|Self(conditions)| conditions))
            .flatten_ok()
            .collect()
    }

    /// Returns the `--where` values that select this cell.
    pub fn spelling_of(cell: &Cell) -> Vec<String> {
        cell.axes.iter().map(|(axis, value)| Self::exactly(axis, value).to_string()).collect()
    }

    /// Whether the selector gives the cell's values exactly as `kernelyard.toml` spells them.
    pub(crate) fn spells(&self, cell: &Cell) -> bool {
        self.conditions().all(|Condition { axis, patterns }| {
            patterns.iter().any(|pattern| Some(pattern.text()) == cell.value(axis))
        })
    }

    /// Returns a selector that matches only this exact spelling. Once printed and parsed again, it
    /// also matches the releases of that series.
    pub fn exactly(axis: &str, value: &str) -> Self {
        Self(vec![Condition { axis: axis.to_owned(), patterns: vec![Pattern::exactly(value)] }])
    }

    pub fn and(&self, other: &Self) -> Self {
        self.conditions().chain(other.conditions()).cloned().collect()
    }

    /// Returns the selector with only its conditions on `axis`.
    pub fn on(&self, axis: &str) -> Self {
        self.conditions().filter(|condition| condition.axis == axis).cloned().collect()
    }

    /// Returns the selector without its conditions on `axis`.
    pub fn without(&self, axis: &str) -> Self {
        self.conditions().filter(|condition| condition.axis != axis).cloned().collect()
    }

    /// Returns the text form, or None for the empty selector.
    pub fn text(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.to_string())
    }

    pub fn axes(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|condition| condition.axis.as_str())
    }

    pub(crate) fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    pub fn matches(&self, cell: &Cell) -> bool {
        self.misses(cell).next().is_none()
    }

    /// Whether a value of `axis` that resolves to `release` meets the conditions on that axis.
    pub fn admits(&self, axis: &str, value: &str, release: &str) -> bool {
        let [value, release] =
            [value, release].map(|text| [(axis.to_owned(), text.to_owned())].into());
        !self.misses(&Cell::new(value, release)).any(|missed| missed == axis)
    }

    /// Returns the axes on which `cell` does not match.
    pub fn misses<'a>(&'a self, cell: &Cell) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(|condition| !condition.holds(cell))
            .map(|condition| condition.axis.as_str())
    }

    /// Returns the name and version of the first versioned pattern on `axis` that is not negated.
    pub fn version_on(&self, axis: &str) -> Option<(&str, &Version)> {
        let patterns = self
            .0
            .iter()
            .filter(|condition| condition.axis == axis)
            .flat_map(|condition| &condition.patterns);
        patterns.filter(|pattern| !pattern.is_negated()).find_map(Pattern::version)
    }
}

impl Condition {
    pub(crate) fn holds(&self, cell: &Cell) -> bool {
        let Self { axis, patterns } = self;
        let (Some(spelt), Some(resolved)) = (cell.value(axis), cell.resolved.get(axis)) else {
            return false;
        };
        // A build for several architectures counts as a build for each of them.
        let is_member = |name: &str| {
            resolved.parse().is_ok_and(|targets: Targets| {
                targets.listed().iter().any(|arch| arch.to_string() == name)
            })
        };
        let is_list = axis == ARCH && resolved.contains('+');
        let describes = |pattern: &Pattern| match is_list {
            true => pattern.text() == spelt || is_member(pattern.text()),
            false => pattern.describes(spelt, resolved),
        };
        let mut plain = patterns.iter().filter(|pattern| !pattern.is_negated()).peekable();
        (plain.peek().is_none() || plain.any(describes))
            && !patterns.iter().filter(|pattern| pattern.is_negated()).any(describes)
    }
}

impl FromIterator<Condition> for Selector {
    fn from_iter<I: IntoIterator<Item = Condition>>(conditions: I) -> Self {
        Self(conditions.into_iter().collect())
    }
}

impl FromStr for Selector {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let parts = split(text, AND, |_, _| true).into_iter().filter(|_| !text.is_empty());
        let conditions = parts.flat_map(at_spaces);
        conditions.map(str::parse::<Condition>).collect()
    }
}

impl FromStr for Condition {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        // A quote in the axis name would hide the separators after it.
        let is_axis = |axis: &str| !axis.trim().is_empty() && !axis.contains('"');
        let Some(start) = text.find(OPERATOR_STARTS).filter(|&at| is_axis(&text[..at])) else {
            return Err(BadValue::new(
                format!("`{text}` is not a condition on an axis"),
                "write it as in `toolkit=cuda` or `cmake>=3.20`",
            ));
        };
        let (axis, condition) = text.split_at(start);
        let is_version = |text: &str| text.trim().parse::<Version>().is_ok();
        let (not, list) = match condition.strip_prefix("!=") {
            Some(values) if !values.split(',').next().is_some_and(is_version) => ("not ", values),
            _ => ("", condition.trim_start_matches('=')),
        };
        let pattern = |text: &str| {
            let unquoted = serde_json::from_str::<String>(text);
            let value = unquoted.as_deref().unwrap_or(text);
            // With nothing after it, `not` would be read as a name.
            let not = if value.trim().is_empty() { "" } else { not };
            let pattern = format!("{not}{value}").parse();
            // Quoted text that is not a valid pattern is taken as a literal value.
            match unquoted {
                Ok(value) if not.is_empty() && !value.trim().is_empty() => {
                    pattern.or(Ok(Pattern::exactly(&value)))
                }
                _ => pattern,
            }
        };
        let patterns = alternatives(list).into_iter().map(pattern).try_collect()?;
        Ok(Self { axis: axis.trim().to_owned(), patterns })
    }
}

/// Splits at commas, except those that join the bounds of one range.
fn alternatives(text: &str) -> Vec<&str> {
    split(text, ",", |_, rest| !rest.trim_start().starts_with(OPERATOR_STARTS))
}

/// Splits at each space that lies between a whole condition and the axis of another, as in
/// `cmake=3.20 toolkit=cuda`. In `toolkit=not cuda>=12`, the first condition is not whole yet.
fn at_spaces(text: &str) -> Vec<&str> {
    let is_between = |before: &str, rest: &str| {
        let is_in_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        let begins = rest.starts_with(char::is_alphabetic)
            && rest.trim_start_matches(is_in_name).trim_start().starts_with(OPERATOR_STARTS);
        let last_word = || before.trim_end().rsplit([' ', ',', '+', '<', '>', '=']).next();
        begins
            && before.contains(OPERATOR_STARTS)
            && last_word().is_some_and(|word| !word.is_empty() && !word.eq_ignore_ascii_case("not"))
    };
    let mut parts = split(text, " ", is_between);
    let last = parts.len() - 1;
    for part in &mut parts[..last] {
        *part = part.trim_end().strip_suffix(" AND").unwrap_or(part);
    }
    parts
}

/// Splits `text` at each `separator` that is outside quotes, provided that `apart` accepts the piece
/// before it and the text after it.
fn split<'a>(text: &'a str, separator: &str, apart: impl Fn(&str, &str) -> bool) -> Vec<&'a str> {
    let (mut pieces, mut start, mut quoted) = (Vec::new(), 0, false);
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' if quoted => _ = characters.next(),
            _ if !quoted
                && at >= start
                && text[at..]
                    .strip_prefix(separator)
                    .is_some_and(|rest| apart(&text[start..at], rest)) =>
            {
                pieces.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    pieces.push(&text[start..]);
    pieces
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().format(AND).fmt(f)
    }
}

serde_as_text!(Selector);

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |(position, pattern): (usize, &Pattern)| {
            let text = pattern.to_string();
            let starts_well =
                !text.starts_with(OPERATOR_STARTS) || position == 0 && text.starts_with(['<', '>']);
            let is_plain = starts_well
                && text.parse::<Pattern>().is_ok()
                && !text.contains('"')
                && !text.split(' ').contains(&AND.trim())
                && at_spaces(&format!("axis={text}")).len() == 1
                && alternatives(&text).len() == 1;
            if is_plain { text } else { serde_json::Value::from(text).to_string() }
        };
        let list = self.patterns.iter().enumerate().map(spell).join(",");
        write!(f, "{}{}{list}", self.axis, if list.starts_with(['<', '>']) { "" } else { "=" })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const PATTERN: &str =
        r#"(not )?(cuda|-12| |and|,|"|\\|\+|é|3\.20|(,?(>=|<|!=|==?)3(\.18)?)){1,5}"#;

    fn cell(cmake: (&str, &str), toolkit: &str) -> Cell {
        let axes = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|&(axis, value)| (axis.into(), value.into())).collect()
        };
        Cell::new(
            axes(&[("cmake", cmake.0), ("toolkit", toolkit)]),
            axes(&[("cmake", cmake.1), ("toolkit", toolkit), ("os", "host")]),
        )
    }

    #[test]
    fn a_space_separates_conditions_but_not_the_parts_of_one() {
        for (text, expected) in [
            ("cmake=3.10.2 probe=cublas", "cmake=3.10.2 and probe=cublas"),
            (
                " cmake >= 3.20  gpu = RTX 4090 AND os=host ",
                "cmake>= 3.20 and gpu=RTX 4090 and os=host",
            ),
            ("toolkit=cuda >=12 os=host", "toolkit=cuda >=12 and os=host"),
            ("toolkit=not cuda>=12", "toolkit=not cuda>=12"),
            ("toolkit=pocl, cuda>=12", "toolkit=pocl,cuda>=12"),
            (r#"flags="a b=1""#, r#"flags="a b=1""#),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().to_string(), expected);
        }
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

    #[test]
    fn prints_as_people_write_and_quotes_only_what_it_must() {
        for text in [
            "cmake>=3.18,!=3.25.0 and toolkit=cuda >=12.4,<13,not rocm",
            r#"flags="-O2,-g","black and white" and cmake=latest,"<3.20""#,
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!((selector.axes().count(), selector.to_string().as_str()), (2, text));
        }
    }

    #[test]
    fn quoted_axis_or_empty_negation_is_refused() {
        for text in [r#"a"b=c and d"#, r#""a"=b"#, "a!=", "a!=b,", r#"a!="""#] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_is_read_or_refused(text in r#"([a-c0-9<>=!+,.é"\\ -]| and |not ){0,12}"#) {
            match text.parse::<Selector>() {
                Ok(selector) => prop_assert_eq!(selector.to_string().parse(), Ok(selector)),
                Err(refusal) => prop_assert!(!refusal.help.is_empty()),
            }
        }

        #[test]
        fn a_selector_prints_and_parses_back_to_itself(
            table in vec(("[a-z][a-z0-9_-]{0,3}", vec(PATTERN, 1..4)), 0..4),
        ) {
            let condition = |(axis, texts): (String, Vec<String>)| {
                let patterns = texts.iter().flat_map(|text| text.parse()).collect_vec();
                (!patterns.is_empty()).then_some(Condition { axis, patterns })
            };
            let selector: Selector = table.into_iter().filter_map(condition).collect();
            prop_assert_eq!(selector.to_string().parse(), Ok(selector));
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
