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

/// Blank lines, the echoed command, and what CTest says only because it is asked for a report.
static OUR_OWN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^$|^\$ |^Cannot find file: .*DartConfiguration.tcl$|^   (?:Site|Build name):|^Create new tag: ",
    )
});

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
    pattern(
        r"^(?:g?make(?:\[\d+\])?: |ninja: |\[ *\d+%\]|\[\d+/\d+\]|-- |Call Stack|CMake (?:Error|Warning))",
    )
});

pub(crate) struct FirstError {
    pub headline: String,
    pub lines: Vec<String>,
}

/// The log's lines without colours, and without those that say nothing of the project.
pub(crate) fn readable_lines(log: &str) -> Vec<String> {
    let readable = |line: &str| {
        let line = ESCAPE.replace_all(line, "");
        let line = line.trim_end();
        match line.char_indices().nth(MAX_WIDTH) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line.to_owned(),
        }
    };
    log.lines().map(readable).filter(|line| !OUR_OWN.is_match(line)).collect()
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
    let error = until(&lines[start..], |line| BUILD_CHATTER.is_match(line));
    let (headline, mut lines) = if is_cmake_error(&error[0]) {
        cmake_error(error)
    } else {
        (error[0].clone(), error.to_vec())
    };
    lines.truncate(MAX_LINES);
    Some(FirstError { headline, lines })
}

fn cmake_error(error: &[String]) -> (String, Vec<String>) {
    // A failed compiler probe quotes a whole build, with the tool's complaint somewhere inside.
    if let Some(at) = (2..error.len()).find(|&at| TOOL_ERROR.is_match(&error[at])) {
        let complaint = until(&error[at..], |line| BUILD_CHATTER.is_match(line.trim_start()));
        let complaint = &complaint[..complaint.len().min(MAX_LINES / 2)];
        return (first_sentence(complaint), [&error[..at.min(4)], complaint].concat());
    }
    // This one message names its subject only after two lines of advice.
    let unfound = error.iter().find_map(|line| line.strip_suffix(" (ADVANCED)"));
    let headline = match (unfound, error[0].strip_prefix("CMake Error: ")) {
        (Some(name), _) => format!("{name} is used, but was not found"),
        (None, Some(message)) => message.to_owned(),
        (None, None) if error.len() == 1 => error[0].clone(),
        (None, None) => first_sentence(&error[1..]),
    };
    (headline, error.to_vec())
}

/// Undoes CMake's wrapping. It ends a sentence with two spaces, and a paragraph with a short line.
fn first_sentence(lines: &[String]) -> String {
    const WRAPPED_FROM: usize = 55;
    // What is indented further is quoted as it was.
    if lines[0].starts_with("   ") {
        return lines[0].trim().to_owned();
    }
    let mut sentence = Vec::new();
    for line in lines.iter().take(3).map(|line| line.trim()) {
        let end = line.find(".  ").map_or(line.len(), |stop| stop + 1);
        sentence.push(&line[..end]);
        if end < WRAPPED_FROM || line[..end].ends_with(['.', ':']) {
            break;
        }
    }
    sentence.join(" ")
}

/// The first line, and those after it up to one that `ends` the passage.
fn until(lines: &[String], ends: impl Fn(&str) -> bool) -> &[String] {
    &lines[..1 + lines[1..].iter().take_while(|line| !ends(line)).count()]
}

/// CTest's line for a failed test, and the end of what the test printed.
pub(crate) fn test_output(lines: &[String], name: &str) -> Option<Vec<String>> {
    static PROGRESS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^\s*(?:Start +\d+: |\d+/\d+ Test +#|\d+% tests passed)"));
    let name = format!(": {name} ");
    let start = lines.iter().position(|line| line.contains(&name) && line.contains("***"))?;
    let passage = until(&lines[start..], |line| PROGRESS.is_match(line));
    Some([&passage[..1], &tail(&passage[1..])].concat())
}
