//! Summarises a compatibility table in sentences.

use indexmap::IndexMap;
use itertools::Itertools;
use kernelyard_model::Check;
use kernelyard_reports::{
    Entry, Evidence, Inference, Mark, Provenance, Table, TableEntry, VersionRange,
};

use crate::phrases::{Clock, commit, count, exclusions, outcomes};

const MOST_REASONS: usize = 12;

/// Describes which versions on an axis work. The text makes claims only about versions that have
/// been run, and says so.
pub fn range(range: &VersionRange) -> String {
    let VersionRange { axis, when, through, oldest, newest, holes, failing_later, versions } =
        range;
    // Adjacent versions with the same outcome are listed together.
    let all_told = |some: Vec<&String>| {
        let alike = some.chunk_by(|one, next| versions[*one] == versions[*next]).map(|alike| {
            let remark = match versions[alike[0]] {
                Mark::Passed => "",
                Mark::Built => " (built, not tested)",
                Mark::Failed => " (failing)",
                Mark::Mixed => " (failing in some set-ups)",
                Mark::Excluded => " (excluded)",
                _ => " (no result)",
            };
            format!("{}{remark}", alike.iter().join(", "))
        });
        alike.format("; ").to_string()
    };
    let told = |version| all_told(vec![version]);
    let list = |title: &str, some: Vec<_>| {
        (!some.is_empty()).then(|| format!(" {title}: {}.", all_told(some)))
    };
    let row = when.iter().map(|(axis, value)| format!(" {axis}={value}")).join("");
    let subject = if row.is_empty() { axis.clone() } else { format!("{axis} with{row}") };
    let Some((oldest, newest)) = oldest.as_ref().zip(newest.as_ref()) else {
        let all = all_told(versions.keys().collect());
        return format!("{subject}: none of these versions is known to work: {all}.");
    };
    let answer = match oldest == newest {
        true => format!("only {} is known to work.", told(oldest)),
        false => {
            format!("the oldest that works is {}, and the newest {}.", told(oldest), told(newest))
        }
    };
    let others = versions
        .iter()
        .filter(|(version, mark)| mark.works() && ![oldest, newest].contains(version));
    let lists = [
        list("Also working", others.map(|pair| pair.0).collect()),
        list("Holes", holes.iter().collect()),
        list("Older", versions.keys().take_while(|version| *version != oldest).collect()),
        list("Newer", versions.keys().skip_while(|version| *version != newest).skip(1).collect()),
        through.and_then(|check| {
            list(&format!("Failing after {check}"), failing_later.iter().collect())
        }),
    ];
    let through = through.map(|check| format!(", through {check}")).unwrap_or_default();
    format!(
        "{subject}{through}: {answer}{} Nothing is known about other versions.",
        lists.iter().flatten().join("")
    )
}

/// Describes a table of at most one set-up: its result or the lack of one, and the nearest set-ups
/// that have been run. Returns None for a larger table.
pub fn answer(table: &Table, clock: Clock) -> Option<Vec<String>> {
    let own = match &table.squares[..] {
        [] => "No such set-up has been run.".to_owned(),
        [only] if only.tally.values().sum::<u32>() == 1 => entry(&only.example, clock),
        _ => return None,
    };
    let inferred =
        table.squares.iter().filter_map(|only| only.example.inference.as_ref()).flat_map(inference);
    let nearest = table.nearest.iter().map(|nearest| format!("Nearest: {}", entry(nearest, clock)));
    Some([own].into_iter().chain(inferred).chain(nearest).collect())
}

/// Says what an expectation rests on, and how to confirm it.
fn inference(Inference { from, confirm, .. }: &Inference) -> Vec<String> {
    let from = from.iter().map(|own| format!("Inferred from {}.", evidence(own)));
    from.chain([format!("To confirm it: `{confirm}`")]).collect()
}

/// Describes a cell that has been run, as in `cmake=3.20.2, which passed in run 4`.
pub fn evidence(Evidence { run, axes, outcome, .. }: &Evidence) -> String {
    format!("{}, which {outcome} in run {run}", crate::survey::setup(axes))
}

/// Returns the sentences that stand in place of the version ranges in the table of a survey.
pub fn statement(table: &Table) -> Option<[String; 2]> {
    let key = "An entry that is `expected` has cells that were inferred and not run.";
    Some([format!("Supported: {}.", table.statement.as_ref()?), key.to_owned()])
}

/// Returns the version ranges of the whole table, followed by its notes.
pub fn summary(table: &Table, clock: Clock) -> Vec<String> {
    let ranges = table.ranges.iter().filter(|range| range.when.is_empty()).map(range);
    statement(table)
        .map_or_else(|| ranges.collect(), Vec::from)
        .into_iter()
        .chain(exclusions(table.excluded))
        .chain(notes(table, clock))
        .collect()
}

/// Explains why table entries did not pass, and how old the results are.
pub(crate) fn notes(table: &Table, clock: Clock) -> Vec<String> {
    let mut alike = IndexMap::<_, Vec<&TableEntry>>::new();
    let explained = table.squares.iter().filter(|entry| entry.example.reason.is_some());
    for entry in explained.sorted_by_key(|entry| entry.example.outcome) {
        alike.entry(why(&entry.example)).or_default().push(entry);
    }
    let line = |(why, entries): (&String, &Vec<&TableEntry>)| {
        let Entry { cell, stamp: provenance, .. } = &entries[0].example;
        let others = (entries.len() > 1)
            .then(|| format!(" and {}", count(entries.len() - 1, "other combination")));
        let why = why[..1].to_uppercase() + &why[1..];
        format!("{why} In {cell}{} ({}).", others.unwrap_or_default(), source(provenance, clock))
    };
    let more = alike.len().checked_sub(MOST_REASONS).filter(|&extra| extra > 0);
    let more = more.map(|extra| format!("And {}.", count(extra, "other reason")));
    alike.iter().take(MOST_REASONS).map(line).chain(more).chain(span(table, clock)).collect()
}

/// Says which runs and commits the table's results are from.
pub(super) fn span(table: &Table, clock: Clock) -> Option<String> {
    match &table.span[..] {
        [] => None,
        [all] => Some(format!("All results are from {}.", source(all, clock))),
        [first, .., last] => Some(format!(
            "The oldest result is from {}; the newest is from {}.",
            source(first, clock),
            source(last, clock)
        )),
    }
}

/// Returns the text under a table entry's outcome: the counts of a mixed entry, or else the cause.
pub(crate) fn detail(entry: &TableEntry) -> Option<String> {
    match entry.outcome {
        _ if let Some(expected) = expectation(entry) => Some(expected),
        Mark::Mixed => Some(outcomes(&entry.tally)),
        _ => entry.example.cause.map(|cause| cause.to_string()),
    }
}

/// Says what is expected of a table entry that has inferred cells, as in `to fail`.
pub fn expectation(entry: &TableEntry) -> Option<String> {
    entry.tally.contains_key(&Mark::Expected).then(|| match (entry.outcome, entry.failing) {
        (Mark::Expected, 0) => "to work".to_owned(),
        (Mark::Expected, _) => "to fail".to_owned(),
        (_, failing) => format!("{failing} of {} to fail", entry.tally.values().sum::<u32>()),
    })
}

/// Returns a phrase such as `through compile` for a cell that works, or `in compile` for a cell
/// that stopped at that check.
pub(super) fn depth(entry: &Entry, check: Check) -> String {
    let works = entry.outcome.works() || entry.outcome == Mark::Expected && !entry.fails();
    format!("{} {check}", if works { "through" } else { "in" })
}

/// Explains what "passed" means in a table whose entries do not show their last check.
pub(super) fn common_depth(check: Check) -> String {
    format!("Passed means every check through {check}.")
}

pub(crate) fn entry(entry: &Entry, clock: Clock) -> String {
    let remedy = entry.remedy.iter().map(|remedy| format!(" {remedy}")).join("");
    format!("{}: {}{remedy} ({})", entry.cell, why(entry), source(&entry.stamp, clock))
}

fn why(entry @ Entry { outcome, check, cause, reason, .. }: &Entry) -> String {
    let outcome = match outcome {
        Mark::Expected => format!("expected to {}", if entry.fails() { "fail" } else { "work" }),
        other => other.to_string(),
    };
    let check = check.map(|check| format!(" {}", depth(entry, check))).unwrap_or_default();
    let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    let reason = reason.iter().map(|reason| format!(": {}", reason.trim_end_matches('.'))).join("");
    format!("{outcome}{check}{cause}{reason}.")
}

pub(super) fn source(provenance: &Provenance, clock: Clock) -> String {
    let commit = commit(provenance).map(|commit| format!("commit {commit}"));
    let kind = if provenance.imported { "imported run" } else { "run" };
    [Some(format!("{kind} {}", provenance.run)), commit, Some(clock.when(provenance.at))]
        .iter()
        .flatten()
        .join(", ")
}
