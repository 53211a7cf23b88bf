//! Getting a command's variables into its sandbox, all in one. On the sandbox's command line any
//! user of the node could read their secrets, and in its own environment `LD_PRELOAD` would act outside.

use std::collections::BTreeMap;

use itertools::Itertools;
use tokio::process::Command;

use super::CellCommand;

pub(super) const NAME: &str = "KERNELYARD_VARIABLES";

/// With `alone`, they replace those that the sandbox has of itself.
pub(super) fn pack(variables: &BTreeMap<String, String>, alone: bool) -> String {
    let variables = variables.iter().map(|(name, value)| quoted(&format!("{name}={value}")));
    alone.then(|| "-i".to_owned()).into_iter().chain(variables).join(" ")
}

/// What goes before the command, inside.
pub(super) fn unpacker() -> [String; 4] {
    let script = format!(r#"eval "exec env -u {NAME} ${NAME} \"\$@\"""#);
    ["/bin/sh".to_owned(), "-c".to_owned(), script, "kernelyard".to_owned()]
}

/// Ends bubblewrap's command line with the command itself, which gets just its own variables.
pub(super) fn finish_bubblewrap(bwrap: &mut Command, launch: &CellCommand) {
    bwrap.env_clear().env(NAME, pack(launch.env, true));
    bwrap.arg("--chdir").arg(launch.folder).arg("--").args(unpacker()).args(launch.arguments);
}

pub(super) fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
