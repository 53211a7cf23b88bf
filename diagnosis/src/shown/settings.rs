//! Finds the CMake options, environment variables and compiler flags that a build was given.

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;

use crate::tidy::pattern;

/// Matches `-DNAME=VALUE`, and `NAME=VALUE` on a command line.
static PASSED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?:^|[ \t'"])(?:-D ?)?([A-Za-z][A-Za-z0-9_]{3,})(?::[A-Z]+)?=["']?([!#-&(-~]+)"#)
});

/// Matches a line that may be a command, as opposed to a tool's advice to pass a setting.
static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?m)^[ \t]*(?:\S*[$+>#%] |export |set |RUN |ENV |[A-Z_]+=|-D[A-Za-z]|['"]?\S*cmake['", ]|.*Command '\[).*"#,
    )
});

/// Matches a setting in a remedy: a variable with or without a value, or a compiler's flag.
static ADVISED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|\s)(?:(?:-D)?([A-Za-z][A-Za-z0-9]*_[A-Z][A-Z_]+|CUDA(?:HOST)?CXX)(?:=(\S*[^\s.,;:]))?|([-/][-\w:]*\w(?:=\w+)?))",
    )
});

pub(super) struct Settings {
    /// Each variable as `NAME`, and as `NAME=VALUE`.
    variables: HashSet<String>,
    /// The words of the command that failed, and the long options of every command.
    flags: HashSet<String>,
}

impl Settings {
    /// Reads the variables from the commands in `logs`, and the flags from `failed_command`.
    pub(super) fn new(logs: [&str; 2], failed_command: &str) -> Self {
        let commands = logs.into_iter().flat_map(|log| COMMAND.find_iter(log));
        let commands = commands.map(|command| command.as_str()).collect::<Vec<_>>();
        let passed = commands.iter().flat_map(|command| PASSED.captures_iter(command));
        let variables =
            passed.flat_map(|found| [found[1].to_owned(), format!("{}={}", &found[1], &found[2])]);
        let long_options = commands
            .iter()
            .flat_map(|command| command.split(' '))
            .filter(|word| word.starts_with("--"));
        let flags = failed_command
            .split([' ', '\n', ',', '"'])
            .flat_map(|word| [word, word.trim_start_matches("-Xcompiler=")])
            .chain(long_options);
        Self { variables: variables.collect(), flags: flags.map(str::to_owned).collect() }
    }

    /// Whether the build was given `setting`, which is `NAME=VALUE` or `-DNAME=VALUE`.
    pub(super) fn has(&self, setting: &str) -> bool {
        self.variables.contains(setting.trim_start_matches("-D"))
    }

    /// Whether the build was given any setting that `advice` names. If the advice has a value for
    /// the setting, only that value counts.
    pub(super) fn has_any_in(&self, advice: &str) -> bool {
        ADVISED.captures_iter(advice).any(|found| match found.get(3) {
            Some(flag) => self.flags.contains(flag.as_str()),
            None => self.has(found[0].trim()),
        })
    }
}
