//! Each file in `logs/` is what real tools printed for one failed check.

use std::{fs, path::Path};

use kernelyard_matrix::{Cause, Check, CheckResult, Facts, Outcome};

use crate::diagnose;

fn failed(check: Check) -> CheckResult {
    CheckResult::pending(check, None).ended(Outcome::Failed, "it exited with status 1")
}

#[test]
fn picks_the_first_error_out_of_real_logs() {
    let facts = Facts { source_folder: Some("/job/source".into()), ..Facts::default() };
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("logs");
    let mut logs: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    logs.sort();
    let excerpts = logs.iter().map(|path| {
        let diagnosis =
            diagnose(&failed(Check::Compile), &facts, &fs::read_to_string(path).unwrap());
        let name = path.file_stem().unwrap().display();
        format!("# {name}: {}\n{}\n", diagnosis.summary, diagnosis.evidence.join("\n"))
    });
    insta::assert_snapshot!(excerpts.collect::<Vec<_>>().join("\n"));
}

#[test]
fn falls_back_on_the_end_of_the_log_without_its_colours() {
    let log: String =
        (1..=100).map(|line| format!("\x1b[1;31mline {line}\x1b[0m\r\n\r\n")).collect();
    let diagnosis = diagnose(&failed(Check::Compile), &Facts::default(), &log);
    assert_eq!(
        (diagnosis.cause, diagnosis.summary.as_str()),
        (Cause::Unknown, "it exited with status 1")
    );
    assert_eq!(
        diagnosis.evidence,
        (89..=100).map(|line| format!("line {line}")).collect::<Vec<_>>()
    );
}
