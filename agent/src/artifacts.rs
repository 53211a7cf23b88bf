//! Collects the files that `artifacts` names, and sends them to the coordinator.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use bytesize::ByteSize;
use kernelyard_builds::{FilePatterns, TreePaths};
use kernelyard_model::{Artifact, Step};
use walkdir::WalkDir;

use crate::{blocking, check::RunningCheck, outbox::Outbox};

/// A file's change time, which a copy cannot carry over.
type Time = (i64, i64);

fn changed_at(file: &Metadata) -> Time {
    (file.ctime(), file.ctime_nsec())
}

/// Returns the time by the file system's own clock, if `step` keeps any files.
pub(crate) async fn start_time(step: &Step, tree: &TreePaths) -> Option<Time> {
    if step.artifacts.is_empty() && step.new_artifacts.is_empty() {
        return None;
    }
    // That clock ticks only every few milliseconds, and a file from before must have an earlier time.
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    let marker = tree.path().join("check-start");
    let time = fs::write(&marker, "\n").and_then(|()| marker.metadata());
    Some(time.map(|file| changed_at(&file)).unwrap_or_default())
}

/// Sends the artifacts of a check that began at `start`, and says in its log what was left out.
pub(crate) async fn send(
    check: &mut RunningCheck<'_>,
    start: Time,
    outbox: &Outbox,
) -> Vec<Artifact> {
    let (step, tree) = (check.step.clone(), check.invocation.tree.clone());
    let files = blocking(move || find(&step, &tree, start)).await;
    if files.is_empty() && !check.step.artifacts.is_empty() {
        check.log.write(
            format!("[no file matches the artifacts {}]\n", check.step.artifacts.join(", "))
                .as_bytes(),
        );
    }
    let (mut kept, mut room, mut left_out) = (Vec::new(), Artifact::MOST_BYTES, Vec::new());
    for (name, path, bytes) in files {
        let index = kept.len() as u32;
        if index == Artifact::MOST_FILES || bytes > room {
            left_out.push(name);
            continue;
        }
        match tokio::fs::read(path).await {
            Ok(data) if check.log.mask.finish(&data) != data => check.log.write(
                format!("[the artifact {name} was not kept, because it holds a secret]\n")
                    .as_bytes(),
            ),
            Ok(data) => {
                let (bytes, step) = (data.len() as u64, check.position as u32);
                room = room.saturating_sub(bytes);
                outbox.artifact(step, index, &data.into());
                kept.push(Artifact {
                    check: check.result.title(),
                    path: check.log.mask.text(&name),
                    bytes,
                    step,
                    index,
                });
            }
            Err(error) => {
                check.log.write(format!("[cannot read the artifact {name}: {error}]\n").as_bytes())
            }
        }
    }
    if let [first, others @ ..] = &left_out[..] {
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let (files, size) = (Artifact::MOST_FILES, ByteSize(Artifact::MOST_BYTES).display().iec());
        check.log.write(format!("[not kept, because a check keeps at most {files} files and {size}: {first}{more}]\n").as_bytes());
    }
    kept
}

/// Returns the name, the path and the size of each artifact. Of the source, only files that the
/// check has written count. Links are not followed.
fn find(step: &Step, tree: &TreePaths, start: Time) -> Vec<(String, PathBuf, u64)> {
    let [any, new] =
        [&step.artifacts, &step.new_artifacts].map(|patterns| FilePatterns::new(patterns).ok());
    let mut found = Vec::new();
    for (top, prefix) in [(tree.build(), ""), (tree.source(), "source/")] {
        let entries =
            WalkDir::new(&top).follow_root_links(false).sort_by_file_name().into_iter().flatten();
        found.extend(entries.filter(|entry| entry.file_type().is_file()).filter_map(|entry| {
            let (name, file) = (entry.path().strip_prefix(&top).ok()?, entry.metadata().ok()?);
            let matches = |patterns: &Option<FilePatterns>| {
                patterns.as_ref().is_some_and(|own| own.matches(name))
            };
            let is_new = changed_at(&file) >= start;
            let is_wanted =
                matches(&any) && (is_new || prefix.is_empty()) || is_new && matches(&new);
            is_wanted.then(|| {
                (format!("{prefix}{}", name.display()), entry.path().to_owned(), file.len())
            })
        }));
    }
    found
}
