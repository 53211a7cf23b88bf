//! `table`.

use kernelyard_matrix::Check;
use kernelyard_proto::v1::{self, get_table_request::Scope};
use serde::Serialize;

use super::Ending;
use crate::{
    arguments::{self, TableFormat},
    failure::Exit,
    session::Session,
    terminal::{self, table::Grid},
};

#[derive(Serialize)]
struct Table<'a> {
    project: &'a str,
    rows: &'a [String],
    columns: &'a [String],
    cells: Vec<Square<'a>>,
}

#[derive(Serialize)]
struct Square<'a> {
    row: String,
    column: String,
    outcome: &'a str,
    check: Option<Check>,
    reason: Option<&'a str>,
    count: u32,
}

pub(super) async fn table(session: &Session, arguments: arguments::Table) -> Ending {
    let arguments::Table { rows, columns, filter, project, run, format, json } = arguments;
    let scope = run.map(Scope::Run).or(project.map(Scope::Project));
    let request = v1::GetTableRequest { scope, rows, columns, r#where: filter.conditions };
    let table = session.connection.reports().get_table(request).await?.into_inner();
    let grid = Grid::new(&table);
    if !json && format == TableFormat::Terminal {
        terminal::print(format!(
            "{}\n\n{grid}",
            console::style(terminal::plain(&table.project)).bold()
        ))?;
        return Ok(Exit::Fine);
    }
    let squares = grid.rows().flat_map(|(row, squares)| {
        squares.map(|(column, square)| Square {
            row: row.values.join(", "),
            column: column.values.join(", "),
            outcome: square.outcome,
            check: square.check,
            reason: square.reason,
            count: square.cells,
        })
    });
    let (project, rows, columns) = (&table.project, &table.row_axes, &table.column_axes);
    terminal::print_json(&Table { project, rows, columns, cells: squares.collect() })?;
    Ok(Exit::Fine)
}
