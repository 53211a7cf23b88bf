//! Scores the diagnosis on labelled reports. Run it as `score FILE...`, where each file has the
//! format of those in `reports/`. It lists the reports that it gets wrong.

#[path = "../src/tests/report.rs"]
mod report;

use std::{error::Error, fs, io::Write};

use kernelyard_diagnosis::{Log, RuleSet};
use kernelyard_model::Cause;
use report::Report;

fn main() -> Result<(), Box<dyn Error>> {
    let rule_set = RuleSet::new([]);
    for path in std::env::args().skip(1) {
        let reports = Report::all_in(&fs::read_to_string(&path)?)?;
        let (mut right, mut wrong, mut quoted, mut misled) = (0, 0, 0, 0);
        for report in &reports {
            let mut log = Log::new(&rule_set);
            log.write_all(report.log.as_bytes())?;
            let diagnosis = log.explain().ok_or(format!("the log of {} is empty", report.id))?;
            let is_right = report.accepts(diagnosis.cause);
            let (is_quoted, is_misled) =
                (report.is_quoted_by(&diagnosis), report.is_misled_by(&diagnosis));
            right += usize::from(is_right);
            wrong += usize::from(!is_right && diagnosis.cause != Cause::Unknown);
            quoted += usize::from(is_quoted);
            misled += usize::from(is_misled);
            if !is_right || !is_quoted || is_misled {
                println!(
                    "{}: {}, given {} by {}",
                    report.id, report.cause, diagnosis.cause, diagnosis.rule
                );
            }
        }
        println!(
            "{path}: of {}, {right} right, {wrong} wrong, {quoted} with the first error quoted, \
             {misled} told to install what is there",
            reports.len()
        );
    }
    Ok(())
}
