//! Says from a project's map whether the project will build on a machine, and what to change if not.

use itertools::Itertools;
use kernelyard_matrix::{Selector, WideMatrix};
use kernelyard_model::{Axes, BadValue, Cause, axis, recipes::RECIPES, words};
use kernelyard_reports::{Evidence, MappedAxis, PublishedMap, SupportMap};
use serde::Serialize;

use super::{
    entries::evidence,
    lookup::{Choice, Finding, Lookup},
    wording,
};

/// The axes that a change may touch, from the easiest to the hardest.
const CHANGEABLE: [&str; 3] = [axis::CMAKE, axis::COMPILER, axis::TOOLKIT];

/// What a machine has, as `(axis, value)`. Of several values of one axis, the default comes first.
pub type Installed = [(&'static str, String)];

words! {
    pub enum Expectation { Fails, Unknown, Works }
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
    /// The machine's values on the axes that the map lacks.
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
        let (finding, setup) =
            worst.ok_or_else(|| BadValue::new("the map is empty", "survey the project again"))?;

        let missing = map
            .axes
            .iter()
            .zip(setup)
            .find(|(_, own)| own.release.is_empty())
            .map(|(axis, _)| axis);
        let failure = match finding {
            Finding::Run(own) => own.failure.as_ref(),
            Finding::Fails(limit) => limit.failed.failure.as_ref(),
            _ => None,
        };
        let reason = match (missing, finding) {
            (Some(axis), _) => {
                Some(format!("this machine has no {} that the project uses", axis.name))
            }
            (_, Finding::Fails(limit)) => {
                failure.map(|own| format!("{} fails: {}", limit.title, own.summary))
            }
            (_, Finding::Excluded(reason)) => {
                Some(format!("the project excludes this set-up: {reason}"))
            }
            (_, Finding::Unknown) => {
                Some("the survey has no result that is near enough to this set-up".to_owned())
            }
            _ => failure.map(|own| own.summary.clone()),
        };
        let change =
            (!finding.works()).then(|| smallest_change(&lookup, setup, installed)).flatten();
        let differs = |at: &usize| {
            judged.iter().any(|(other, values)| {
                expectation(*other) != expectation(*finding)
                    && (0..values.len())
                        .all(|axis| (values[axis].value != setup[axis].value) == (axis == *at))
            })
        };
        let is_unmapped = |(name, _): &&(&str, String)| {
            WideMatrix::AXES.contains(name)
                && *name != axis::TOOLKIT
                && names.clone().all(|own| own != *name)
        };
        let named = names.clone().zip(setup).filter(|(_, own)| !own.release.is_empty());
        Ok(Self {
            expectation: if missing.is_some() { Expectation::Fails } else { expectation(*finding) },
            tested: matches!(finding, Finding::Run(_)) && (judged.len() == 1 || !finding.works()),
            setup: named.map(|(name, own)| (name.to_owned(), own.release.clone())).collect(),
            cause: failure.map(|own| own.cause),
            reason,
            remedy: failure.and_then(|own| own.remedy.clone()),
            advice: change.as_ref().map(|change| advice(change, installed)),
            change,
            evidence: match finding {
                Finding::Run(own) => vec![evidence(own, published)],
                _ => lookup
                    .evidence(setup, *finding)
                    .into_iter()
                    .map(|own| evidence(own, published))
                    .collect(),
            },
            depends_on: (0..setup.len())
                .filter(differs)
                .map(|at| map.axes[at].name.clone())
                .collect(),
            not_mapped: installed
                .iter()
                .filter(is_unmapped)
                .map(|(name, value)| ((*name).to_owned(), value.clone()))
                .collect(),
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
    let mut own = installed
        .iter()
        .filter(|(own, _)| *own == name)
        .map(|(_, value)| lookup.choice(axis, &as_mapped(value)));
    let is_mapped = |choice: &Choice| {
        axis.values.iter().any(|value| tool(&value.release) == tool(&choice.release))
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

fn tool(release: &str) -> &str {
    kernelyard_model::Version::split(release).0
}

/// Shortens a version to the numbers that name a release, as from `cuda-12.4.131` to `cuda-12.4`.
fn as_mapped(value: &str) -> String {
    match kernelyard_model::Version::split(value) {
        (name, Some(version)) if let Some(recipe) = RECIPES.tools.get(name) => {
            format!("{name}-{}", version.truncated(recipe.precision))
        }
        _ => value.to_owned(),
    }
}

/// Finds the working set-up with the fewest changes. Among those, it prefers tools that are installed
/// already, then tools that are easy to change, and then the nearest releases.
fn smallest_change(lookup: &Lookup, setup: &[&Choice], installed: &Installed) -> Option<Axes> {
    let axes = &lookup.map.axes;
    let options = axes.iter().zip(setup).map(|(axis, &own)| {
        let effort = CHANGEABLE.iter().position(|name| *name == axis.name);
        let place = |release: &str| {
            let version = kernelyard_model::Version::split(release);
            axis.values.iter().filter(|value| value.split() < version).count()
        };
        let working = axis.values.iter().filter(|value| {
            value.works == Some(true) && !value.version().is_some_and(|own| own.is_candidate())
        });
        let present = installed
            .iter()
            .filter(|(name, _)| *name == axis.name)
            .map(|(_, value)| (as_mapped(value), 0));
        let others = present
            .chain(working.map(|value| (value.release.clone(), 1)))
            .filter(|(release, _)| *release != own.release);
        let changes = others.filter_map(|(release, to_install)| {
            let steps = match own.release.is_empty() {
                true => axis.values.len() - place(&release),
                false => {
                    place(&release).abs_diff(place(&own.release))
                        + if tool(&release) == tool(&own.release) { 0 } else { axis.values.len() }
                }
            };
            Some((lookup.choice(axis, &release), [1, to_install, effort?, steps]))
        });
        [(own.clone(), [0; 4])].into_iter().chain(changes).collect_vec()
    });
    let options = options.collect_vec();
    let combinations = options.iter().multi_cartesian_product().take(SupportMap::MAX_CELLS);
    let mut best: Option<([usize; 4], Vec<&Choice>)> = None;
    for combination in combinations {
        let cost = std::array::from_fn(|at| combination.iter().map(|(_, cost)| cost[at]).sum());
        let changed = combination.iter().map(|(choice, _)| choice).collect_vec();
        if best.as_ref().is_none_or(|(least, _)| cost < *least) && lookup.find(&changed).works() {
            best = Some((cost, changed));
        }
    }
    let changed =
        itertools::izip!(axes, setup, best?.1).filter(|(_, own, new)| own.release != new.release);
    Some(changed.map(|(axis, _, new)| (axis.name.clone(), new.release.clone())).collect())
}

fn advice(change: &Axes, installed: &Installed) -> String {
    let part = |(name, release): (&String, &String)| {
        let is_here =
            installed.iter().any(|(own, value)| own == name && as_mapped(value) == *release);
        format!(
            "{}{}",
            wording::release(name, release),
            if is_here { ", which is installed here" } else { "" }
        )
    };
    change.iter().map(part).join(" and ")
}
