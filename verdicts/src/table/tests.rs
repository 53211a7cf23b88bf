use itertools::Itertools;
use kernelyard_model::{Cell, Check, RunId};
use kernelyard_reports::{Entry, Mark, Origin, Provenance, Table};
use proptest::{collection::btree_map, prelude::*, sample::select, test_runner::RngSeed};

use super::{Pivot, Reach};

/// Parses `RUN CMAKE TOOLKIT OUTCOME[:CHECK]`. A CMake of `latest:4.0` is the value `latest`,
/// resolved to 4.0.
fn entry(line: &str) -> Entry {
    let [run, cmake, toolkit, outcome] = line.split_whitespace().collect_array().unwrap();
    let (spelt, resolved) = cmake.split_once(':').unwrap_or((cmake, cmake));
    let axes = |cmake: &str| {
        [
            ("os".into(), "host".into()),
            ("cmake".into(), cmake.into()),
            ("toolkit".into(), toolkit.into()),
        ]
        .into()
    };
    let (cause, reason, remedy, allow_failure) = Default::default();
    let check = outcome.split_once(':').map(|(_, check)| check.parse().unwrap());
    let (outcome, provenance) =
        (outcome.split(':').next().unwrap(), provenance(run.parse().unwrap(), run));
    let (cell, outcome) = (Cell::new(axes(spelt), axes(resolved)), outcome.parse().unwrap());
    Entry {
        cell,
        outcome,
        check,
        cause,
        reason,
        remedy,
        allow_failure,
        inference: None,
        stamp: provenance,
    }
}

fn provenance(run: RunId, commit: &str) -> Provenance {
    let origin = Origin { commit: Some(commit.into()), ..Origin::default() };
    Provenance::new(run, &origin, Default::default())
}

fn table(rows: &str, only: &str, lines: &str) -> Table {
    let rows = rows.split_terminator(',').map(Into::into).collect();
    let pivot = Pivot { rows, columns: vec!["cmake".into()], only: only.parse().unwrap() };
    pivot.table(&lines.lines().map(entry).collect_vec()).unwrap()
}

fn marks(table: &Table) -> String {
    let describe = |entry: &kernelyard_reports::TableEntry| {
        format!("{} {}", table.columns[entry.column as usize][0], entry.outcome)
    };
    table.squares.iter().map(describe).join(", ")
}

const MATRIX: &str = "1 3.9 cuda-12.4 failed
    1 3.10 cuda-12.4 passed
    1 3.18 cuda-12.4 failed
    1 3.28 cuda-12.4 passed
    1 3.28 cuda-13.2 failed
    1 3.31 cuda-12.4 error
    1 latest:4.1 cuda-12.4 built
    1 system cuda-12.4 passed
    1 3.22 rocm-5.7 excluded
    1 3.28 rocm-5.7 passed";

#[test]
fn a_range_names_its_ends_and_every_hole() {
    let ranges = table("toolkit", "", MATRIX).ranges;
    let said = ranges.iter().map(|range| {
        let ends = range.oldest.iter().chain(&range.newest).join("..");
        format!(
            "{}{:?}: {ends} but {:?}",
            range.axis,
            range.when.values().collect_vec(),
            range.holes
        )
    });
    let expected = [
        r#"cmake[]: 3.10..4.1 but ["3.18", "3.22", "3.28", "3.31"]"#,
        r#"toolkit[]:  but []"#,
        r#"cmake["cuda-12.4"]: 3.10..4.1 but ["3.18", "3.31"]"#,
        r#"cmake["cuda-13.2"]:  but []"#,
        r#"cmake["rocm-5.7"]: 3.28..3.28 but []"#,
    ];
    assert_eq!(said.collect_vec(), expected);
}

#[test]
fn a_set_up_that_was_not_run_gets_its_neighbours() {
    let name =
        |entry: &Entry| format!("{} {}", entry.cell.axes["cmake"], entry.cell.axes["toolkit"]);
    let nearest = |only| table("", only, MATRIX).nearest.iter().map(name).join(", ");
    assert_eq!(nearest("cmake=3.22 and toolkit=cuda-12.4"), "3.18 cuda-12.4, 3.28 cuda-12.4");
    assert_eq!(nearest("cmake=3.28 and toolkit=cuda-13.0"), "3.28 cuda-12.4, 3.28 cuda-13.2");
    assert_eq!(nearest("cmake=3.22 and toolkit=rocm"), "3.28 rocm-5.7");
    assert_eq!(nearest("cmake=3.28"), "");
}

#[test]
fn an_entry_is_mixed_if_its_cells_differ_and_leads_to_the_worst() {
    let table = table("os", "cmake=3.28", MATRIX);
    assert_eq!(marks(&table), "3.28 mixed");
    assert_eq!(table.squares[0].example.cell.axes["toolkit"], "cuda-13.2");
    assert_eq!(table.squares[0].tally, [(Mark::Failed, 1), (Mark::Passed, 2)].into());
}

#[test]
fn the_newest_result_counts_and_an_old_latest_goes_by_its_number() {
    let runs = "4 latest:4.1 pocl untested\n3 latest:4.1 pocl cancelled\n2 latest:4.1 pocl failed\n1 latest:3.31 pocl passed";
    assert_eq!(marks(&table("", "", runs)), "latest failed");
    assert_eq!(table("", "", runs).squares[0].example.stamp.run, RunId(2));
    assert_eq!(marks(&table("", "cmake<4", runs)), "3.31 passed");
}

#[test]
fn a_failure_stands_until_its_check_has_passed() {
    use Check::{Compile, Discover, Test};
    use Reach::{Excluded, Fails, Nothing, Trouble, Works};
    for (newest_first, stands) in [
        (&[Works(Discover), Works(Compile), Fails(Test)][..], 2),
        (&[Works(Compile), Works(Test), Fails(Test)], 0),
        (&[Works(Compile), Fails(Discover), Fails(Test)], 2),
        (&[Fails(Discover), Fails(Test)], 0),
        (&[Nothing, Trouble, Fails(Compile)], 2),
        (&[Nothing, Trouble, Works(Test)], 2),
        (&[Nothing, Trouble, Excluded, Works(Test)], 1),
        (&[Excluded, Fails(Test)], 0),
    ] {
        let results = newest_first.iter().copied().zip(0..).collect_vec();
        let one_commit = provenance(RunId(1), "a");
        assert_eq!(Reach::standing(&results, |_| &one_commit), Some(stands), "{newest_first:?}");
    }
}

#[test]
fn a_pass_does_not_stand_for_a_later_commit_that_was_not_tested() {
    for outcome in ["not-run", "error", "built"] {
        for release in ["4.1", "4.2"] {
            let runs = format!("2 latest:{release} pocl {outcome}\n1 latest:4.1 pocl passed");
            assert_eq!(marks(&table("", "", &runs)), format!("latest {outcome}"));
        }
    }
}

#[test]
fn versions_are_compared_at_the_depth_that_all_working_cells_have_reached() {
    let cells =
        "1 3.10 pocl passed:discover\n1 3.12 pocl failed:compile\n1 3.14 pocl failed:discover
        1 3.16 pocl error:compile\n1 3.18 pocl passed:compile\n1 3.20 pocl failed:test";
    let range = table("", "", cells).ranges.remove(0);
    assert_eq!((range.through, range.newest.as_deref()), (Some(Check::Discover), Some("3.20")));
    assert_eq!(range.holes, ["3.14"]);
    assert_eq!(range.failing_later, ["3.12", "3.20"]);
}

#[test]
fn the_span_of_a_table_goes_by_the_order_of_its_entries() {
    let table = table("", "", "2 3.10 pocl failed\n3 3.12 pocl passed");
    assert_eq!(
        table.span.iter().map(|provenance| provenance.run).collect_vec(),
        [RunId(3), RunId(2)]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_version_is_claimed_that_has_failed_or_was_not_run(
        cells in btree_map((5..15_u32, 0..3_u32), select(&["passed", "built", "failed", "error", "excluded"][..]), 1..20),
    ) {
        let lines = cells.iter().map(|((minor, kit), outcome)| format!("1 3.{minor} cuda-12.{kit} {outcome}")).join("\n");
        let has = |version: &str, outcome| cells.iter().any(|((minor, _), actual)| format!("3.{minor}") == version && *actual == outcome);
        for range in table("toolkit", "", &lines).ranges.iter().filter(|range| range.axis == "cmake" && range.when.is_empty()) {
            let inside = range.versions.keys().skip_while(|version| Some(*version) != range.oldest.as_ref());
            for version in inside.take_while_inclusive(|version| Some(*version) != range.newest.as_ref()) {
                let works = (has(version, "passed") || has(version, "built")) && !has(version, "failed");
                prop_assert_eq!(works, !range.holes.contains(version));
            }
        }
    }
}
