//! `perf changes` and `perf accept`.

use std::{fs::File, io, path::Path};

use kernelyard_figures::{HistoryTable, MAX_TABLE_BYTES, text};
use kernelyard_proto::v1;
use kernelyard_verdicts::History;

use crate::{
    arguments::perf::{Accept, Changes},
    commands::Ending,
    failure::{Exit, Failure},
    session::Session,
    terminal::{self, count},
};

pub(super) async fn changes(url: Option<String>, arguments: Changes) -> Ending {
    let Changes { table, project, git_ref, filter, runs, threshold, all, json } = arguments;
    let changes = match table {
        Some(path) => History::from(read(&path)?).changes(threshold, all),
        None => {
            let (r#where, threshold) = (filter.conditions, threshold.map(|it| it.to_string()));
            let request = v1::GetChangesRequest { project, git_ref, r#where, runs, threshold, all };
            let session = Session::open(url.clone()).await?;
            session.connection.reports().get_changes(request).await?.into_inner().try_into()?
        }
    };
    if json {
        terminal::print_json(&changes)?;
    } else {
        terminal::print(terminal::changes::page(&changes, all, url.as_deref()))?;
    }
    Ok(Exit::Fine)
}

fn read(path: &Path) -> Result<HistoryTable, Failure> {
    let (name, text) = match path.to_str() {
        Some("-") => ("standard input".to_owned(), text(io::stdin(), MAX_TABLE_BYTES)),
        _ => {
            let file = File::open(path).map_err(|error| error.to_string());
            (path.display().to_string(), file.and_then(|file| text(file, MAX_TABLE_BYTES)))
        }
    };
    let table = text.and_then(|text| HistoryTable::read(&text));
    let table = table
        .map_err(|why| Failure::BadInput(terminal::plain(&format!("cannot read {name}: {why}"))))?;
    if let Some(first) = table.gaps.first() {
        let rows = count(table.gaps.len(), "row");
        terminal::warn(format!("{name}: {rows} without a value left out, from line {first} on"));
    }
    Ok(table)
}

pub(super) async fn accept(session: &Session, Accept { run, reason, undo }: Accept) -> Ending {
    let run = session.connection.run(&run).await?.summary;
    let request = v1::AcceptRequest { run: run.id.to_string(), reason, undo };
    session.connection.runs().accept(request).await?;
    let (project, now) = (terminal::plain(&run.project), if undo { "no longer" } else { "now" });
    terminal::print(format!("The steps of {project} at run {} are {now} accepted.\n", run.id))?;
    Ok(Exit::Fine)
}
