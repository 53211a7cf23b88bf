//! Takes snapshots of a working tree's past commits, as a checkout would have them. The working
//! tree is never modified.

use std::path::{Path, PathBuf};

use crate::{
    Commits, Error, Export,
    checkout::Filters,
    lfs,
    repository::{self, Repository},
    trees::{Part, Trees},
};

/// The source of snapshots for one folder of a repository at past commits.
pub struct History {
    folder: PathBuf,
    trees: Trees,
    filters: Filters,
    /// The submodules that a snapshot lacks, because the working tree no longer has them.
    pub lost_modules: Vec<String>,
}

impl History {
    pub fn new(folder: &Path, scratch: &Path) -> Self {
        let (folder, trees) = (folder.to_owned(), Trees::new(scratch));
        Self { folder, trees, filters: Filters::InWorkingTree, lost_modules: Vec::new() }
    }

    /// Prevents git's filters from running scripts in the working tree, for when that tree is
    /// untrusted.
    pub fn distrust_working_tree(&mut self) {
        self.filters = Filters::InEmptyFolder;
    }

    /// Returns a snapshot of the folder at `commit`.
    pub fn snapshot(&mut self, commit: &str) -> Result<Export, Error> {
        let mut export = Export::default();
        self.add(&mut export, commit.to_owned(), PathBuf::new())
            .map_err(Error::in_checkout_of(commit))?;
        if self.trees.wants_git_folders(&export) {
            let (repository, folder) = Repository::open(&self.folder)?;
            self.trees.git_folders(&mut export).add(
                &repository,
                &Commits(&self.folder).commit(commit)?,
                &folder,
                "",
            )?;
        }
        export.committed_at = Commits(&self.folder).date(commit)?;
        Ok(export)
    }

    fn add(
        &mut self,
        export: &mut Export,
        commit: String,
        destination: PathBuf,
    ) -> Result<(), Error> {
        let (repository, folder) = Repository::open(&self.folder.join(&destination))?;
        let lfsconfig = repository.git.settings_in(&commit, lfs::CONFIG_FILE)?;
        let part = Part { commit, folder, destination };
        for entry in
            self.trees.add_commit(export, (&repository, &part), self.filters, &lfsconfig)?
        {
            let path = entry.path.clone();
            let is_sparse = || {
                let index = repository.index(path.parent().unwrap_or(&path))?;
                Ok(index.iter().any(|entry| entry.path == path && entry.is_sparse))
            };
            let Part { commit, destination, .. } = part.submodule(entry);
            let place = self.folder.join(&destination);
            // A submodule that is not checked out is empty in the working tree's snapshot too.
            if repository::is_top(&place) {
                self.add(export, commit, destination)?;
            } else if !repository::is_empty_folder(&place) && !is_sparse()? {
                self.lost_modules.push(destination.display().to_string());
            }
        }
        Ok(())
    }
}
