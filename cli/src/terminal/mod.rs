//! Terminal output and its shared formatting. Results go to stdout; progress, warnings and errors
//! go to stderr.

pub(crate) mod answers;
pub(crate) mod assessment;
mod cell_groups;
pub(crate) mod changes;
pub(crate) mod comparison;
pub(crate) mod diagnosis;
pub(crate) mod fan_out;
pub(crate) mod fleet;
pub(crate) mod gate;
pub(crate) mod kernels;
pub(crate) mod plan;
pub(crate) mod problems;
pub(crate) mod progress;
pub(crate) mod report;
mod since;
pub(crate) mod suite;
pub(crate) mod survey;
pub(crate) mod table;

use std::{
    fmt::Display,
    hash::Hash,
    io::{self, Write},
};

use console::{AnsiCodeIterator, Style, StyledObject, measure_text_width, style};
use indexmap::IndexMap;
use itertools::Itertools;
use jiff::{Timestamp, tz::TimeZone};
pub(crate) use kernelyard_dashboards::{count, percent, seconds, size};
use kernelyard_metrics::Quantity;
use kernelyard_model::printable;

/// Prints to stdout. Control sequences in `text` are escaped, except for colours.
pub(crate) fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    print_raw(
        escape_controls(&String::from_utf8_lossy(text.as_ref()), console::colors_enabled())
            .as_bytes(),
    )
}

/// Prints bytes unchanged. A closed pipe, as with `| head`, is not an error.
pub(crate) fn print_raw(bytes: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

fn escape_controls(text: &str, has_colours: bool) -> String {
    let is_colour = |code: &str| has_colours && code.starts_with("\x1b[") && code.ends_with('m');
    let escape = |(part, is_code): (&str, bool)| {
        if is_code && is_colour(part) { part.to_owned() } else { printable(part).into_owned() }
    };
    AnsiCodeIterator::new(text).map(escape).collect()
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}

pub(crate) fn note(text: impl Display) {
    // If stderr is closed, there is nowhere to report the error.
    let _ = writeln!(
        io::stderr(),
        "{}",
        escape_controls(&text.to_string(), console::colors_enabled_stderr())
    );
}

pub(crate) fn warn(text: impl AsRef<str>) {
    note(format!("{} {}", style("warning:").for_stderr().yellow().bold(), plain(text.as_ref())));
}

/// Turns untrusted text into a single line without terminal control sequences.
pub(crate) fn plain(text: &str) -> String {
    printable(&text.replace(char::is_control, " ")).into_owned()
}

/// Like [`plain`], but returns `-` for None.
pub(crate) fn or_dash(text: Option<&str>) -> String {
    plain(text.unwrap_or("-"))
}

/// Colours the word for an outcome, a state or a verdict.
pub(crate) fn paint(word: &str) -> StyledObject<&str> {
    let style = match word {
        "passed" | "pass" | "answered" | "idle" | "same" | "faster" | "better" | "fixed" => {
            Style::new().green()
        }
        "built" | "busy" => Style::new().cyan(),
        "failed" | "fail" | "blocked" | "quarantined" | "slower" | "worse" | "newly-failing"
        | "new" => Style::new().red().bold(),
        "excluded" | "untested" | "expected" | "running" | "queued" => Style::new().dim(),
        _ => Style::new().yellow(),
    };
    style.apply_to(word)
}

fn painted(word: impl Display) -> String {
    paint(&word.to_string()).to_string()
}

pub(crate) fn quantity(value: f64, unit: &str) -> String {
    plain(&Quantity(value, unit).to_string())
}

/// Returns the flags that a suggested command needs to reach the same coordinator.
fn flags(fleet: Option<&str>) -> String {
    fleet.map(|url| format!(" --coordinator {url}")).unwrap_or_default()
}

pub(crate) fn local_time(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

/// Groups items by their reason, in the order in which the reasons first appear.
pub(crate) fn by_reason<R: Hash + Eq, T>(
    items: impl Iterator<Item = (R, T)>,
) -> impl Iterator<Item = (R, Vec<T>)> {
    let mut groups = IndexMap::<R, Vec<T>>::new();
    items.for_each(|(reason, item)| groups.entry(reason).or_default().push(item));
    groups.into_iter()
}

pub(crate) fn header<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    names.into_iter().map(|name| style(plain(name)).bold().to_string()).collect()
}

/// Formats rows as aligned columns. Colour codes do not count towards a field's width.
pub(crate) fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows = rows.into_iter().collect_vec();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, field)| *width = measure_text_width(field).max(*width));
    }
    let line = |row: &Vec<String>| {
        let pad = |(field, &width): (&String, &usize)| {
            format!("{field}{}", " ".repeat(width - measure_text_width(field)))
        };
        row.iter().zip(&widths).map(pad).join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Formats rows under a header. Returns an empty string if there are no rows.
pub(crate) fn listing<'a>(
    names: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let rows = [header(names)].into_iter().chain(rows).collect_vec();
    if rows.len() > 1 { columns(rows) } else { String::new() }
}

/// Joins the non-empty `sections`, with a blank line between them.
fn stack(sections: impl IntoIterator<Item = String>) -> String {
    sections.into_iter().filter(|section| !section.is_empty()).join("\n")
}
