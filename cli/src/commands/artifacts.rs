//! The `artifacts` command, which downloads the files that a cell has kept.

use std::{
    collections::HashSet,
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use bytesize::ByteSize;
use kernelyard_model::{Artifact, CellResult};
use kernelyard_proto::{required, v1};

use super::{CommandResult, latest};
use crate::{
    arguments,
    failure::{Exit, Failure},
    session::Session,
    terminal::{self, plain},
};

pub(super) async fn artifacts(session: &Session, arguments: arguments::Artifacts) -> CommandResult {
    let arguments::Artifacts { run, cell, output, list } = arguments;
    let run = latest::run(session, run).await?;
    let answer =
        session.connection.runs().get_cell(v1::GetCellRequest { run: run.clone(), cell }).await?;
    let CellResult { cell, facts, .. } = required(answer.into_inner().result)?;
    if facts.artifacts.is_empty() {
        terminal::note(
            "The cell has kept no files. The key `artifacts` in kernelyard.toml names the files to keep.",
        );
    }
    let folder = output.unwrap_or_else(|| format!("artifacts-{run}-{}", cell.id).into());
    let mut taken = HashSet::new();
    for (artifact, position) in facts.artifacts.iter().zip(0..) {
        let mut path = relative_path(artifact, position, &mut taken);
        if !list {
            path = folder.join(path);
            let request =
                v1::ReadArtifactRequest { run: run.clone(), cell: cell.id.to_string(), position };
            download(session, request, &path).await?;
        }
        let size = ByteSize(artifact.bytes).display().si();
        terminal::print(
            plain(&format!("{} ({size}, from {})", path.display(), artifact.check)) + "\n",
        )?;
    }
    Ok(Exit::Success)
}

/// Returns a path that stays inside the folder, and that no earlier artifact of the cell has `taken`.
fn relative_path(artifact: &Artifact, position: u32, taken: &mut HashSet<PathBuf>) -> PathBuf {
    let path: PathBuf = Path::new(&artifact.path)
        .components()
        .filter(|part| matches!(part, Component::Normal(_)))
        .collect();
    if taken.insert(path.clone()) {
        path
    } else {
        Path::new(&format!("again-{position}")).join(path)
    }
}

/// The file appears only once it is whole.
async fn download(
    session: &Session,
    request: v1::ReadArtifactRequest,
    path: &Path,
) -> Result<(), Failure> {
    let mut pieces = session.connection.runs().read_artifact(request).await?.into_inner();
    let unwritable =
        |why: std::io::Error| Failure::BadInput(format!("cannot write {}: {why}", path.display()));
    let folder = path.parent().unwrap_or(path);
    let mut file = fs::create_dir_all(folder)
        .and_then(|()| {
            tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(folder)
        })
        .map_err(unwritable)?;
    while let Some(piece) = pieces.message().await? {
        file.write_all(&piece.data).map_err(unwritable)?;
    }
    file.persist(path).map(drop).map_err(|error| unwritable(error.error))
}
