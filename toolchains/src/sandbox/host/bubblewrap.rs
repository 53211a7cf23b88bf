//! Confining a command on the host with bubblewrap: the node's own files at their own paths, and
//! no process but the command's.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::{
    KEPT_BY_ROOT,
    rules::{Access, Rules},
};
use crate::sandbox::{Launch, carrier};

/// `alias` is a folder and the path at which the command sees it.
pub(super) fn enter(
    bwrap: &Path,
    rules: &Rules,
    alias: Option<&(PathBuf, PathBuf)>,
    launch: &Launch,
) -> Command {
    let (mut command, root) = (Command::new(bwrap), Path::new("/"));
    command.args(["--unshare-pid", "--die-with-parent", "--cap-drop", "ALL"]);
    if rustix::process::geteuid().is_root() {
        for capability in KEPT_BY_ROOT {
            command.arg("--cap-add").arg(capability.to_string());
        }
    }
    // Or it could type into the terminal that the agent was started from.
    command.args((!launch.on_terminal).then_some("--new-session"));
    let bind = if rules.access(root) == Access::Write { "--bind" } else { "--ro-bind" };
    command.args([bind, "/", "/"]);

    let mut hidden_folders = Vec::new();
    for (path, access) in rules.below(root) {
        match access {
            _ if path == Path::new("/proc") => continue,
            Access::Write if path.starts_with("/dev") => command.arg("--dev-bind").arg(path),
            Access::Write => command.arg("--bind").arg(path),
            Access::Read => command.arg("--ro-bind").arg(path),
            Access::Hidden if path.is_dir() => {
                hidden_folders.push(path);
                command.arg("--tmpfs")
            }
            Access::Hidden => command.args(["--ro-bind", "/dev/null"]),
        }
        .arg(path);
    }
    if let Some((folder, seen)) = alias {
        command.arg("--bind").args([folder, seen]);
    }
    for folder in hidden_folders {
        command.arg("--remount-ro").arg(folder);
    }
    command.args(["--proc", "/proc"]);
    carrier::finish_bubblewrap(&mut command, launch.env, launch);
    command
}
