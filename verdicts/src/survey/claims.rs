//! Compares the minimum versions that a project states with what the survey has found.
//!
//! A project refuses the releases below its own minimum, so the map cannot show that the minimum is too
//! high. Those releases are therefore tried on a copy of the source that accepts them.

use itertools::Itertools;
use kernelyard_model::Version;
use kernelyard_reports::{ClaimVerdict, JudgedClaim, MappedAxis, SupportMap, SurveyedCell};
use serde::{Deserialize, Serialize};

use super::{
    Survey,
    results::Results,
    search::Map,
    steps::{Step, Wanted},
};
use crate::{Purpose, support::wording};

/// How many older series are tried at once. Those below the first failure are wasted.
const AT_ONCE: usize = 2;

/// The oldest release of a tool that the project's build files accept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Minimum {
    pub axis: String,
    /// The minimum as a value of the axis, such as `3.18` or `cuda-12.0`.
    pub value: String,
    pub file: String,
    /// A source that accepts older releases, if the minimum can be lowered.
    pub lowered_source: Option<String>,
}

/// Where a minimum lies among the releases of its tool.
struct Placed {
    axis: usize,
    /// The indices of the releases below the minimum, the oldest first.
    refused: Vec<usize>,
    /// The indices of the other releases that have a result. There is at least one.
    accepted: Vec<usize>,
    /// Whether the first of `accepted` is the release that the minimum names, or the first after it in its series.
    is_reached: bool,
}

/// What is known of the releases below a minimum, once that is lowered.
#[derive(Default)]
struct Descent<'a> {
    oldest_passed: Option<&'a SurveyedCell>,
    failed: Option<&'a SurveyedCell>,
    untried: Vec<usize>,
}

impl Minimum {
    fn place(&self, axes: &[MappedAxis]) -> Option<Placed> {
        let (axis, own) = axes.iter().find_position(|own| own.name == self.axis && own.widened)?;
        let (tool, Some(minimum)) = Version::split(&self.value) else { return None };
        let releases = own.values.iter().positions(|own| own.split().0 == tool);
        let (refused, mut accepted): (Vec<_>, Vec<_>) = releases.partition(|&at| {
            own.values[at].version().is_some_and(|version| version.compare_to(&minimum).is_lt())
        });
        let first = *accepted.first()?;
        let is_reached = own.values[first].works.is_some()
            && own.values[first].version()?.is_within(&minimum.truncated(2));
        // A survey of one release is not about the minimum.
        let is_wide = refused.len() + accepted.len() > 1;
        accepted.retain(|&at| own.values[at].works.is_some());
        (is_wide && !accepted.is_empty()).then_some(Placed { axis, refused, accepted, is_reached })
    }
}

impl Placed {
    /// Follows the oldest release of each older series downwards, in the set-up of a passed cell.
    fn descend<'a>(&self, axes: &[MappedAxis], map: &Map, results: &'a Results) -> Descent<'a> {
        let (values, mut descent) = (&axes[self.axis].values, Descent::default());
        let mut passed = map.passes().map(|at| map.row_of(at));
        let Some(row) = passed.find(|row| usize::from(row[self.axis]) == self.accepted[0]) else {
            return descent;
        };
        let cell = |&value: &usize| {
            let mut older = row.to_vec();
            older[self.axis] = value as u16;
            let series = values[value].version()?.truncated(2);
            Some((series, map.space.find(&older).filter(|_| values[value].works.is_some())?))
        };
        let oldest_of_series = self
            .refused
            .iter()
            .filter_map(cell)
            .dedup_by(|one, next| one.0 == next.0)
            .collect_vec();
        for (_, cell) in oldest_of_series.into_iter().rev() {
            match results.below_minimum.iter().find(|(own, _)| *own == cell) {
                None => descent.untried.push(cell),
                Some((_, Ok(result))) if result.failure.is_some() => {
                    return Descent { failed: Some(result), ..descent };
                }
                Some((_, result)) => {
                    descent.oldest_passed = result.as_ref().ok().or(descent.oldest_passed)
                }
            }
        }
        descent
    }
}

impl Survey {
    pub(super) fn below_minimums(&self, map: &Map, results: &Results) -> Option<Step> {
        let axes = self.judged_axes(map);
        let lowered = self
            .minimums
            .iter()
            .enumerate()
            .filter(|(_, own)| own.lowered_source.is_some() && self.previous.is_none());
        let wanted = lowered.filter_map(|(at, minimum)| {
            let placed = minimum.place(&axes)?;
            let is_enforced =
                placed.refused.iter().all(|&at| axes[placed.axis].values[at].works != Some(true));
            let cells = placed.descend(&axes, map, results).untried.into_iter().take(AT_ONCE);
            is_enforced.then(|| {
                cells.map(move |cell| Wanted {
                    cell,
                    purpose: Purpose::BelowMinimum,
                    minimum: Some(at),
                })
            })
        });
        Some(wanted.flatten().collect_vec()).filter(|wanted| !wanted.is_empty()).map(Step::Run)
    }

    pub(super) fn judge_minimums(
        &self,
        support: &SupportMap,
        map: &Map,
        results: &Results,
    ) -> Vec<JudgedClaim> {
        let judge = |minimum: &Minimum| {
            let placed = minimum.place(&support.axes)?;
            let (verdict, works_from, finding) =
                judge(&placed, support, &placed.descend(&support.axes, map, results))?;
            let Minimum { axis, value, file, .. } = minimum.clone();
            let summary =
                format!("{file} asks for {}, which {finding}.", wording::release(&axis, &value));
            Some(JudgedClaim { axis, minimum: value, file, verdict, works_from, summary })
        };
        self.minimums.iter().filter_map(judge).collect()
    }
}

/// Returns the verdict, the release that the project could ask for, and the end of a sentence.
fn judge(
    placed: &Placed,
    support: &SupportMap,
    descent: &Descent,
) -> Option<(ClaimVerdict, Option<String>, String)> {
    let MappedAxis { name, values, .. } = &support.axes[placed.axis];
    let oldest_working =
        |among: &[usize]| among.iter().map(|&at| &values[at]).find(|own| own.works == Some(true));
    let (first, working) = (&values[placed.accepted[0]], oldest_working(&placed.accepted)?);
    let named = |value: &str| wording::release(name, value);
    if first != working {
        let finding =
            format!("is too low: the oldest release that works is {}", named(&working.release));
        return Some((ClaimVerdict::TooLow, Some(working.value.clone()), finding));
    }
    let partial = support.limits.iter().find_map(|limit| {
        let failing = limit.when.get(name).filter(|failing| failing.contains(&first.value))?;
        let next = placed
            .accepted
            .iter()
            .map(|&at| &values[at])
            .find(|own| own.works == Some(true) && !failing.contains(&own.value))?;
        let mut others = limit.when.clone();
        others.shift_remove(name);
        Some((wording::condition(&support.axes, &others), next))
    });
    if let Some((others, next)) = partial {
        let finding = format!("is too low with {others}: that needs {}", named(&next.release));
        return Some((ClaimVerdict::TooLow, Some(next.value.clone()), finding));
    }
    if let Some(older) = oldest_working(&placed.refused) {
        let finding = format!("is needlessly high: {} works too", named(&older.release));
        return Some((ClaimVerdict::TooHigh, Some(older.value.clone()), finding));
    }
    let failure = descent.failed.and_then(|cell| {
        let summary = cell.failure.as_ref()?.summary.trim_end_matches('.');
        Some(format!("; {} fails even without that line ({summary})", named(&cell.axes[name])))
    });
    let failure = failure.unwrap_or_default();
    Some(match descent.oldest_passed {
        Some(SurveyedCell { axes, check, .. }) => {
            let finding = format!(
                "is needlessly high: without that line, {} passes {check} too{failure}",
                named(&axes[name])
            );
            (ClaimVerdict::TooHigh, Some(axes[name].clone()), finding)
        }
        None if !placed.is_reached => {
            let finding = format!(
                "the survey has not tried; the nearest that it has tried, {}, works",
                named(&first.release)
            );
            (ClaimVerdict::Untested, None, finding)
        }
        None => {
            (ClaimVerdict::Holds, None, format!("holds: {} works{failure}", named(&first.release)))
        }
    })
}
