//! Lets the cells of a run share what FetchContent and CPM download.

use walkdir::WalkDir;

use super::LISTS;
use crate::{StepContext, read_text};

/// The file that the script writes in a build folder once it has supplied a download.
pub(super) const MARK: &str = "kernelyard-downloads.txt";

/// Returns the option and the variable that turn the sharing on, if the project may download anything.
pub(crate) fn share(context: &StepContext) -> Option<(String, (String, String))> {
    let folder = context.downloads?.display().to_string();
    let files = WalkDir::new(context.tree.source()).into_iter().flatten();
    let mut scripts = files.filter(|file| {
        file.file_name() == LISTS || file.path().extension().is_some_and(|own| own == "cmake")
    });
    scripts.find(|script| {
        let text = read_text(script.path()).to_lowercase();
        text.contains("fetchcontent") || text.contains("cpmaddpackage")
    })?;
    // A name that ends in `.cmake` would be taken for a sign that the build has downloaded something.
    let script = context.provide("share-downloads", include_str!("scripts/share-downloads.cmake"));
    Some((
        format!("-DCMAKE_PROJECT_INCLUDE_BEFORE={script}"),
        ("KERNELYARD_DOWNLOADS".to_owned(), folder),
    ))
}
