//! Confines a command on the host with bubblewrap. The command sees the node's files at their usual
//! paths, and only its own processes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use super::{
    KEPT_BY_ROOT,
    rules::{Access, Rules},
};
use crate::{
    names_in,
    sandbox::{self, CellCommand, JOB, packed_env},
};

/// Builds the bubblewrap command. `own` holds the job's tree, if the command sees it at another path.
pub(super) fn enter(
    bwrap: &Path,
    rules: &Rules,
    own: &[sandbox::Mount],
    launch: &CellCommand,
) -> Command {
    let (mut command, root) = (Command::new(bwrap), Path::new("/"));
    command.args(["--unshare-pid", "--die-with-parent", "--cap-drop", "ALL"]);
    if rustix::process::geteuid().is_root() {
        for capability in KEPT_BY_ROOT {
            command.arg("--cap-add").arg(capability.to_string());
        }
    }
    // Without a new session, the command could type into the terminal that the agent was started
    // from.
    command.args((!launch.on_terminal).then_some("--new-session"));
    let bind = if rules.access(root) == Access::Write { "--bind-try" } else { "--ro-bind-try" };
    let mut sealed = Vec::new();
    if own.iter().any(|mount| mount.to.starts_with(JOB)) {
        bind_entries_of_root(&mut command, bind);
        sealed.push(root.to_owned());
    } else {
        command.args([bind, "/", "/"]);
    }

    for (path, mount) in mounts(rules) {
        match mount {
            _ if path == Path::new("/proc") => continue,
            Mount::Whole(Access::Write) if path.starts_with("/dev") => {
                command.arg("--dev-bind").arg(&path)
            }
            Mount::Whole(Access::Write) => command.arg("--bind").arg(&path),
            Mount::Whole(Access::Read) => command.arg("--ro-bind-try").arg(&path),
            Mount::Whole(Access::Hidden) if !path.is_dir() => {
                command.args(["--ro-bind", "/dev/null"])
            }
            Mount::Whole(Access::Hidden) | Mount::Empty => {
                sealed.push(path.clone());
                command.arg("--tmpfs")
            }
            Mount::Link(target) => command.arg("--symlink").arg(target),
        }
        .arg(path);
    }
    for sandbox::Mount { from, to, writable } in own {
        command.arg(if *writable { "--bind" } else { "--ro-bind" }).args([from, to]);
    }
    for folder in sealed {
        command.arg("--remount-ro").arg(folder);
    }
    command.args(["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys"]);
    packed_env::finish_bubblewrap(&mut command, launch);
    command
}

/// Mounts the root entry by entry, so that it can have a mount point that the node lacks.
fn bind_entries_of_root(command: &mut Command, bind: &str) {
    let root = Path::new("/");
    for entry in names_in(root).map(|name| root.join(name)) {
        match entry.read_link() {
            Ok(target) => _ = command.arg("--symlink").args([target, entry]),
            // A node may keep kernelyard's own folders there.
            Err(_) if Path::new(JOB).starts_with(&entry) => {
                let inside = names_in(&entry).map(|name| entry.join(name));
                for path in inside.filter(|path| path != Path::new(JOB)) {
                    command.arg(bind).args([&path, &path]);
                }
            }
            Err(_) => _ = command.arg(bind).args([&entry, &entry]),
        }
    }
}

enum Mount {
    Whole(Access),
    /// A folder whose entries are mounted one by one.
    Empty,
    Link(PathBuf),
}

/// Returns what to mount at each path, with folders before their entries.
///
/// A mount over a file is undone when an editor replaces that file, so a read-only folder with a
/// hidden file is rebuilt from its other entries. Dot files are only mounted over, because a user's
/// home can be too large to rebuild.
fn mounts(rules: &Rules) -> BTreeMap<PathBuf, Mount> {
    let all = || rules.below(Path::new("/"));
    let mut mounts: BTreeMap<_, _> =
        all().map(|(path, access)| (path.to_owned(), Mount::Whole(access))).collect();
    let is_plain = |path: &Path| {
        path.is_file()
            && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    };
    let files = all().filter(|(path, access)| *access == Access::Hidden && is_plain(path));
    for folder in files.filter_map(|(file, _)| file.parent()) {
        if folder.parent().is_none() || rules.access(folder) != Access::Read {
            continue;
        }
        mounts.insert(folder.to_owned(), Mount::Empty);
        for entry in names_in(folder).map(|name| folder.join(name)) {
            let mount = entry.read_link().map_or(Mount::Whole(Access::Read), Mount::Link);
            mounts.entry(entry).or_insert(mount);
        }
    }
    mounts
}
