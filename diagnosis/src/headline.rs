//! Summarizes an error in the log's own words, and keeps the words that say how to fix it.

use std::sync::LazyLock;

use itertools::Itertools;
use kernelyard_model::shortened;
use regex::Regex;

use crate::tidy::pattern;

const MAX_WIDTH: usize = 700;
/// A place that is longer than this is shortened to the file's name.
const MAX_PLACE_WIDTH: usize = 60;
const MAX_INSTRUCTIONS: usize = 2;

/// Matches a sentence that tells the reader what to do, up to its end.
static INSTRUCTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:^|[.!] +)((?:(?i:please)|Set|Use|Try|Pass|Install|Reinstall|Run|Re-?run|Specify|Upgrade|Update|Add|Enable|Disable|Turn|Remove",
        r"|Make sure|Consider|Either|You (?:can|must|need|should|may)|To (?:fix|build|use)) .*?(?:[.!](?: |$)|$))",
    ))
});

/// Returns the headline for the message that `lines` start with.
pub(crate) fn of(lines: &[String]) -> String {
    let Some((first, rest)) = lines.split_first() else { return String::new() };
    let first = first.trim();
    let is_heading = first.ends_with(':') || first.contains("terminate called after");
    let (start, message) = match first.strip_prefix("CMake Error") {
        _ if rest.is_empty() || !is_heading => {
            (first.trim_start_matches("CMake Error: ").to_owned(), &lines[..1])
        }
        Some(place) if !place.starts_with(':') => (first_sentence(rest), rest),
        _ => (
            format!("{} {}", first.trim_start_matches("CMake Error: "), first_sentence(rest)),
            rest,
        ),
    };
    let text = message.iter().flat_map(|line| line.split_whitespace()).join(" ");
    let mut instructions = Vec::new();
    let mut from = 0;
    while let Some(found) = INSTRUCTION.captures_at(&text, from).and_then(|found| found.get(1)) {
        instructions.push(found.as_str().trim());
        from = text.floor_char_boundary(found.end().saturating_sub(2)).max(found.start() + 1);
    }
    let said = start.split_whitespace().join(" ");
    let instructions = instructions.into_iter().filter(|sentence| !said.contains(sentence));
    shortened(
        &[start.as_str()].into_iter().chain(instructions.take(MAX_INSTRUCTIONS)).join(" "),
        MAX_WIDTH,
    )
}

/// Returns the headline for a failed assertion, whose values are on the lines after its place.
pub(crate) fn of_assertion(lines: &[String]) -> String {
    shortened(&lines.iter().take(6).map(|line| line.trim()).join(" "), MAX_WIDTH)
}

/// Returns the headline for a compiler's error `line`, in which `place` is the file and the line.
pub(crate) fn of_compiler(line: &str, place: &str) -> String {
    let file = place.rsplit(['/', '\\']).next().filter(|_| place.len() > MAX_PLACE_WIDTH);
    let line = line.replacen(place, file.unwrap_or(place), 1);
    shortened(&line.lines().map(str::trim).join(" "), MAX_WIDTH)
}

/// Returns the first sentence of a message, undoing CMake's line wrapping. CMake ends a sentence
/// with two spaces, and a paragraph with a short line.
fn first_sentence(lines: &[String]) -> String {
    const WRAPPED_FROM: usize = 55;
    // CMake quotes further-indented lines verbatim, and the sentence may continue below them.
    let is_quoted = |at: usize| lines.get(at).is_some_and(|line| line.starts_with("   "));
    let resumes = |at: usize| {
        let is_lower = |line: &String| line.trim_start().starts_with(char::is_lowercase);
        !is_quoted(at) && lines.get(at).is_some_and(is_lower)
    };
    let mut sentence = Vec::new();
    for (at, line) in lines.iter().take(6).map(|line| line.trim()).enumerate() {
        let text = &line[..line.find(".  ").map_or(line.len(), |stop| stop + 1)];
        sentence.push(text);
        let goes_on = match is_quoted(at) {
            true => !is_quoted(0) && resumes(at + 1),
            false => text.len() >= WRAPPED_FROM || is_quoted(at + 1) && resumes(at + 2),
        };
        if text.ends_with('.') || !(goes_on || text.ends_with(':')) {
            break;
        }
    }
    sentence.join(" ")
}
