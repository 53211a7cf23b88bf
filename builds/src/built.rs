//! Lists the files that a build has produced, by kind.

use std::{
    collections::HashSet,
    fs::Metadata,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use crate::{TreePaths, cmake, read_text};

/// The extensions of most files in a large source. No method of [`Built`] looks for such files, so
/// their times need not be read.
const NEVER_PRODUCTS: [&str; 13] =
    ["c", "cc", "cpp", "cu", "cuh", "h", "hip", "hpp", "inl", "json", "md", "py", "rst"];

/// The regular files in a folder. Symlinks are not followed.
pub struct Built(Vec<DirEntry>);

impl Built {
    pub fn find(build: &Path) -> Self {
        let files =
            WalkDir::new(build).into_iter().filter_entry(|entry| !cmake::is_probe_folder(entry));
        Self(files.flatten().filter(|file| file.file_type().is_file()).collect())
    }

    /// Finds the files that were created anywhere in a tree since its build began. The build folder
    /// is not enough: pip and many scripts build in the source or in a temporary folder.
    pub fn in_tree(tree: &TreePaths) -> Self {
        let changed = |file: Metadata| (file.ctime(), file.ctime_nsec());
        let start = tree.build_start().metadata().ok().map(changed);
        let Self(mut files) = Self::find(tree.path());
        let fetched: HashSet<_> = files.iter().flat_map(fetched_by_pip).collect();
        files.retain(|file| {
            !has_extension(file, &NEVER_PRODUCTS)
                && file.metadata().ok().map(changed) >= start
                && !fetched.contains(file.path())
        });
        Self(files)
    }

    /// Returns the wheels and other zip files.
    pub fn archives(&self) -> impl Iterator<Item = &Path> {
        self.0
            .iter()
            .filter(|file| has_extension(file, &["whl", "egg", "zip", "jar"]))
            .map(DirEntry::path)
    }

    /// Returns the files in which compilers, make and Ninja list the headers that were read.
    pub fn dependency_lists(&self) -> impl Iterator<Item = &Path> {
        let is_list = |file: &&DirEntry| {
            has_extension(file, &["d", "depend", "internal"]) || file.file_name() == ".ninja_deps"
        };
        self.0.iter().filter(is_list).map(DirEntry::path)
    }

    /// Returns the files that hold the link commands of make and Ninja.
    pub fn link_rules(&self) -> impl Iterator<Item = &Path> {
        // Skip targets that were not built: they have no object file beside their rule.
        let with_objects: HashSet<_> = self.objects().flat_map(Path::ancestors).collect();
        let is_rule = move |file: &&DirEntry| {
            (file.file_name() == cmake::LINK_RULE || has_extension(file, &["rsp", "ninja"]))
                && file.path().parent().is_some_and(|folder| with_objects.contains(folder))
        };
        self.0.iter().filter(is_rule).map(DirEntry::path)
    }

    /// Returns the object files and other compiler outputs.
    pub fn objects(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|file| is_object(file)).map(DirEntry::path)
    }

    /// Returns the programs and libraries.
    pub fn linked(&self) -> impl Iterator<Item = &Path> {
        let is_linked = |file: &DirEntry| {
            has_extension(file, &["a", "so"])
                || file.file_name().to_string_lossy().contains(".so.")
                || file.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0)
        };
        self.0.iter().filter(move |file| !is_object(file) && is_linked(file)).map(DirEntry::path)
    }
}

/// Returns the files of a package that pip fetched from an index, if `record` is that package's
/// RECORD file. For a package from a local folder or file, pip writes `direct_url.json` beside
/// RECORD.
fn fetched_by_pip(record: &DirEntry) -> Vec<PathBuf> {
    let is_fetched =
        record.file_name() == "RECORD" && !record.path().with_file_name("direct_url.json").exists();
    let Some(site) = record
        .path()
        .ancestors()
        .nth(2)
        .filter(|site| is_fetched && site.ends_with("site-packages"))
    else {
        return Vec::new();
    };
    let path = |line: &str| {
        let name = line.split(',').next()?;
        let below = name.trim_start_matches("../");
        Some(site.ancestors().nth((name.len() - below.len()) / 3)?.join(below))
    };
    read_text(record.path()).lines().filter_map(path).collect()
}

fn is_object(file: &DirEntry) -> bool {
    has_extension(file, &["o", "obj", "ptx", "cubin", "fatbin", "hsaco", "co"])
}

fn has_extension(file: &DirEntry, extensions: &[&str]) -> bool {
    file.path().extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}
