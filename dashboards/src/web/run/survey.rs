//! Renders a survey's answer: the support statement, each limit, the project's claims, and a plan.

use kernelyard_model::{Cell, RunId};
use kernelyard_reports::{ClaimVerdict, Limit, Run, SupportMap, SurveyedCell};
use maud::{Markup, html};

use crate::{
    site::{cell_path, project_path},
    style::{chip, sentence},
    survey,
    web::{parts, request_context::RequestContext},
};

pub(super) fn answer(context: &RequestContext, run: &Run, map: &SupportMap) -> Markup {
    let (summary, conclusions) = (&run.summary, &run.conclusions);
    html! { section {
        @for boundary in &conclusions.boundaries { p.alert { (sentence(survey::new_break(boundary))) } }
        p.lead { (survey::statement(map)) }
        @if let Some(note) = &conclusions.note { p.alert { (sentence(note)) } }
        p.quiet {
            (survey::effort(conclusions, map))
            @if !context.is_static { " " a href=(project_path(&summary.project, "/table", [("run", summary.id.to_string())])) { "See it as a table" } }
        }
        @if !map.limits.is_empty() { h2 { "Limits" } }
        @for own in &map.limits { (limit(summary.id, own)) }
        @if !map.claims.is_empty() {
            h2 { "What the project asks for" }
            @for claim in &map.claims { p.alert[claim.verdict != ClaimVerdict::Holds] { (sentence(&claim.summary)) } }
        }
        @if let Some(plan) = &map.guard_plan {
            h2 { "A plan that guards each boundary" }
            pre.evidence { (plan) }
        }
        @if !conclusions.skipped.is_empty() {
            details {
                summary { (crate::count(conclusions.skipped.len(), "value")) " left out" }
                ul { @for version in &conclusions.skipped { li { (version.value) ": " (sentence(&version.reason)) } } }
            }
        }
    } }
}

fn limit(run: RunId, Limit { title, confirmed, failed, passed, .. }: &Limit) -> Markup {
    let link = |outcome, own: &SurveyedCell| {
        let cell =
            Cell { id: own.id.clone(), axes: own.axes.clone(), resolved: Default::default() };
        html! { li { (chip(outcome)) " " a href=(cell_path(own.run(run), &own.id)) { (parts::axes(&cell)) } } }
    };
    html! { article.trouble.failed {
        h3 { (title) " " small { "fails in " (failed.check) @if !confirmed { ", not confirmed" } } }
        @if let Some(failure) = &failed.failure {
            p.reason { (parts::cause(failure.cause)) ": " (sentence(&failure.summary)) }
        }
        ul.cells {
            (link("failed", failed))
            @if let Some(passed) = passed { (link("passed", passed)) }
        }
    } }
}
