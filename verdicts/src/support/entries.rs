//! Builds a compatibility table from a survey's map.

use std::collections::HashMap;

use itertools::Itertools;
use kernelyard_matrix::Selector;
use kernelyard_model::{Axes, BadValue, Cell, Check};
use kernelyard_reports::{
    EarlierRun, Entry, Inference, MappedAxis, Mark, Provenance, PublishedMap, SurveyedCell, Table,
};

use super::lookup::{Choice, Finding, Lookup};
use crate::Pivot;

/// If more cells than this are selected, the table has only those that have been run.
const MOST_CELLS: usize = 200_000;
/// A larger selection is shown on two axes, unless rows or columns are asked for.
const MOST_ROWS: usize = 200;

impl Pivot {
    /// Builds the table of the map's cells that match. Returns None if the map says nothing of any.
    pub fn table_of_map(mut self, published: &PublishedMap) -> Result<Option<Table>, BadValue> {
        let lookup = Lookup::new(published);
        let choices =
            lookup.map.axes.iter().map(|axis| lookup.choices(axis, &self.only)).collect_vec();
        let size = choices.iter().map(Vec::len).fold(1, usize::saturating_mul);
        let setups = match size {
            0..=MOST_CELLS => choices.iter().multi_cartesian_product().collect_vec(),
            _ => lookup
                .map
                .results
                .iter()
                .filter_map(|own| setup_of(own, &lookup, &choices))
                .collect(),
        };
        let (mut entries, mut expected) = (Vec::new(), HashMap::new());
        for setup in setups {
            let (cell, finding) = (lookup.cell(&setup), lookup.find(&setup));
            let Some(entry) =
                entry(cell, finding, published).filter(|own| self.only.matches(&own.cell))
            else {
                continue;
            };
            if entry.outcome == Mark::Expected {
                expected.insert(entry.cell.id.clone(), (setup, finding));
            }
            entries.push(entry);
        }
        if entries.is_empty() {
            return Ok(None);
        }
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.stamp.run));
        if self.rows.is_empty() && self.columns.is_empty() && entries.len() > MOST_ROWS {
            let varying = lookup.map.axes.iter().zip(&choices).filter(|(_, own)| own.len() > 1);
            let mut names =
                varying.sorted_by_key(|(_, own)| own.len()).map(|(axis, _)| axis.name.clone());
            (self.rows, self.columns) =
                (Vec::from_iter(names.next_back()), Vec::from_iter(names.next()));
        }
        let mut table = self.table(&entries)?;
        for example in table.squares.iter_mut().map(|square| &mut square.example) {
            example.inference = expected.get(&example.cell.id).map(|(setup, finding)| Inference {
                works: finding.works(),
                from: lookup.evidence(setup, *finding),
                confirm: confirming_command(setup, published),
            });
        }
        let all = |axis: &MappedAxis| {
            let known = axis.values.iter().filter(|own| own.works.is_some());
            (axis.name.clone(), known.map(|own| own.value.clone()).collect())
        };
        let axes = lookup.map.axes.iter().map(all).collect();
        let statement = lookup.map.statement.as_deref().unwrap_or("no set-up that has been tried");
        // A survey fails many cells on purpose, so ranges of the versions that have run would mislead.
        Ok(Some(Table { axes, statement: Some(statement.to_owned()), ranges: Vec::new(), ..table }))
    }
}

/// Returns the choices that make up a cell that has been run, if they have all been selected.
fn setup_of<'c>(
    cell: &SurveyedCell,
    lookup: &Lookup,
    choices: &'c [Vec<Choice<'c>>],
) -> Option<Vec<&'c Choice<'c>>> {
    let of_axes = lookup.map.axes.iter().zip(choices);
    of_axes
        .map(|(axis, own)| own.iter().find(|own| Some(&own.value) == cell.axes.get(&axis.name)))
        .collect()
}

fn entry(mut cell: Cell, finding: Finding, published: &PublishedMap) -> Option<Entry> {
    let (outcome, source) = match finding {
        Finding::Run(own) => (own.mark(), Some(own)),
        Finding::Fails(limit) => (Mark::Expected, Some(&limit.failed)),
        Finding::Works => (Mark::Expected, None),
        Finding::Excluded(_) => (Mark::Excluded, None),
        Finding::Unknown => return None,
    };
    let (failure, mut run) = (source.and_then(|own| own.failure.as_ref()), published.run());
    if let Finding::Run(own) = finding {
        (cell.id, run) = (own.id.clone(), own.earlier.clone().unwrap_or(run));
    }
    let EarlierRun { run, commit, dirty, at } = run;
    let exclusion =
        if let Finding::Excluded(reason) = finding { Some(reason.to_owned()) } else { None };
    Some(Entry {
        cell,
        outcome,
        check: exclusion
            .is_none()
            .then(|| source.map_or(published.support.through, |own| own.check)),
        cause: failure.map(|own| own.cause),
        reason: failure.map(|own| own.summary.clone()).or(exclusion),
        remedy: failure.and_then(|own| own.remedy.clone()),
        allow_failure: None,
        inference: None,
        stamp: Provenance { run, commit, dirty, source: String::new(), at, imported: false },
    })
}

/// Returns the command that runs a set-up, with a stand-in for each release that cannot be installed.
fn confirming_command(
    setup: &[&Choice],
    PublishedMap { plan, support, .. }: &PublishedMap,
) -> String {
    let value = |(axis, own): (&MappedAxis, &&Choice)| {
        let is_listed = axis.values.iter().any(|listed| listed.value == own.value);
        let stand_in = own.stand_ins.first().filter(|_| !is_listed);
        (axis.name.clone(), stand_in.map_or(&own.release, |own| &own.release).clone())
    };
    let cell = Cell::new(support.axes.iter().zip(setup).map(value).collect(), Axes::new());
    let through =
        Some(support.through).filter(|check| ![Check::Compile, Check::Install].contains(check));
    let options = (plan.iter().map(|plan| ("--plan", plan.clone())))
        .chain(through.map(|check| ("--through", check.to_string())))
        .chain(Selector::spelling_of(&cell).into_iter().map(|condition| ("--where", condition)));
    // shlex would put quotes around every `=`.
    let is_plain =
        |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "=.-_+".contains(c));
    let quoted = options.map(|(flag, value)| match is_plain(&value) {
        true => format!("{flag} {value}"),
        false => format!("{flag} {}", shlex::try_quote(&value).unwrap_or_default()),
    });
    format!("kernelyard survey {}", quoted.format(" "))
}
