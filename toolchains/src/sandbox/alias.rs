//! Showing a command on the host a copy of a folder at the original's path. A build tree holds
//! absolute paths, so a copy anywhere else would run the original's programs.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use kernelyard_matrix::Backend;
use tokio::process::Command;

use super::Launch;
use crate::{
    Toolbox,
    program::{self, BRIEFLY},
};

#[derive(Clone, Debug)]
pub struct Alias {
    bwrap: PathBuf,
    copy: PathBuf,
    original: PathBuf,
}

impl Alias {
    /// Returns None if the node has no bubblewrap, or does not let it make a mount namespace.
    pub async fn new(toolbox: &Toolbox, copy: &Path, original: &Path) -> Option<Self> {
        let is_allowed = toolbox.node().sandboxes.contains(&Backend::Bubblewrap);
        let bwrap = toolbox.programs().get("bwrap").filter(|_| is_allowed)?.clone();
        let alias = Self { bwrap, copy: copy.to_owned(), original: original.to_owned() };
        let (arguments, env) = (["/bin/sh", "-c", ":"].map(str::to_owned), BTreeMap::new());
        let mut trial = alias.enter(&Launch::of_our_own(&arguments, &env));
        program::output("try bubblewrap", &mut trial, BRIEFLY).await.is_ok().then_some(alias)
    }

    /// All else is as on the host: files, devices, processes and the network.
    pub(super) fn enter(&self, launch: &Launch) -> Command {
        let mut command = Command::new(&self.bwrap);
        command.args(["--dev-bind", "/", "/", "--bind"]).args([&self.copy, &self.original]);
        command.arg("--chdir").arg(launch.folder).arg("--").args(launch.arguments);
        command.env_clear().envs(launch.env);
        command
    }
}
