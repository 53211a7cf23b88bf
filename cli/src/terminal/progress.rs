//! Shows a run's progress: lines that update in place on a terminal, and plain lines in a pipe.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use kernelyard_dashboards::size;
use kernelyard_model::{Activity, CellId, CellResult};
use kernelyard_reports::{Run, RunKind, time_left};

use super::{count, note, paint, plain, seconds};

const FRAME: Duration = Duration::from_millis(120);
const MOST_LINES: usize = 12;

fn bar(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a valid template").progress_chars("━╸ ")
}

/// Returns a spinner, which is shown on a terminal until it is dropped.
pub(crate) fn spinner(text: &'static str) -> ProgressBar {
    let spinner =
        ProgressBar::new_spinner().with_message(text).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(FRAME);
    spinner
}

/// Returns a spinner for toolchain installations, and the callback that updates it. In a pipe, each
/// new step is printed as a line.
pub(crate) fn of_installations() -> (ProgressBar, kernelyard_toolchains::Progress) {
    let (spinner, said) = (spinner(""), Mutex::new(HashSet::new()));
    let shown = spinner.clone();
    let show = move |Activity { text, done_bytes, total_bytes, .. }| {
        let text = plain(&text);
        if shown.is_hidden() && said.lock().is_ok_and(|mut said| said.insert(text.clone())) {
            note(&text);
        }
        shown.set_message(match total_bytes {
            0 => text,
            _ => format!("{text}: {} of {}", size(done_bytes), size(total_bytes)),
        });
    };
    (spinner, Arc::new(show))
}

#[derive(Default)]
pub(crate) struct Progress {
    /// Draws nothing unless stderr is a terminal.
    screen: MultiProgress,
    total: Option<ProgressBar>,
    lines: HashMap<CellId, ProgressBar>,
    ended: HashSet<CellId>,
    said: HashSet<String>,
    has_blocked: bool,
}

impl Progress {
    pub(crate) fn update(&mut self, run: &Run) {
        let summary = &run.summary;
        let about = match summary.question {
            RunKind::Plan => count(run.cells.len(), "cell"),
            question => question.to_string(),
        };
        self.say_once(format!("run {} of {}: {about}", summary.id, summary.project));
        let length = run.cells.len() + run.trials.len();
        let total = self.total.get_or_insert_with(|| {
            add(&self.screen, None)
                .with_style(bar("{bar:30.cyan} {pos}/{len} cells, {elapsed}{msg}"))
        });
        total.set_length(length as u64);

        let purpose = match summary.question {
            RunKind::Gate => ", on the base or repeated",
            RunKind::Survey => "",
            _ => ", with a cure",
        };
        let others = run.trials.iter().map(|trial| (trial, purpose));
        for (cell, purpose) in run.cells.iter().map(|cell| (cell, "")).chain(others) {
            match &cell.activity {
                Some(activity) if activity.stranded => {
                    self.lines.remove(&cell.cell.id);
                    self.say_once(activity.text.clone());
                }
                Some(activity) if !activity.waiting => self.show(cell, activity),
                _ => drop(self.lines.remove(&cell.cell.id)),
            }
            if let Some(outcome) = cell.outcome
                && self.ended.insert(cell.cell.id.clone())
            {
                let (place, of) = (self.ended.len(), length.to_string());
                let time = match cell.reused_from() {
                    Some(_) => "reused".to_owned(),
                    None => seconds(cell.seconds()),
                };
                // A survey runs a cell twice, and the first time only configures it.
                let last = cell
                    .checks
                    .last()
                    .filter(|_| summary.question == RunKind::Survey && cell.is_sound());
                let purpose =
                    last.map_or(purpose.to_owned(), |check| format!(", through {}", check.name));
                let outcome = outcome.to_string();
                let (outcome, width) = (paint(&outcome).for_stderr(), of.len());
                self.say(&format!(
                    "[{place:width$}/{of}] {outcome:9} {}  {}{purpose}  {time}",
                    cell.cell.id, cell.cell
                ));
            }
        }
        if let Some(total) = &self.total {
            total.set_position(self.ended.len() as u64);
            let left = time_left(run.cells.iter().chain(&run.trials));
            total.set_message(
                left.map(|left| format!(", about {} left", HumanDuration(left)))
                    .unwrap_or_default(),
            );
        }
        if let Some(block) =
            run.conclusions.gate.as_ref().and_then(kernelyard_dashboards::first_block)
            && !std::mem::replace(&mut self.has_blocked, true)
        {
            self.say(&format!("blocked already: {}", plain(&block)));
        }
    }

    pub(crate) fn say_once(&mut self, text: String) {
        if !self.said.contains(&text) {
            self.say(&plain(&text));
            self.said.insert(text);
        }
    }

    fn say(&self, line: &str) {
        self.screen.suspend(|| note(line));
    }

    fn show(&mut self, result: &CellResult, activity: &Activity) {
        let Activity { text, done_bytes, total_bytes, .. } = activity;
        if self.screen.is_hidden() {
            if *total_bytes > 0 {
                self.say_once(format!("{text} ({})", size(*total_bytes)));
            } else if text.starts_with("installing") {
                self.say_once(text.clone());
            }
            return;
        }
        if self.lines.len() < MOST_LINES {
            self.lines
                .entry(result.cell.id.clone())
                .or_insert_with(|| add(&self.screen, self.total.as_ref()));
        }
        let Some(line) = self.lines.get(&result.cell.id) else { return };
        if *total_bytes > 0 {
            line.set_style(bar(
                "{spinner:.cyan} {msg} {wide_bar:.cyan} {decimal_bytes}/{decimal_total_bytes}",
            ));
            line.set_length(*total_bytes);
            line.set_position(*done_bytes);
            line.set_message(plain(text));
        } else {
            line.set_style(bar("{spinner:.cyan} {elapsed:>3.dim} {wide_msg}"));
            line.set_message(format!("{}: {}", result.cell, plain(text)));
        }
    }
}

/// Adds a progress line, which disappears when it is dropped.
fn add(screen: &MultiProgress, above: Option<&ProgressBar>) -> ProgressBar {
    let line = ProgressBar::hidden().with_style(bar("")).with_finish(ProgressFinish::AndClear);
    let line = match above {
        Some(other) => screen.insert_before(other, line),
        None => screen.add(line),
    };
    line.enable_steady_tick(FRAME);
    line
}
