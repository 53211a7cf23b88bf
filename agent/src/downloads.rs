//! Keeps a folder for each recent run, in which its cells share what their builds download.

use std::{
    collections::VecDeque,
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use kernelyard_model::RunId;

use crate::{Agent, scratch::Scratch, workbench::Workbench};

/// How many runs keep their folders after their jobs have ended.
const KEPT: usize = 4;

/// The folders, with the newest first.
#[derive(Default)]
pub(crate) struct Downloads(Mutex<VecDeque<(RunId, Arc<Scratch>)>>);

impl Downloads {
    /// Lets the workbench write to the run's folder. If that cannot be made, the cell downloads by itself.
    pub(crate) fn add_to(&self, workbench: &mut Workbench, agent: &Agent, run: RunId) {
        let mut recent = self.0.lock().expect("nothing panics under this lock");
        let known = recent.iter().position(|(own, _)| *own == run).and_then(|at| recent.remove(at));
        let folder =
            known.map_or_else(|| agent.workspace.scratch("downloads").into(), |(_, folder)| folder);
        recent.push_front((run, folder.clone()));
        recent.truncate(KEPT);
        if fs::create_dir_all(&folder.0).is_ok() {
            let seen =
                workbench.environment.sandbox.share(&folder.0, Path::new("/kernelyard/downloads"));
            workbench.downloads = Some((folder, seen));
        }
    }
}
