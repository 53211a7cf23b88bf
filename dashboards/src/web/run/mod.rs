//! A run's page: its state, the reasons why cells failed, and a table of all its cells.

mod answers;
mod gate;
mod since;
mod survey;

use std::collections::{HashMap, HashSet};

use axum::{extract::Path, response::Response};
use indexmap::IndexMap;
use itertools::Itertools;
use kernelyard_model::{CellResult, Trust, count_each};
use kernelyard_reports::{Entry, Mark, Run, RunKind, RunState, TableEntry};
use kernelyard_verdicts::Pivot;
use maud::{Markup, html};

pub(super) use self::since::changes;
use super::{
    frame::{Page, Tab},
    parts,
    project::bar,
    request_context::RequestContext,
};
use crate::{
    phrases::{count, people, result, seconds},
    site::{cell_path, project_path, run_path},
    style::{chip, sentence},
    table::{Captions, grid, has_page},
};

const MOST_CAUSES: usize = 30;

pub(super) async fn show(context: RequestContext, Path(name): Path<String>) -> Response {
    let run = match context.is_json {
        true => context.coordinator.run_with_kernels(&name).await,
        false => context.coordinator.brief_run(&name).await,
    };
    context.answer(run, |run| {
        let summary = &run.summary;
        let body = html! {
            (head(&context, run))
            section { @if let Some(gating) = &run.conclusions.gate { (gate::verdict(run, gating)) } }
            @match &run.conclusions.support {
                Some(map) => (survey::answer(&context, run, map)),
                None => { (answers::of(&context, run)) (failures(run)) }
            }
            section { @if !run.cells.is_empty() { h2 { "Cells" } (entry_grid(run)) } }
            @if summary.question == RunKind::Plan && !summary.imported {
                p.links {
                    @if !context.is_static { a href=(project_path(&summary.project, "/table", [("run", summary.id.to_string())])) { "Choose rows, columns and filters" } }
                    @if summary.state != RunState::Running { @if !context.is_static { " · " } a href={ (run_path(summary.id)) "/changes" } { "What has changed since the last run" } }
                }
            }
        };
        let title = format!("Run {}: {}", summary.id, result(summary));
        Page::new(&title, body).within(&summary.project, Tab::RUNS).live(summary.state == RunState::Running, 2)
    })
}

fn head(context: &RequestContext, Run { summary: run, cells, conclusions, .. }: &Run) -> Markup {
    let tally = count_each(cells.iter().map(|cell| Mark::from(cell.outcome)));
    let ended = cells.iter().filter(|cell| cell.outcome.is_some()).count();
    let waits =
        cells.iter().filter_map(|cell| cell.activity.as_ref()).filter(|activity| activity.stranded);
    html! {
        h1 { "Run " (run.id) " " (chip(result(run))) }
        p.facts {
            @if run.question != RunKind::Plan { span { @if run.trust == Trust::Untrusted { "untrusted " } (run.question) } }
            @if let Some(plan) = &run.plan { span { "plan " (plan) } }
            @if run.origin.commit.is_some() { span { (parts::origin(&run.origin)) } }
            @if let Some(gating) = &conclusions.gate { span { "against " (parts::origin(&gating.base)) } }
            span { (parts::time(run.submitted_at, context.clock)) }
            @for remark in people(run) { span { (remark) } }
            span role="status" {
                @match run.ended_at {
                    Some(end) => { "took " (seconds(end.duration_since(run.submitted_at).as_secs_f64())) }
                    None => { (ended) " of " (count(cells.len(), "cell")) " ended" }
                }
            }
        }
        // Only plans get the bar. In other run kinds, a passed cell may be bad news or mean nothing.
        div { @if run.question == RunKind::Plan { (bar(&tally)) } }
        @if let Some(note) = conclusions.note.as_ref().filter(|_| run.question == RunKind::Plan) { p.alert { (sentence(note)) } }
        div { @for text in waits.map(|activity| &activity.text).unique().take(5) { p.alert { (sentence(text)) ". " @if !context.is_static { a href="/fleet" { "See the fleet" } } } } }
    }
}

fn failures(run: &Run) -> Markup {
    let mut alike = IndexMap::<_, Vec<&CellResult>>::new();
    // A gate's verdict has already explained the cells that it has something to say about.
    let judged = run.conclusions.gate.iter().flat_map(|gating| gating.noteworthy());
    let judged: HashSet<_> = judged.map(|gated| &gated.cell.id).collect();
    let unsound = run.cells.iter().filter(|result| {
        result.outcome.is_some() && result.reason.is_some() && !judged.contains(&result.cell.id)
    });
    for result in unsound.sorted_by_key(|cell| Mark::from(cell.outcome)) {
        let why = result
            .diagnosis
            .as_ref()
            .map(|diagnosis| (diagnosis.cause, &diagnosis.summary, diagnosis.confirmed_cure()))
            .ok_or(&result.reason);
        alike.entry((result.outcome, why, &result.allow_failure)).or_default().push(result);
    }
    html! { section {
        @if !alike.is_empty() { h2 { "Why cells did not pass" } }
        @for group in alike.values().take(MOST_CAUSES) {
            @let (first, mark) = (group[0], Mark::from(group[0].outcome));
            article.trouble.(mark) {
                h3 {
                    (chip(mark)) " " @if let Some(found) = &first.diagnosis { (parts::cause(found.cause)) } " "
                    small { @if let Some(check) = first.failure() { "in " (check.title()) ", " } (count(group.len(), "cell")) }
                }
                @match &first.diagnosis {
                    Some(found) => (parts::diagnosis(found)),
                    None => p.reason { (sentence(first.reason.as_deref().unwrap_or_default())) },
                }
                @if let Some(reason) = &first.allow_failure { p { strong { "Allowed: " } (sentence(reason)) } }
                (parts::cells(&group.iter().map(|result| (run.summary.id, &result.cell)).collect_vec()))
            }
        }
        @if alike.len() > MOST_CAUSES { p { "And " (count(alike.len() - MOST_CAUSES, "other reason")) ". Open the cells below to see them." } }
    } }
}

fn entry_grid(run: &Run) -> Markup {
    let results: HashMap<_, _> = run.cells.iter().map(|result| (&result.cell.id, result)).collect();
    let effects = run.conclusions.gate.as_ref().map(gate::effects).unwrap_or_default();
    let table = match Pivot::default().table(&Entry::all_of(run).collect_vec()) {
        Ok(table) => table,
        Err(why) => return html! { p.alert { (sentence(why)) } },
    };
    let captions = Captions::of(&table);
    let render = |_: [&[String]; 2], entry: Option<&TableEntry>| {
        let Some(entry @ TableEntry { example, .. }) = entry else { return html! {} };
        let result = results.get(&example.cell.id).filter(|_| has_page(example));
        let state = result.map_or(Mark::Excluded.to_string(), |result| crate::state(result));
        let doing = result.and_then(|result| result.activity.as_ref());
        let effect = effects.get(&example.cell.id);
        let title = example.reason.as_ref().or(doing.map(|activity| &activity.text));
        html! {
            a.square.(effect.unwrap_or(&state)) href=[result.map(|result| cell_path(run.summary.id, &result.cell.id))] title=[title.map(|text| text.replace('`', ""))] {
                (chip(effect.unwrap_or(&state)))
                @if effect.is_some_and(|effect| *effect != state) { small { (state) } }
                @if let Some(cause) = example.cause { small { (cause) } }
                @for remark in captions.remarks(entry) { small { (remark) } }
                @if let Some(doing) = doing.filter(|activity| !activity.waiting && activity.text != state) { small { (doing.text) } }
            }
        }
    };
    grid(&table, render)
}
