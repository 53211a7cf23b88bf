//! Serves the compatibility table as a page, a file or a badge.

use axum::{
    extract::Path,
    http::header,
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_matrix::Selector;
use kernelyard_model::printable;
use kernelyard_proto::v1::{self, get_table_request::Scope};
use kernelyard_reports::{PublishedMap, Table, TableEntry};
use maud::{Markup, html};
use tonic::{Code, Status};

use super::{
    export::file_of,
    frame::{Page, Tab},
    parts::{self, select},
    request_context::{DEFAULT_REF, RequestContext, json},
};
use crate::{
    Site,
    phrases::{count, exclusions, ref_name},
    site::{cell_path, project_path},
    style::{chip, sentence},
    table::{self, Json, Legend, grid, linked, words},
};

/// The most table entries on a page. Browsers are slow with more.
const MAX_TABLE_ENTRIES: usize = 20_000;
/// An axis with more values than this gets no filter buttons.
const MOST_BUTTONS: usize = 24;

/// The parameters that define one view of the table, and therefore its link.
#[derive(Clone, Default)]
struct TableView {
    project: String,
    run: Option<String>,
    git_ref: Option<String>,
    rows: Vec<String>,
    columns: Vec<String>,
    only: Vec<String>,
}

impl TableView {
    fn of(context: &RequestContext, project: String) -> Self {
        let axes = |name| {
            context
                .all(name)
                .iter()
                .flat_map(|list| list.split(','))
                .map(|axis| axis.trim().to_owned())
                .collect()
        };
        let (run, git_ref, only) = (context.one("run"), context.one("ref"), context.all("where"));
        Self { project, run, git_ref, rows: axes("rows"), columns: axes("columns"), only }
    }

    fn link(&self, page: &str) -> String {
        let Self { project, run, git_ref, rows, columns, only } = self.clone();
        let sides = [
            ("rows", rows.join(",")),
            ("columns", columns.join(",")),
            ("where", only.join(" and ")),
        ];
        let scope = [("run", run.unwrap_or_default()), ("ref", git_ref.unwrap_or_default())];
        project_path(&project, page, scope.into_iter().chain(sides))
    }

    fn selector(&self) -> Selector {
        Selector::all_of(&self.only).unwrap_or_default()
    }

    async fn load(&self, context: &RequestContext) -> Result<Table, Status> {
        let Self { project, run, git_ref, rows, columns, only } = self.clone();
        let scope = Some(run.map_or(Scope::Project(project), Scope::Run));
        let request = v1::GetTableRequest {
            scope,
            rows,
            columns,
            r#where: only,
            git_ref: git_ref.or(Some(DEFAULT_REF.to_owned())),
        };
        Ok(context.coordinator.reports().get_table(request).await?.into_inner().try_into()?)
    }

    /// Returns a link to a table that shows each cell of one table entry separately.
    fn inside(&self, table: &Table, [row, column]: [&[String]; 2]) -> String {
        let values = table.row_axes.iter().chain(&table.column_axes).zip(row.iter().chain(column));
        let only = values.fold(self.selector(), |only, (axis, value)| {
            only.without(axis).and(&Selector::exactly(axis, value))
        });
        Self { rows: Vec::new(), columns: Vec::new(), only: vec![only.to_string()], ..self.clone() }
            .link("/table")
    }
}

pub(super) async fn show(context: RequestContext, Path(project): Path<String>) -> Response {
    let mut choice = TableView::of(&context, project);
    let (table, slip) = match choice.load(&context).await {
        Ok(table) if context.is_json => return json(&Json::from(&table)),
        Ok(table) => {
            choice.only = table.filter.iter().cloned().collect();
            (table, None)
        }
        // Show the form along with the error, so that the user can correct it.
        Err(slip) if slip.code() == Code::InvalidArgument && !context.is_json => {
            let plain = TableView {
                project: choice.project.clone(),
                run: choice.run.clone(),
                ..TableView::default()
            };
            match plain.load(&context).await {
                Ok(table) => (table, Some(slip)),
                Err(status) => return context.refuse(&status),
            }
        }
        Err(status) => return context.refuse(&status),
    };
    let body = html! {
        h1 { "Compatibility" @if let Some(run) = &choice.run { " in run " (run) } (parts::filter_name(table.filter.as_deref())) }
        @if table.axes.is_empty() && table.squares.is_empty() && table.nearest.is_empty() {
            (parts::empty(parts::NO_RESULT, &context.command("run")))
        } @else {
            (form(&context, &choice, &table))
            @if let Some(slip) = &slip { (parts::mistake(slip.message())) }
            @else { (content(&context, &choice, &table)) }
        }
    };
    let page = Page::new("Compatibility", body).within(&table.project, Tab::TABLE);
    if slip.is_some() { context.show_mistake(&page) } else { context.show(&page) }
}

fn form(context: &RequestContext, choice: &TableView, table: &Table) -> Markup {
    // Show a drop-down for each chosen axis, and an empty drop-down for adding another.
    let side = |label, name, chosen: &[String]| {
        html! {
            @for (at, axis) in chosen.iter().map(String::as_str).chain([""]).enumerate() {
                @let axes = table.axes.keys().map(String::as_str).chain([axis]).filter(|name| !name.is_empty()).unique();
                @let none = ("", if at == 0 { "automatic" } else { "–" });
                (select(if at == 0 { label } else { "and" }, name, axis, [none].into_iter().chain(axes.map(|name| (name, name)))))
            }
        }
    };
    let selector = choice.selector();
    let button = |axis: &str, value: &str| {
        // A static site has a page for each value, and none for their combinations.
        let others = if context.is_static { Selector::default() } else { selector.without(axis) };
        let own = Selector::exactly(axis, value);
        let is_on = selector.on(axis).to_string() == own.to_string();
        let only = vec![if is_on { others } else { others.and(&own) }.to_string()];
        let sides = if context.is_static {
            TableView { project: choice.project.clone(), ..TableView::default() }
        } else {
            choice.clone()
        };
        html! { a href=(TableView { only, ..sides }.link("/table")) aria-current=[is_on.then_some("true")] { (value) } }
    };
    html! {
        @if !context.is_static { form.controls {
            (side("Rows", "rows", &choice.rows))
            (side("Columns", "columns", &choice.columns))
            @if let Some(run) = &choice.run { input type="hidden" name="run" value=(run); }
            @else if let Some(current) = &table.git_ref {
                (select("Branch or tag", "ref", current, table.refs.iter().map(|name| (&name[..], ref_name(name)))))
            }
            (parts::filter(&choice.only.join(" and ")))
            button { "Show" }
        } }
        .filters {
            @for (axis, values) in table.axes.iter().filter(|axis| (2..=MOST_BUTTONS).contains(&axis.1.len())) {
                span role="group" aria-label=(axis) { small { (axis) } @for value in values { (button(axis, value)) } }
            }
        }
    }
}

fn content(context: &RequestContext, choice: &TableView, table: &Table) -> Markup {
    let legend = Legend::of(table, context.clock);
    let render = |place: [&[String]; 2], table_entry: Option<&TableEntry>| {
        let inside = (!context.is_static).then(|| choice.inside(table, place));
        let href = linked(table_entry).map(|entry| cell_path(entry.stamp.run, &entry.cell.id));
        let cells =
            table_entry.map_or(0, |table_entry| table_entry.tally.values().sum::<u32>()) as usize;
        html! {
            (legend.face(table_entry, href.or(inside.clone())))
            @if cells > 1 { a.inside href=[inside] { (count(cells, "cell")) } }
        }
    };
    let (whole, by_row): (Vec<_>, Vec<_>) =
        table.ranges.iter().partition(|range| range.when.is_empty());
    let answer = words::answer(table, context.clock);
    html! {
        @if let Some(answer) = &answer {
            p.lead { (sentence(&answer[0])) }
            @for line in answer[1..].iter().filter(|_| table.nearest.is_empty()) { p { (sentence(line)) } }
        }
        @else if let Some([statement, key]) = words::statement(table) { p.lead { (statement) } p.quiet { (sentence(key)) } }
        @else { ul.sentences { @for range in whole { li { (words::range(range)) } } } }
        @if table.rows.len() * table.columns.len() > MAX_TABLE_ENTRIES {
            p.alert { "This table is too large for a page. Choose fewer axes, narrow it down, or take it as CSV." }
        } @else if !table.squares.is_empty() {
            @let swapped = TableView { rows: table.column_axes.clone(), columns: table.row_axes.clone(), ..choice.clone() };
            @if !swapped.rows.is_empty() && !swapped.columns.is_empty() { p { a.swap href=(swapped.link("/table")) { "Swap rows and columns" } } }
            (grid(table, render))
            (legend)
            @if let Some(text) = exclusions(table.excluded) { p.quiet { (text) } }
        }
        @if !table.nearest.is_empty() {
            h2 { "The nearest that have been run" }
            (parts::listing("Nearest set-ups", &["Outcome", "Set-up", "Why", "From"], table.nearest.iter().map(|entry| html! {
                td { (chip(entry.outcome)) }
                td.wrap { a href=(cell_path(entry.stamp.run, &entry.cell.id)) { (parts::axes(&entry.cell)) } }
                td.wrap { (sentence(entry.reason.as_deref().unwrap_or_default())) }
                td { (parts::provenance(&entry.stamp, context.clock)) }
            })))
            p.quiet { "To test this set-up, add it to kernelyard.toml as an " code { "[[include]]" } "." }
        }
        @if answer.is_none() {
            @if !by_row.is_empty() {
                details { summary { "The versions that work, row by row" } ul.sentences { @for range in by_row { li { (words::range(range)) } } } }
            }
            details { summary { "Why entries did not pass" } ul.sentences { @for note in words::notes(table, context.clock) { li { (sentence(note)) } } } }
        }
        p.quiet.links {
            "This view as "
            @for (name, file) in [("Markdown", "/table.md"), ("CSV", "/table.csv"), ("HTML", "/table.html"), ("SVG", "/table.svg")] {
                a href=(choice.link(file)) { (name) } ", "
            }
            a href={ "/api/v1" (choice.link("/table")) } { "JSON" }
        }
        @if choice.run.is_none() { (badge(context, choice)) }
    }
}

/// Shows the badge of the view's branch and filter, with the Markdown that puts it into a README.
fn badge(context: &RequestContext, choice: &TableView) -> Markup {
    let view = TableView { rows: Vec::new(), columns: Vec::new(), ..choice.clone() };
    let (image, page) = (view.link("/badge.svg"), view.link("/table"));
    let root = context.site.root();
    let address = |path: &str| {
        let path = if context.is_static { format!("/{}", file_of(path)) } else { path.to_owned() };
        format!("{}{path}", root.unwrap_or("SITE"))
    };
    html! {
        h2 { "Badge" }
        p { img.badge src=(image) alt="The badge of this view"; }
        pre.command.markdown { "[![kernelyard](" (address(&image)) ")](" (address(&page)) ")" }
        @if root.is_none() { p.quiet { "Replace SITE with the address of this site." } }
    }
}

pub(super) async fn file(
    context: RequestContext,
    Path((project, name)): Path<(String, String)>,
) -> Response {
    const SVG: &str = "image/svg+xml";
    let choice = TableView::of(&context, project);
    // A static site has no pages at the server's paths, so its files link to none.
    let site = &if context.is_static { Site::default() } else { context.site.clone() };
    let made = async {
        Ok(match name.as_str() {
            "badge.svg" if choice.run.is_some() => {
                return Err(Status::invalid_argument(
                    "a badge shows a branch or a tag, not a run; remove `run` from the URL",
                ));
            }
            "badge.svg" => {
                let how = v1::GetOverviewRequest { tally_only: true, ..Default::default() };
                let overview = context.overview(&choice.project, how).await?;
                (SVG, table::badge(&overview, context.one("label")).into_bytes())
            }
            PublishedMap::FILE => {
                let request = v1::GetMapRequest {
                    project: choice.project.clone(),
                    git_ref: context.git_ref(),
                };
                let map = context.coordinator.reports().get_map(request).await?.into_inner().map;
                let map = map.ok_or_else(|| {
                    Status::not_found("this branch has no survey; `kernelyard survey` makes one")
                })?;
                ("application/json", map.into_bytes())
            }
            "table.svg" => (SVG, table::picture(&choice.load(&context).await?).into()),
            "table.md" => (
                "text/plain; charset=utf-8",
                table::markdown(&choice.load(&context).await?, site).into(),
            ),
            "table.csv" => ("text/csv; charset=utf-8", table::csv(&choice.load(&context).await?)),
            // Served as a download, because the file has inline styles, which the content security
            // policy forbids.
            "table.html" => (
                "application/octet-stream",
                table::page(&choice.load(&context).await?, site, Timestamp::now()).into(),
            ),
            _ => return Err(Status::not_found("a project has no such page")),
        })
    };
    match made.await {
        Ok((kind, bytes)) => {
            let text = printable(&String::from_utf8_lossy(&bytes)).into_owned();
            ([(header::CONTENT_TYPE, kind)], text).into_response()
        }
        Err(status) => context.refuse(&status),
    }
}
