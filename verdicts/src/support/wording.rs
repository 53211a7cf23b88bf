//! Puts a map into a maintainer's words, such as "CMake 3.18 or newer, except 3.25.0".

use std::ops::RangeInclusive;

use itertools::Itertools;
use kernelyard_matrix::WideMatrix;
use kernelyard_model::{Version, axis};
use kernelyard_reports::{Condition, ExcludedCells, MappedAxis, MappedValue, SupportMap};

use super::{join_conditions, series};

/// The axes on which a requirement reads best, the best last. Those of the file's own come before all of these.
const SUBJECTS: [&str; 3] = [axis::TOOLKIT, axis::CMAKE, axis::COMPILER];

/// Names a value, as in `CMake 3.18.4`, `gcc 12.4.0` or `probe cublas`.
pub(crate) fn release(axis: &str, value: &str) -> String {
    let (subject, version) = subject(axis, value);
    format!("{subject} {}", version.map_or(value.to_owned(), |version| version.to_string()))
}

/// Names the tool of a value, such as `CUDA` for `cuda-12.4`.
pub(super) fn tool<'a>(axis: &'a str, value: &'a str) -> &'a str {
    subject(axis, value).0
}

/// Returns the name of a tool with its version, or else the name of the axis.
fn subject<'a>(axis: &'a str, value: &'a str) -> (&'a str, Option<Version>) {
    match Version::split(value) {
        (tool, Some(version)) if WideMatrix::AXES.contains(&axis) && !tool.contains('+') => {
            let titles = [
                ("", "CMake"),
                ("cuda", "CUDA"),
                ("rocm", "ROCm"),
                ("oneapi", "oneAPI"),
                ("pocl", "PoCL"),
            ];
            (
                titles.iter().find(|(name, _)| *name == tool).map_or(tool, |(_, title)| title),
                Some(version),
            )
        }
        _ => (axis, None),
    }
}

/// Joins `parts` as in `a, b and c`. If any part is a range, a comma precedes `last_joint`.
pub(super) fn join(parts: &[String], last_joint: &str) -> String {
    let comma = if parts.iter().any(|own| own.contains(" to ")) { "," } else { "" };
    match parts {
        [others @ .., last] if !others.is_empty() => {
            format!("{}{comma} {last_joint} {last}", others.join(", "))
        }
        all => all.concat(),
    }
}

pub(crate) fn statement(map: &SupportMap) -> String {
    let of_axes = map
        .axes
        .iter()
        .flat_map(|axis| axis.groups().filter_map(move |values| Group { axis, values }.support()));
    // What the file excludes has not been tried, so the statement must not cover it.
    let excluded = map.excluded.iter().filter(|own| own.reason.is_some()).cloned();
    let excluded = join_conditions(
        excluded,
        |own: &mut ExcludedCells| &mut own.when,
        |own| own.reason.clone(),
    );
    let conditions =
        map.limits.iter().map(|limit| &limit.when).chain(excluded.iter().map(|own| &own.when));
    let requirements = conditions.filter_map(|when| requirement(&map.axes, when));
    let clauses = of_axes.chain(requirements).unique().pad_using(1, |_| "every set-up".to_owned());
    clauses.chain(narrowing(&map.axes)).join("; ")
}

/// Says which of the file's own values the survey was limited to, if it was.
fn narrowing(axes: &[MappedAxis]) -> Option<String> {
    let narrowed =
        axes.iter().filter(|axis| axis.narrowed && !WideMatrix::AXES.contains(&axis.name.as_str()));
    let terms = narrowed
        .map(|axis| {
            format!("{} {}", axis.name, axis.values.iter().map(|own| &own.value).join(" or "))
        })
        .join(" and ");
    (!terms.is_empty()).then(|| format!("tried only with {terms}"))
}

/// Describes the cells that meet a condition, as in `CUDA before 12.4 with gcc 13 or newer`.
pub(crate) fn condition(axes: &[MappedAxis], when: &Condition) -> String {
    let terms =
        axes.iter().filter_map(|axis| Some(describe(axis, when.get(&axis.name)?))).collect_vec();
    match &terms[..] {
        [] => "every set-up".to_owned(),
        [only] => only.clone(),
        [first, rest @ ..] => format!("{first} with {}", rest.join(" and ")),
    }
}

/// Words a failing condition on several axes, as in `with CUDA before 12.4, gcc 12 or older`. Returns None
/// if the ranges of the single axes already rule the condition out.
fn requirement(axes: &[MappedAxis], when: &Condition) -> Option<String> {
    let mut terms =
        axes.iter().filter_map(|axis| Some((axis, &when.get(&axis.name)?[..]))).collect_vec();
    let working = |axis: &MappedAxis, any: &[String], is_in| {
        axis.values.iter().any(|own| own.works == Some(true) && any.contains(&own.value) == is_in)
    };
    if !terms.iter().all(|(axis, any)| working(axis, any, true)) {
        return None;
    }
    terms.retain(|(axis, any)| working(axis, any, false));
    let opposite = |&(axis, any): &(&MappedAxis, &[String])| {
        groups(axis, any).exactly_one().ok()?.opposite(any)
    };
    let rank = |term: &&(&MappedAxis, _)| {
        (opposite(term).is_some(), SUBJECTS.iter().position(|name| *name == term.0.name))
    };
    let subject = terms.remove(terms.iter().position_max_by_key(rank)?);
    let others = terms.iter().map(|(axis, any)| describe(axis, any)).join(" and ");
    (!terms.is_empty()).then(|| match opposite(&subject) {
        Some(needed) => format!("with {others}, {needed}"),
        None => format!("not {} with {others}", describe(subject.0, subject.1)),
    })
}

fn describe(axis: &MappedAxis, any: &[String]) -> String {
    let parts = groups(axis, any).map(|group| group.describe(any)).collect_vec();
    // The name of the axis is said once, as in `probe cublas or nccl`.
    let name = format!("{} ", axis.name);
    parts
        .iter()
        .enumerate()
        .map(|(at, part)| part.strip_prefix(&name).filter(|_| at > 0).unwrap_or(part))
        .join(" or ")
}

/// Returns the groups that have one of the values.
fn groups<'a>(axis: &'a MappedAxis, any: &'a [String]) -> impl Iterator<Item = Group<'a>> {
    axis.groups()
        .filter(|values| values.iter().any(|own| any.contains(&own.value)))
        .map(move |values| Group { axis, values })
}

/// The versions of one tool, or a single value without a version.
struct Group<'a> {
    axis: &'a MappedAxis,
    values: &'a [MappedValue],
}

impl Group<'_> {
    fn subject(&self) -> &str {
        subject(&self.axis.name, &self.values[0].release).0
    }

    fn is_tool(&self) -> bool {
        self.version(0).is_some()
    }

    fn version(&self, at: usize) -> Option<Version> {
        subject(&self.axis.name, &self.values.get(at)?.release).1
    }

    fn exactly(&self, at: usize) -> String {
        self.version(at).map_or(self.values[at].value.clone(), |version| version.to_string())
    }

    /// Names a value as the end of a range. If its neighbour outside is of another series, and the range
    /// can be trusted to have the whole series, the series is named: `gcc 12`, or `CMake 3.18`.
    fn bound(&self, at: usize, outside: Option<usize>) -> String {
        let is_compiler = self.axis.name == axis::COMPILER;
        let series =
            self.version(at).filter(|own| !own.is_candidate()).map(|own| series(self.axis, &own));
        let is_whole = is_compiler || outside > Some(at) || self.exactly(at).ends_with(".0");
        let is_edge = outside
            .and_then(|outside| self.version(outside))
            .zip(series.as_ref())
            .is_some_and(|(next, own)| !next.is_within(own));
        match series.filter(|_| self.axis.widened && is_whole && is_edge) {
            Some(series) => series.to_string(),
            None => self.exactly(at),
        }
    }

    fn lowest(&self, at: usize) -> String {
        self.bound(at, at.checked_sub(1))
    }

    fn highest(&self, at: usize) -> String {
        self.bound(at, Some(at + 1))
    }

    fn words_for_direction(&self) -> [&str; 3] {
        let name = self.axis.name.as_str();
        match axis::VERSIONED.contains(&name) || axis::OF_PYTHON.contains(&name) {
            true => ["before", "or older", "or newer"],
            false => ["below", "or lower", "or higher"],
        }
    }

    /// Splits the values into ranges that are in `any` or are not. Values without a result end no range.
    fn ranges(&self, is_in: impl Fn(&MappedValue) -> bool) -> Vec<(bool, RangeInclusive<usize>)> {
        let known =
            self.values.iter().enumerate().filter(|(_, own)| own.works.is_some() || is_in(own));
        let known = known.map(|(at, own)| (is_in(own), at)).collect_vec();
        known
            .chunk_by(|one, next| one.0 == next.0)
            .map(|range| (range[0].0, range[0].1..=range[range.len() - 1].1))
            .collect()
    }

    fn list<'r>(
        &self,
        ranges: impl Iterator<Item = &'r (bool, RangeInclusive<usize>)>,
        last_joint: &str,
    ) -> String {
        let range = |(_, range): &(_, RangeInclusive<usize>)| {
            [*range.start(), *range.end()].iter().dedup().map(|&at| self.exactly(at)).join(" to ")
        };
        join(&ranges.map(range).collect_vec(), last_joint)
    }

    /// Says which of the values work. Returns None if there is nothing to say of an axis of the file's own.
    fn support(&self) -> Option<String> {
        let (subject, [_, _, newer]) = (self.subject(), self.words_for_direction());
        let ranges = self.ranges(|own| own.works == Some(true));
        let Some((first, last)) = ranges.iter().positions(|range| range.0).minmax().into_option()
        else {
            let whole = if self.is_tool() && self.axis.widened {
                String::new()
            } else {
                format!(" {}", self.list(ranges.iter(), "or"))
            };
            return (!ranges.is_empty()).then(|| format!("not {subject}{whole}"));
        };
        let (oldest, newest) = (*ranges[first].1.start(), *ranges[last].1.end());
        if self.is_tool() && !self.axis.widened {
            let working = self
                .values
                .iter()
                .positions(|own| own.works == Some(true))
                .map(|at| (true, at..=at))
                .collect_vec();
            return Some(format!("{subject} {}", self.list(working.iter(), "or")));
        } else if !self.is_tool() && ranges.len() == 1 && self.untried(oldest..=newest).is_empty() {
            return None;
        }
        let is_open = first > 0
            && last + 1 == ranges.len()
            && (self.values[newest].newest || !self.is_tool());
        let span = match oldest == newest {
            _ if is_open => format!("{} {newer}", self.lowest(oldest)),
            true => self.exactly(oldest),
            false => [self.lowest(oldest), self.highest(newest)].iter().dedup().join(" to "),
        };
        let holes = self.list(ranges[first..last].iter().filter(|range| !range.0), "and");
        let except = if holes.is_empty() { "" } else { ", except " };
        Some(format!("{subject} {span}{}{except}{holes}", self.untried(oldest..=newest)))
    }

    /// Returns a remark on the values in `range` that have no result, or an empty string.
    fn untried(&self, range: RangeInclusive<usize>) -> String {
        let untried =
            range.filter(|&at| self.values[at].works.is_none()).map(|at| self.exactly(at));
        match &untried.collect_vec()[..] {
            [] => String::new(),
            few @ ([_] | [_, _]) => format!(" ({} not tried)", few.join(" and ")),
            many => format!(" ({} of these releases not tried)", many.len()),
        }
    }

    fn describe(&self, any: &[String]) -> String {
        let (subject, [before, _, newer]) = (self.subject(), self.words_for_direction());
        match &self.ranges(|own| any.contains(&own.value))[..] {
            [_] if self.is_tool() && self.values.len() > 1 => subject.to_owned(),
            [(true, _), (false, rest)] => {
                format!("{subject} {before} {}", self.lowest(*rest.start()))
            }
            [(false, _), (true, own)] => format!("{subject} {} {newer}", self.lowest(*own.start())),
            ranges => {
                format!("{subject} {}", self.list(ranges.iter().filter(|range| range.0), "or"))
            }
        }
    }

    /// Describes the other values, if `any` has all the oldest or all the newest.
    fn opposite(&self, any: &[String]) -> Option<String> {
        let (subject, [_, older, newer]) = (self.subject(), self.words_for_direction());
        match &self.ranges(|own| any.contains(&own.value))[..] {
            [(true, _), (false, rest)] => {
                Some(format!("{subject} {} {newer}", self.lowest(*rest.start())))
            }
            [(false, rest), (true, _)] => {
                Some(format!("{subject} {} {older}", self.highest(*rest.end())))
            }
            _ => None,
        }
    }
}
