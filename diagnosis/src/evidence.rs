//! Finding the few lines of a log that show a failure: the first error, not the cascade after it.

use std::sync::LazyLock;

use regex::Regex;

const MAX_LINES: usize = 12;
const MAX_WIDTH: usize = 300;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

static ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[a-zA-Z]|[\p{Cc}&&[^\t]]"));

/// How compilers, assemblers, linkers and loaders announce an error.
static TOOL_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:^|[\s:])(?:fatal |catastrophic )?error(?: #[0-9A-Z-]+)?\s*: ",
        r"|^\s*(?:nvcc|ptxas|nvlink|fatbinary) fatal\s*:",
        r"|undefined reference to|multiple definition of|ld(?:\.\w+)?: cannot find",
        r"|error while loading shared libraries|No rule to make target",
    ))
});

/// Where the build tool takes over again.
static BUILD_CHATTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:g?make(?:\[\d+\])?: |ninja: |\[ *\d+%\]|\[\d+/\d+\]|-- |CMake (?:Error|Warning))")
});

pub(crate) struct FirstError {
    pub headline: String,
    pub lines: Vec<String>,
}

/// The log's lines without colours, blank lines or the echoed command.
pub(crate) fn readable_lines(log: &str) -> Vec<String> {
    let readable = |line: &str| {
        let line = ESCAPE.replace_all(line, "");
        let line = line.trim_end();
        match line.char_indices().nth(MAX_WIDTH) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line.to_owned(),
        }
    };
    log.lines().map(readable).filter(|line| !line.is_empty() && !line.starts_with("$ ")).collect()
}

pub(crate) fn tail(lines: &[String]) -> Vec<String> {
    lines[lines.len().saturating_sub(MAX_LINES)..].to_vec()
}

pub(crate) fn first_error(lines: &[String]) -> Option<FirstError> {
    let is_cmake_error = |line: &str| line.starts_with("CMake Error");
    // What CMake indents belongs to one of its messages, and may be a mere warning.
    let start = lines.iter().position(|line| {
        is_cmake_error(line) || (!line.starts_with(' ') && TOOL_ERROR.is_match(line))
    })?;
    let rest = lines[start + 1..].iter().take_while(|line| !BUILD_CHATTER.is_match(line));
    let rest: Vec<_> = rest.take_while(|line| !line.starts_with("Call Stack")).collect();
    let first = &lines[start];
    if !is_cmake_error(first) {
        let lines = [first].into_iter().chain(rest).take(MAX_LINES).cloned().collect();
        return Some(FirstError { headline: first.clone(), lines });
    }

    // A failed compiler probe quotes a whole build, with the tool's complaint somewhere inside.
    let complaint = rest.iter().skip(2).position(|line| TOOL_ERROR.is_match(line)).map(|at| at + 2);
    let shown = match complaint {
        Some(at) => rest[..2].iter().chain(rest[at..].iter().take(4)).collect::<Vec<_>>(),
        None => rest.iter().collect(),
    };
    let headline = match (complaint, first.strip_prefix("CMake Error: "), rest.first()) {
        (Some(at), ..) => rest[at].trim(),
        (None, Some(message), _) => message,
        (None, None, Some(message)) => message.trim(),
        (None, None, None) => first,
    };
    let lines =
        [first].into_iter().chain(shown.into_iter().copied()).take(MAX_LINES).cloned().collect();
    Some(FirstError { headline: headline.to_owned(), lines })
}

/// CTest's line for a failed test, and the end of what the test printed.
pub(crate) fn test_output(lines: &[String], name: &str) -> Option<Vec<String>> {
    static PROGRESS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\s*(?:Start +\d+: |\d+/\d+ Test +#|\d+% tests passed)"));
    let name = format!(": {name} ");
    let start = lines.iter().position(|line| line.contains(&name) && line.contains("***"))?;
    let after = &lines[start + 1..];
    let end = after.iter().position(|line| PROGRESS.is_match(line)).unwrap_or(after.len());
    Some([lines[start].clone()].into_iter().chain(tail(&after[..end])).collect())
}
