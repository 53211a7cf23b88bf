//! Tests how cells share a node's CPUs and memory, and the order in which they start.

use crate::yard::{Yard, assert_contains, has_program, scripted, skip};

/// A compiler that records when each compilation of the project's files begins and ends.
const COMPILER: &str = r#"#!/bin/sh
case "$*" in
  *-c*/part*) echo + >> EVENTS; sleep 0.5; cc "$@"; echo - >> EVENTS ;;
  *) exec cc "$@" ;;
esac
"#;

fn cpus() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

/// Builds `parts` files in each cell. Returns how many were compiled, and the most at one time.
fn compilations(axes: &str, parts: usize) -> (usize, usize) {
    let options = "discover.options = ['-DCMAKE_C_COMPILER=$YARD/compiler']";
    let yard = Yard::online(&format!("axes = {axes}\n{options}"));
    yard.write("compiler", &COMPILER.replace("EVENTS", yard.path("events").to_str().unwrap()));
    yard.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(parts C)\nfile(GLOB parts *.c)\n\
         add_library(parts ${parts})\ntarget_compile_definitions(parts PRIVATE N=$ENV{MATRIX_N})",
    );
    (0..parts).for_each(|part| yard.write(&format!("project/part{part}.c"), "static int part;"));
    yard.run("run --fresh --slots 3", 0);
    let events = yard.read("events");
    (events.matches('+').count(), most_at_once(&events))
}

/// Returns the most commands that ran at one time, if each printed `+` as it began and `-` as it ended.
fn most_at_once(events: &str) -> usize {
    let running = events.lines().scan(0, |running, event| {
        *running = *running + usize::from(event == "+") - usize::from(event == "-");
        Some(*running)
    });
    running.max().unwrap()
}

#[test]
fn one_cell_uses_every_cpu_and_several_cells_use_no_more() {
    let parts = 2 * cpus();
    assert_eq!(compilations("{ cmake = '3.28' }", parts), (parts, cpus()));
    assert_eq!(compilations("{ cmake = '3.28', n = [1, 2, 3] }", parts), (3 * parts, cpus()));
}

#[test]
fn cells_that_differ_only_in_their_cmake_compile_each_file_once() {
    assert_eq!(compilations("{ cmake = ['3.18', '3.28', 'latest'] }", 4).0, 4);
}

#[test]
fn the_kernel_kills_a_job_before_the_agent() {
    let yard = Yard::offline(&scripted("", "sleep 3; echo score $(cat /proc/self/oom_score_adj)"));
    yard.run("run", 0);
    assert_contains(&yard.latest_log(), "score 1000");
}

#[test]
fn cells_that_failed_last_time_start_first_and_then_new_and_long_ones() {
    let script = "echo $MATRIX_N >> $YARD/order; [ $MATRIX_N != long ] || sleep 2; \
        [ $MATRIX_N != failing ] || [ -e $YARD/fixed ]";
    let yard = Yard::offline(&scripted("axes.n = ['short', 'long', 'new', 'failing']", script));
    yard.run("run --where n=short,long,failing", 1);
    yard.write("fixed", "");
    yard.write("order", "");
    let outcomes = yard.run("run --slots 1 --json", 0).outcomes();
    assert_eq!(yard.read("order"), "failing\nnew\nlong\nshort\n");
    assert_eq!(outcomes, ["short passed", "long passed", "new passed", "failing passed"]);
}

/// Returns a matrix of twelve cells, which is more than the slots of any node. Its checks record
/// their order, and the last cell fails in `discover`.
fn twelve_cells(compile: &str, rest: &str) -> Yard {
    Yard::offline(&format!(
        "axes.n = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
         discover.command = ['sh', '-c', 'echo discover >> $YARD/events; [ $MATRIX_N != 12 ]']
         compile.command = ['sh', '-c', 'echo + >> $YARD/events; {compile}; echo - >> $YARD/events']
         compile.timeout = '1m'
         {rest}"
    ))
}

#[test]
fn waiting_cells_are_configured_while_the_first_ones_compile() {
    if !has_program("bwrap") {
        return skip("bubblewrap is not installed");
    }
    let yard =
        twelve_cells("until [ $(grep -c discover $YARD/events) = 12 ]; do sleep 0.1; done", "");
    let outcomes = yard.run("run --json", 1).outcomes();
    assert_eq!(outcomes.iter().filter(|outcome| outcome.ends_with("passed")).count(), 11);
    assert_contains(&outcomes[11], "12 failed");
    assert!(most_at_once(&yard.read("events")) <= (cpus() / 4).clamp(2, 8));
}

#[test]
fn no_cell_is_configured_in_advance_if_the_slots_are_given() {
    let yard = twelve_cells("true", "");
    yard.run("run --slots 1", 1);
    assert_eq!(yard.read("events"), "discover\n+\n-\n".repeat(11) + "discover\n");
}

#[test]
fn a_bench_does_not_wait_for_the_builds_of_all_later_cells() {
    let bench = "[[bench]]\ncommand = ['sh', '-c', 'echo bench >> $YARD/events']";
    let yard = twelve_cells("true", bench);
    yard.run("run", 1);
    let events = yard.read("events");
    assert!(events.split_once("bench").unwrap().1.contains('+'), "{events}");
}
