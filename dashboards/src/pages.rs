//! Where links lead: a run and a cell's logs, as plain text.

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::TryStreamExt;
use itertools::Itertools;
use kernelyard_matrix::CellResult;
use kernelyard_proto::{Connection, v1};
use tonic::{Code, Status};

use crate::phrases::{gist, one_line, short};

pub fn pages(coordinator: Connection) -> Router {
    Router::new()
        .route("/runs/{run}", get(async |State(it), Path(name)| page(run(it, name).await)))
        .route(
            "/runs/{run}/cells/{cell}",
            get(async |State(it), Path(at)| page(logs(it, at).await)),
        )
        .with_state(coordinator)
}

async fn run(coordinator: Connection, name: String) -> Result<Body, Status> {
    let run = coordinator.run(&name).await?;
    let (summary, id) = (&run.summary, run.summary.id);
    let commit = summary.origin.commit.as_deref().map(short);
    let about = [Some(summary.project.as_str()), summary.plan.as_deref(), commit];
    let head = format!("{} run {id}: {}", summary.question, about.iter().flatten().join(", "));
    let cell = |it: &CellResult| {
        let outcome = it.outcome.map_or("running".to_owned(), |it| it.to_string());
        let doing = it.activity.as_ref().map(|it| it.text.clone());
        let why = it.diagnosis.as_ref().map(|it| format!("{}: {}", it.cause, it.summary));
        let remedy = it.diagnosis.as_ref().and_then(|it| it.remedy.clone());
        let logs = format!("logs: /runs/{id}/cells/{}", it.cell.id);
        let details = [doing, why.or(it.reason.clone()), remedy, Some(logs)].into_iter().flatten();
        let details = details.map(|it| format!("  {}\n", one_line(&it))).join("");
        format!("{outcome}: {}\n{details}", it.cell)
    };
    let cells = run.cells.iter().sorted_by_key(|it| it.is_sound()).map(cell).join("\n");
    let (head, gist) = (one_line(&head), one_line(&gist(&run)));
    Ok(format!("{head}\n{gist}\n\n{cells}\n`kernelyard show {id}` says more.\n").into())
}

async fn logs(coordinator: Connection, (run, cell): (String, String)) -> Result<Body, Status> {
    let request = v1::ReadLogRequest { run, cell, ..Default::default() };
    let pieces = coordinator.runs().read_log(request).await?.into_inner();
    Ok(Body::from_stream(pieces.map_ok(|v1::LogPiece { title, data }| {
        let title = title.map(|title| format!("\n== {title}\n")).unwrap_or_default();
        [title.as_bytes(), &data].concat()
    })))
}

/// A browser must not take a log for anything but text.
fn page(text: Result<Body, Status>) -> Response {
    let kind = [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let trouble = |status: Status| {
        let is_missing = matches!(status.code(), Code::NotFound | Code::InvalidArgument);
        let code = if is_missing { StatusCode::NOT_FOUND } else { StatusCode::SERVICE_UNAVAILABLE };
        (code, format!("{}\n", status.message()))
    };
    (kind, text.map_err(trouble)).into_response()
}
