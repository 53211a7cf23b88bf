//! Says from a project's map whether the project will build on a machine, and what to change if not.

use itertools::Itertools;
use kernelyard_matrix::Selector;
use kernelyard_model::{Axes, BadValue, Cause, Version, axis, recipes::RECIPES, words};
use kernelyard_reports::{Evidence, MappedAxis, PublishedMap, SupportMap};
use serde::Serialize;

use super::{
    lookup::{Choice, Finding, Lookup},
    smallest_change::smallest_change,
    wording,
};

/// What a machine has, as `(axis, value)`. Of several values of one axis, the default comes first.
pub type Installed = [(&'static str, String)];

words! {
    pub enum Expectation {
        Fails,
        Unknown,
        /// The project builds with some values of the axes that the machine leaves open, and not with others.
        Depends,
        Works,
    }
}

#[derive(Debug, Serialize)]
pub struct Assessment {
    pub expectation: Expectation,
    /// Whether the survey has run this very set-up.
    pub tested: bool,
    /// The set-up that has been judged. If the machine leaves axes open, it has their worst values.
    pub setup: Axes,
    pub cause: Option<Cause>,
    /// Why the project will not build, or why that is not known.
    pub reason: Option<String>,
    pub remedy: Option<String>,
    /// The values to change, so that the project is expected to build.
    pub change: Option<Axes>,
    /// `change` in words.
    pub advice: Option<String>,
    pub evidence: Vec<Evidence>,
    /// The axes whose values do not follow from the machine, and on which the answer depends.
    pub depends_on: Vec<String>,
    /// The machine's values that the map says nothing about.
    pub not_mapped: Axes,
}

impl Assessment {
    /// `only` chooses values on the project's own axes, or in place of the machine's.
    pub fn new(
        published: &PublishedMap,
        installed: &Installed,
        only: &Selector,
    ) -> Result<Self, BadValue> {
        let (lookup, map) = (Lookup::new(published), &published.support);
        let names = map.axes.iter().map(|axis| axis.name.as_str());
        if let Some(name) = only.axes().find(|name| !names.clone().contains(name)) {
            return Err(BadValue::unknown("axis", name, names));
        }
        let choices: Vec<_> =
            map.axes.iter().map(|axis| choices(&lookup, axis, installed, only)).try_collect()?;
        if choices.iter().map(Vec::len).fold(1, usize::saturating_mul) > SupportMap::MAX_CELLS {
            return Err(BadValue::new(
                "the map leaves too many set-ups open",
                "choose values with --where",
            ));
        }
        let judged =
            choices.iter().multi_cartesian_product().map(|setup| (lookup.find(&setup), setup));
        // An excluded combination of the project's own values is no set-up that a user would try.
        let judged = judged.max_set_by_key(|(finding, _)| !matches!(finding, Finding::Excluded(_)));
        let worst = judged.iter().min_by_key(|(finding, _)| expectation(*finding));
        let (finding, setup) = worst
            .filter(|_| !map.axes.is_empty())
            .ok_or_else(|| BadValue::new("the map is empty", "survey the project again"))?;

        let failure = match finding {
            Finding::Run(own) => own.failure.as_ref(),
            Finding::Fails(limit) => limit.failed.failure.as_ref(),
            _ => None,
        };
        let differing = |values: &[&Choice]| {
            (0..setup.len()).filter(|&at| values[at].value != setup[at].value).collect_vec()
        };
        let working = judged.iter().filter(|(other, _)| other.works() && !finding.works());
        let depends_on =
            working.map(|(_, values)| differing(values)).min_by_key(Vec::len).unwrap_or_default();
        let missing = map.axes.iter().zip(setup).find(|(_, own)| own.release.is_empty());
        let not_mapped = not_mapped(map, installed, only);
        let (expectation, reason) = match finding {
            _ if let Some((axis, _)) = missing => {
                let needed = axis
                    .groups()
                    .map(|group| wording::tool(&axis.name, &group[0].release))
                    .unique()
                    .join(" or ");
                (
                    Expectation::Fails,
                    Some(format!("the project needs {needed}, and none was found")),
                )
            }
            _ if let Some(os) = not_mapped.get(axis::OS).filter(|_| finding.works()) => (
                Expectation::Unknown,
                Some(format!(
                    "the survey has tried these versions on other systems, but not on {os}"
                )),
            ),
            _ if depends_on.is_empty() => (expectation(*finding), reason(*finding)),
            _ => (Expectation::Depends, reason(*finding)),
        };
        let setups =
            [setup].into_iter().chain(judged.iter().map(|(_, values)| values)).collect_vec();
        let change =
            (!finding.works()).then(|| smallest_change(&lookup, &setups, installed)).flatten();
        let named = names.zip(setup).filter(|(_, own)| !own.release.is_empty());
        Ok(Self {
            expectation,
            tested: matches!(finding, Finding::Run(_)) && judged.len() == 1,
            setup: named.map(|(name, own)| (name.to_owned(), own.release.clone())).collect(),
            cause: failure.map(|own| own.cause),
            reason,
            remedy: failure.and_then(|own| own.remedy.clone()),
            advice: change.as_ref().map(|change| advice(change, installed)),
            change,
            evidence: lookup.evidence(setup, *finding),
            depends_on: depends_on.into_iter().map(|at| map.axes[at].name.clone()).collect(),
            not_mapped,
        })
    }
}

fn expectation(finding: Finding) -> Expectation {
    match finding {
        _ if finding.works() => Expectation::Works,
        Finding::Unknown => Expectation::Unknown,
        _ => Expectation::Fails,
    }
}

fn reason(finding: Finding) -> Option<String> {
    Some(match finding {
        Finding::Run(own) => own.failure.as_ref()?.summary.clone(),
        Finding::Fails(limit) => {
            format!("{} fails: {}", limit.title, limit.failed.failure.as_ref()?.summary)
        }
        Finding::Excluded(reason) => format!("the project excludes this set-up: {reason}"),
        Finding::Unknown => {
            "the survey has no result that is near enough to this set-up".to_owned()
        }
        Finding::Works => return None,
    })
}

/// Returns the machine's CMake and compiler if the map has no such axis, and its OS if the map has only others.
fn not_mapped(map: &SupportMap, installed: &Installed, only: &Selector) -> Axes {
    let is_unmapped =
        |(name, value): &&(&str, String)| match map.axes.iter().find(|own| own.name == *name) {
            Some(own) => {
                let is_other =
                    own.values.iter().all(|own| own.release != *value && own.version().is_some());
                *name == axis::OS && is_other && !only.axes().contains(&axis::OS)
            }
            None => [axis::CMAKE, axis::COMPILER].contains(name),
        };
    installed
        .iter()
        .filter(is_unmapped)
        .map(|(name, value)| ((*name).to_owned(), value.clone()))
        .collect()
}

/// Returns the values of an axis that are in question on this machine. A tool that the machine lacks
/// has an empty release.
fn choices<'a>(
    lookup: &Lookup<'a>,
    axis: &'a MappedAxis,
    installed: &Installed,
    only: &Selector,
) -> Result<Vec<Choice<'a>>, BadValue> {
    let (all, name) = (lookup.choices(axis, only), axis.name.as_str());
    if only.axes().contains(&name) {
        let refusal = || {
            BadValue::new(format!("the map has no value with {}", only.on(name)), "correct --where")
        };
        return Some(all).filter(|all| !all.is_empty()).ok_or_else(refusal);
    }
    let mut own = releases_on(name, installed).map(|release| lookup.choice(axis, &release));
    let is_mapped = |choice: &Choice| {
        axis.values.iter().any(|value| value.split().0 == Version::split(&choice.release).0)
    };
    let has_versions = axis.values.iter().any(|value| value.version().is_some());
    let own = match name {
        axis::CMAKE | axis::COMPILER if has_versions => own.next(),
        axis::TOOLKIT if has_versions => own.find(is_mapped),
        _ => {
            let listed =
                own.find(|choice| all.iter().any(|listed| listed.release == choice.release));
            return Ok(listed.map_or(all, |choice| vec![choice]));
        }
    };
    Ok(vec![own.unwrap_or_else(|| lookup.choice(axis, ""))])
}

/// Returns the machine's values on an axis, shortened as from `cuda-12.4.131` to `cuda-12.4`.
pub(super) fn releases_on(axis: &str, installed: &Installed) -> impl Iterator<Item = String> {
    installed.iter().filter(move |(name, _)| *name == axis).map(|(_, value)| {
        match Version::split(value) {
            (name, Some(version)) if let Some(recipe) = RECIPES.tools.get(name) => {
                format!("{name}-{}", version.truncated(recipe.precision))
            }
            _ => value.clone(),
        }
    })
}

fn advice(change: &Axes, installed: &Installed) -> String {
    let part = |(name, release): (&String, &String)| match releases_on(name, installed)
        .contains(release)
    {
        true => format!("{}, which is installed here", wording::release(name, release)),
        false => wording::release(name, release),
    };
    wording::join(&change.iter().map(part).collect_vec(), "and")
}
