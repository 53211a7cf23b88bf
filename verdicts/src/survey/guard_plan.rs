//! Writes a small plan whose cells fail as soon as a project's support shrinks.

use itertools::Itertools;
use kernelyard_reports::{Condition, Limit, MappedAxis, MappedValue, SupportMap, SurveyedCell};

/// Returns the plan as TOML, or None if the map has no boundary. The first plan of a file is its default,
/// so a file without plans gets another before this one.
pub(super) fn write(map: &SupportMap, has_plans: bool) -> Option<String> {
    let passed = map
        .results
        .iter()
        .filter(|own| own.failure.is_none() && own.check.includes(map.through))
        .collect_vec();
    let of_limits = map
        .limits
        .iter()
        .filter(|limit| limit.when.len() > 1)
        .flat_map(|limit| beside(limit, &map.axes));
    let mut open = map.axes.iter().flat_map(ends).chain(of_limits).collect_vec();
    let meets = |cell: &SurveyedCell, edge: &Condition| {
        edge.iter().all(|(axis, any)| any.contains(&cell.axes[axis]))
    };
    let mut cells = Vec::new();
    loop {
        let gain = |cell: &&&SurveyedCell| open.iter().filter(|edge| meets(cell, edge)).count();
        let Some(&best) = passed.iter().max_by_key(gain).filter(|best| gain(best) > 0) else {
            break;
        };
        open.retain(|edge| !meets(best, edge));
        cells.push(best);
    }
    let line = |cell: &&SurveyedCell| {
        let pairs = cell
            .axes
            .iter()
            .map(|(axis, value)| format!("{axis} = {}", toml::Value::from(value.as_str())));
        format!("    {{ {} }},\n", pairs.format(", "))
    };
    let includes = passed.iter().filter(|cell| cells.contains(cell)).map(line).join("");
    let default = if has_plans { "" } else { "[plans.all]\n\n" };
    let through = map.through;
    (!cells.is_empty()).then(|| format!("{default}[plans.boundaries]\ncover = 0\nthrough = \"{through}\"\ninclude = [\n{includes}]\n"))
}

/// Returns the first and the last version of each range that works.
fn ends(axis: &MappedAxis) -> Vec<Condition> {
    let groups =
        axis.groups().map(|group| group.iter().filter(|own| own.works.is_some()).collect_vec());
    let ends = groups.filter(|known| known.len() > 1).flat_map(|known| {
        let ranges = known
            .chunk_by(|one, next| one.works == next.works)
            .filter(|range| range[0].works == Some(true));
        ranges.flat_map(|range| [range[0], range[range.len() - 1]]).collect_vec()
    });
    ends.map(|own| [(axis.name.clone(), vec![own.value.clone()])].into()).collect()
}

/// Returns the conditions that a cell meets if it is one step outside a limit on several axes.
fn beside(limit: &Limit, axes: &[MappedAxis]) -> Vec<Condition> {
    let steps = axes.iter().filter_map(|axis| Some((axis, limit.when.get(&axis.name)?))).flat_map(
        |(axis, failing)| {
            let pairs = axis.groups().flat_map(|group| {
                group.iter().filter(|own| own.works == Some(true)).tuple_windows()
            });
            pairs.filter_map(|(older, newer)| {
                match [older, newer].map(|own| failing.contains(&own.value)) {
                    [true, false] => Some((&axis.name, newer)),
                    [false, true] => Some((&axis.name, older)),
                    _ => None,
                }
            })
        },
    );
    let condition = |(axis, outside): (&String, &MappedValue)| {
        let mut when = limit.when.clone();
        when.insert(axis.clone(), vec![outside.value.clone()]);
        when
    };
    steps.map(condition).collect()
}
