//! `init --example`: the examples, which are in the binary.

use std::{fs, path::PathBuf};

use include_dir::{Dir, DirEntry, include_dir};
use itertools::Itertools;
use kernelyard_matrix::{nearest, suggest};

use super::Ending;
use crate::{
    failure::{Exit, Failure},
    terminal::{self, plain},
};

static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../examples");
const USUAL: &str = "saxpy";

pub(super) fn write(name: &str, path: Option<PathBuf>) -> Ending {
    let named = |name: &str| EXAMPLES.dirs().find(|example| example.path() == name);
    let names = || EXAMPLES.dirs().flat_map(|example| example.path().to_str());
    let (example, folder) = match (named(name), path) {
        (Some(example), path) => (example, path.unwrap_or(".".into())),
        // As in `init --example demo`.
        (None, None) if nearest(name, names()).is_none() => return write(USUAL, Some(name.into())),
        (None, _) => {
            let help = suggest(name, names());
            return Err(Failure::BadInput(format!("there is no example `{name}`; {help}")));
        }
    };
    let files = files_of(example).into_iter().flat_map(|file| {
        file.path().strip_prefix(example.path()).map(|path| (folder.join(path), file.contents()))
    });
    let files = files.collect_vec();
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        return Err(Failure::BadInput(format!(
            "{} exists already; give the example a folder of its own",
            path.display()
        )));
    }
    for (path, contents) in &files {
        let written = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(path, contents));
        written
            .map_err(|why| Failure::BadInput(format!("cannot write {}: {why}", path.display())))?;
    }
    let folder = plain(&folder.display().to_string());
    terminal::note(format!("Wrote the example {name} into {folder}. There, try `kernelyard run`."));
    Ok(Exit::Fine)
}

fn files_of<'a>(folder: &'a Dir<'a>) -> Vec<&'a include_dir::File<'a>> {
    let files = |entry: &'a DirEntry| match entry {
        DirEntry::Dir(inner) => files_of(inner),
        DirEntry::File(file) => vec![file],
    };
    folder.entries().iter().flat_map(files).collect()
}
