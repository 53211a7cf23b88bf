//! The files of a build folder that may hold GPU code.

use std::{os::unix::fs::PermissionsExt, path::Path};

use kernelyard_matrix::Version;
use walkdir::{DirEntry, WalkDir};

/// Plain files only: no link is followed.
pub(crate) struct Built(Vec<DirEntry>);

impl Built {
    pub(crate) fn find(build: &Path) -> Self {
        let files = WalkDir::new(build).into_iter().filter_entry(|entry| !is_cmakes(entry));
        Self(files.flatten().filter(|file| file.file_type().is_file()).collect())
    }

    /// What compilers have made.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|file| is_object(file)).map(DirEntry::path)
    }

    /// Programs and libraries.
    pub(crate) fn linked(&self) -> impl Iterator<Item = &Path> {
        let is_linked = |file: &DirEntry| {
            has_extension(file, &["a", "so"])
                || file.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0)
        };
        self.0.iter().filter(move |file| !is_object(file) && is_linked(file)).map(DirEntry::path)
    }
}

/// CMake keeps its own trials of the compiler in a folder named for its version.
fn is_cmakes(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name.split('-').next().is_some_and(|it| it.parse::<Version>().is_ok())
        && entry.path().parent().is_some_and(|parent| parent.ends_with("CMakeFiles"))
}

fn is_object(file: &DirEntry) -> bool {
    has_extension(file, &["o", "obj", "ptx", "cubin", "fatbin", "hsaco", "co"])
}

fn has_extension(file: &DirEntry, extensions: &[&str]) -> bool {
    file.path().extension().is_some_and(|own| extensions.iter().any(|it| own == *it))
}
