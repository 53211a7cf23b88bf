//! The agent's folder, and the trees that jobs work in. All of it goes when the agent does.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use kernelyard_matrix::{AttemptId, Check};
use kernelyard_toolchains::Lock;
use tokio::sync::{Mutex, MutexGuard};

use crate::{Agent, blocking, process, source::SourceError};

/// Only a folder with this file is ever swept: its neighbours may be somebody's own.
const MARKER: &str = ".kernelyard-workspace";

pub(crate) struct Workspace {
    path: PathBuf,
    _lock: Lock,
}

impl Workspace {
    /// Also clears the folders and processes that killed agents left in `parent`.
    pub(crate) fn create(parent: &Path, agent: &str) -> io::Result<Self> {
        let path = parent.join(format!("agent-{agent}"));
        let lock =
            Lock::try_take(&path.with_extension("lock"))?.ok_or(io::ErrorKind::AlreadyExists)?;
        fs::create_dir(&path)?;
        fs::write(path.join(MARKER), "")?;
        for other in fs::read_dir(parent)? {
            let other = other?.path();
            if other.join(MARKER).exists()
                && let Some(lock) = Lock::try_take(&other.with_extension("lock"))?
            {
                process::kill_all_under(&other);
                drop(Self { path: other, _lock: lock });
            }
        }
        Ok(Self { path, _lock: lock })
    }

    pub(crate) fn tree(&self, attempt: AttemptId) -> Arc<Tree> {
        let folder = self.scratch(&attempt.to_string());
        let places = Places::at(folder.0.clone());
        Arc::new(Tree { places, _folder: folder, has_source: Mutex::new(false) })
    }

    pub(crate) fn scratch(&self, name: &str) -> Scratch {
        Scratch(self.path.join(name))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// A folder that is removed, in the background, when this is dropped.
pub(crate) struct Scratch(pub PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.0);
        std::thread::spawn(move || remove(&path));
    }
}

fn remove(folder: &Path) {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(%error, "cannot remove {}", folder.display());
        }
        _ => {}
    }
}

/// A private copy of the source and a build folder, shared by a build job and its device jobs.
pub(crate) struct Tree {
    places: Places,
    _folder: Scratch,
    has_source: Mutex<bool>,
}

impl Tree {
    /// Waits until no other job works in the tree. The first to come lays it out.
    pub(crate) async fn take_turn(
        self: &Arc<Self>,
        agent: &Agent,
        source: &str,
    ) -> Result<MutexGuard<'_, bool>, SourceError> {
        let mut has_source = self.has_source.lock().await;
        if !*has_source {
            let source = agent.sources.get(agent, source).await?;
            let tree = self.clone();
            let lay_out = move || {
                let tree = tree.places();
                [tree.build(), tree.home(), tree.tmp()].iter().try_for_each(fs::create_dir_all)?;
                source.unpack(&tree.source())
            };
            blocking(lay_out).await?;
            *has_source = true;
        }
        Ok(has_source)
    }

    pub(crate) fn places(&self) -> &Places {
        &self.places
    }
}

/// What is where in a tree, be it on the node or in a sandbox.
#[derive(Clone)]
pub(crate) struct Places(PathBuf);

impl Places {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// A script that gives CMake's variables the values that the cell suggests.
    pub(crate) fn defaults(&self) -> PathBuf {
        self.path().join("defaults.cmake")
    }

    pub(crate) fn source(&self) -> PathBuf {
        self.path().join("source")
    }

    pub(crate) fn build(&self) -> PathBuf {
        self.path().join("build")
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.path().join("home")
    }

    pub(crate) fn tmp(&self) -> PathBuf {
        self.path().join("tmp")
    }

    pub(crate) fn output(&self, check: Check, position: usize) -> PathBuf {
        self.path().join(format!("{check}-{position}.out"))
    }
}
