//! Manages the agent's work folder and the trees that jobs work in. The folder is removed when
//! the agent exits.

use std::{
    collections::HashMap,
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use kernelyard_builds::TreePaths;
use kernelyard_model::{Cmake, JobSpec, Setup, fingerprint};
use kernelyard_proto::v1;
use kernelyard_toolchains::{Lock, create_private};
use tokio::sync::{Mutex, MutexGuard};

use crate::{
    Agent, blocking,
    kept::SourceCopy,
    process_tree,
    scratch::{Scratch, remove},
    transfer::TransferError,
};

/// The file that marks a workspace and holds its agent's id. Only folders with this file are ever
/// cleaned up, because other folders may belong to a user.
const MARKER: &str = ".kernelyard-workspace";

pub(crate) struct Workspace {
    path: PathBuf,
    /// The ids of the killed agents whose leftovers were removed when this workspace was created.
    pub dead_agents: Vec<String>,
    _lock: Lock,
}

impl Workspace {
    /// Creates a workspace in `parent`, after removing the folders and processes that killed agents
    /// left there.
    pub(crate) fn create(parent: &Path, agent: &str) -> io::Result<Self> {
        create_private(parent)?;
        // Resolve symlinks now, because jobs cannot follow a symlink that lies in the home folder.
        let parent = &parent.canonicalize()?;
        let mut dead_agents = Vec::new();
        for other in fs::read_dir(parent)? {
            let other = other?.path();
            if let Ok(id) = fs::read_to_string(other.join(MARKER))
                && let Some(_lock) = Lock::try_take(&other.with_extension("lock"))?
            {
                process_tree::kill_all_under(&other);
                remove(&other);
                dead_agents.push(id);
            }
        }
        // Claim a folder only after the clean-up, because the leftovers may have filled the disk.
        let (path, lock) = claim(parent)?;
        let mut marker = fs::File::options();
        marker
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path.join(MARKER))?
            .write_all(agent.as_bytes())?;
        Ok(Self { path, dead_agents, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Creates a tree for `spec`. If the path is free, the tree gets the same path as in earlier
    /// runs and with other CMake versions. A host without bubblewrap builds at that path, and the
    /// caches can only hit at the same path.
    pub(crate) fn tree(&self, spec: &JobSpec) -> Arc<Tree> {
        let kin = kin(spec);
        let mut paths = (0..).map(|number| self.path.join(format!("{kin:.8}-{number}")));
        // Any other error will occur again when the tree is laid out.
        let is_taken = |path: &PathBuf| {
            fs::create_dir(path).is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
        };
        let path = paths.find(|path| !is_taken(path)).expect("numbers do not run out");
        let (places, bin) = (TreePaths::at(path), self.scratch("removed"));
        let pristine = self.scratch("pristine");
        Arc::new(Tree {
            places,
            bin,
            pristine,
            has_source: Mutex::new(false),
            copies: Default::default(),
            site: OnceLock::new(),
        })
    }

    pub(crate) fn scratch(&self, kind: &str) -> Scratch {
        Scratch(self.path.join(unique(kind)))
    }
}

/// Returns a digest that is the same for builds that differ only in their source and their CMake.
pub(crate) fn kin(spec: &JobSpec) -> String {
    fingerprint(&(Setup { cmake: Cmake::System, ..spec.setup.clone() }, &spec.steps))
}

/// Creates and locks the first `agent-N` folder that no other agent has, so that consecutive runs
/// use the same path.
fn claim(parent: &Path) -> io::Result<(PathBuf, Lock)> {
    let mut number = 0;
    loop {
        let path = parent.join(format!("agent-{number}"));
        if let Some(lock) = Lock::try_take(&path.with_extension("lock"))?
            && !path.exists()
        {
            return fs::create_dir(&path).map(|()| (path, lock));
        }
        number += 1;
    }
}

pub(crate) fn unique(stem: &str) -> String {
    format!("{stem}-{:.12}", uuid::Uuid::new_v4().simple().to_string())
}

impl Drop for Workspace {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Removes the contents of `folder`. The folder itself stays, so that no other tree takes its path.
fn empty(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if fs::remove_file(entry.path()).is_err() {
            remove(&entry.path());
        }
    }
}

/// Copies a folder with its symlinks, modes and times, using reflinks where the file system
/// supports them.
pub(crate) async fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    copy(&[from.to_owned()], "--no-target-directory", to).await
}

/// Like [`copy_folder`], for entries that go into an existing `folder` and replace its own.
pub(crate) async fn copy_into(entries: &[PathBuf], folder: &Path) -> io::Result<()> {
    copy(entries, "--remove-destination", folder).await
}

async fn copy(from: &[PathBuf], option: &str, to: &Path) -> io::Result<()> {
    let mut copy = tokio::process::Command::new("cp");
    copy.args(["--archive", "--reflink=auto", option, "--"]).args(from).arg(to);
    let output = copy.kill_on_drop(true).output().await?;
    let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned());
    output.status.success().then_some(()).ok_or_else(complaint)
}

/// A private copy of the source and a build folder, shared by a build job and its device jobs.
pub(crate) struct Tree {
    places: TreePaths,
    /// The folder to which the tree is moved for removal, so that its path is free at once.
    bin: Scratch,
    /// The folder that keeps the tree as its build left it, while a copy is in use at the tree's
    /// path.
    pristine: Scratch,
    has_source: Mutex<bool>,
    /// The copy of each side's source, by its path. A copy is absent while it is being written.
    copies: std::sync::Mutex<HashMap<PathBuf, SourceCopy>>,
    /// Where the tree was built, once that has happened on this node.
    pub site: OnceLock<BuildSite>,
}

/// What later jobs must know of the set-up in which a tree was built.
pub(crate) struct BuildSite {
    /// Where the build saw the tree, unless that was its path on the node. The build's files contain
    /// that path.
    pub mounted_at: Option<PathBuf>,
    /// The node's folders that hold nothing but the build's toolkits.
    pub toolkits: Vec<PathBuf>,
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.copies().clear();
        if fs::rename(self.places.path(), &self.bin.0).is_err() {
            self.bin.0 = self.places.path().to_owned();
        }
    }
}

impl Tree {
    /// Waits until no other job is working in the tree. The first job to arrive lays the tree out.
    pub(crate) async fn take_turn(
        self: &Arc<Self>,
        agent: &Agent,
        ticket: Option<&v1::Ticket>,
        spec: &JobSpec,
    ) -> Result<MutexGuard<'_, bool>, TransferError> {
        let mut has_source = self.has_source.lock().await;
        if !*has_source {
            for (spec, places) in self.places.sides(spec) {
                self.lay_out(agent, ticket, spec, places).await?;
            }
            *has_source = true;
        }
        Ok(has_source)
    }

    /// Creates one side's folders and its copy of the source, replacing any that an earlier build used.
    pub(crate) async fn lay_out(
        self: &Arc<Self>,
        agent: &Agent,
        ticket: Option<&v1::Ticket>,
        spec: &JobSpec,
        places: TreePaths,
    ) -> Result<(), TransferError> {
        let source = agent.sources.get(agent, ticket, &spec.source).await?;
        // A job could leave a secret in its copy.
        let may_keep = spec.setup.confinement.is_none() && spec.secrets.is_empty();
        let new = || SourceCopy::at(places.source(), may_keep.then(|| agent.kept.clone()));
        let mut copy = self.copies().remove(&places.source()).unwrap_or_else(new);
        // The threads keep running if the attempt is dropped, so they hold the tree to keep the
        // folder alive.
        let (tree, own) = (self.clone(), (source.clone(), places.clone()));
        let prune = move || empty_build_folders(&own.1).map(|()| (copy.prune(&own.0), copy, tree));
        let (missing, mut copy, tree) = blocking(prune).await?;
        source.fetch(agent, ticket, &missing).await?;
        blocking(move || {
            copy.complete(source, &missing)?;
            tree.copies().insert(places.source(), copy);
            // A link that an earlier build has left may now lead out of the tree, through the new source.
            Ok(places.remove_unsafe_entries()?)
        })
        .await
    }

    fn copies(&self) -> std::sync::MutexGuard<'_, HashMap<PathBuf, SourceCopy>> {
        self.copies.lock().expect("nothing panics under this lock")
    }

    /// Fills `copy` with the tree as its build left it.
    pub(crate) async fn copy_to(&self, copy: &Self) -> io::Result<()> {
        let _turn = self.has_source.lock().await;
        let original = Some(&self.pristine.0).filter(|path| path.exists());
        copy_folder(original.map_or(self.places.path(), PathBuf::as_path), copy.places.path()).await
    }

    /// Waits until no other job is working in the tree, and then restores the tree to the state
    /// that its build left.
    pub(crate) async fn take_turn_in_a_copy(&self) -> io::Result<MutexGuard<'_, bool>> {
        let turn = self.has_source.lock().await;
        let path = self.places.path().to_owned();
        if self.pristine.0.exists() {
            blocking(move || empty(&path)).await;
        } else {
            fs::rename(&path, &self.pristine.0)?;
            fs::create_dir(&path)?;
        }
        copy_folder(&self.pristine.0, self.places.path()).await.map(|()| turn)
    }

    pub(crate) fn places(&self) -> &TreePaths {
        &self.places
    }
}

fn empty_build_folders(places: &TreePaths) -> io::Result<()> {
    let folders = [places.build(), places.home(), places.tmp()];
    let others = [places.install(), places.dependencies()];
    folders.iter().chain(&others).for_each(|folder| remove(folder));
    // This file exists only after a build.
    let _ = fs::remove_file(places.build_start());
    folders.iter().try_for_each(fs::create_dir_all)
}
