//! Tests the output of `plan`, `run`, `show`, `runs`, `logs` and `table`. These tests need no
//! network.

use serde_json::json;

use crate::yard::{Process, Yard, assert_contains, list, scripted, text};

const FILE: &str = r#"
name = "demo"

[axes]
size = ["small", "large"]
mode = ["fast", "safe", "odd"]

[[exclude]]
when = { size = "large", mode = "odd" }
reason = "nobody uses it"

[discover]
command = ["echo", "configuring ${size}"]

[compile]
command = ["sh", "${source}/build.sh"]

[[bench]]
name = "sum"
when = { mode = "fast" }
command = ["echo", "throughput,1234.5678,MB/s"]
format = "csv"
"#;

const BUILD: &str = r#"
echo "compiling for $MATRIX_SIZE"
if [ "$MATRIX_SIZE $MATRIX_MODE" = "large safe" ]; then
    echo "$(dirname "$0")/sum.cu(7): error: too large to be safe" >&2
    echo "make: *** [all] Error 2"
    exit 2
fi
"#;

fn demo() -> Yard {
    let yard = Yard::offline(FILE);
    yard.write("project/build.sh", BUILD);
    yard
}

fn redact_times(text: &str) -> String {
    let times =
        regex::Regex::new(r"\d{4}-\d\d-\d\d \d\d:\d\d|\b\d+(\.\d)?s\b|just now|\d+ minutes? ago")
            .unwrap();
    times.replace_all(text, "[time]").into_owned()
}

#[test]
fn a_run_from_its_plan_to_its_logs() {
    let yard = demo();
    let mut transcript = String::new();
    let mut say = |arguments: &str, status| {
        let output = yard.run(arguments, status);
        transcript += &format!("$ kernelyard {arguments}\n{}{}\n", output.stderr, output.stdout);
        output.stdout
    };
    say("plan", 0);
    let report = say("run --slots 1 --where size=large --where mode=safe,odd", 1);
    // The commands that the report suggests must work when pasted unchanged.
    for command in report.split("kernelyard ").skip(1) {
        say(command.lines().next().unwrap().trim(), 0);
    }
    say("plan --cover 1", 0);
    say("plan --why size>2", 2);
    say("plan --cover 1 --why mode=odd,safe", 0);
    yard.run("run", 1);
    say("show latest", 0);
    say("runs", 0);
    say("table --rows mode --columns size", 0);
    say("table --rows size --columns os", 0);
    let folder = regex::Regex::new(r"/\S+/source").unwrap();
    insta::assert_snapshot!(folder.replace_all(&redact_times(&transcript), "[source]"));
}

#[test]
fn json_holds_what_programs_need() {
    let yard = demo();
    let plan = yard.run("plan --json", 0);
    assert_eq!(plan.cells()[0]["axes"], json!({ "size": "small", "mode": "fast" }));

    let run = yard.run("run --json", 1);
    assert_eq!(run.json(), yard.run("show 1 --json", 0).json());
    assert_eq!((&run.json()["id"], &run.json()["verdict"]), (&json!("1"), &json!("fail")));
    let cells = run.cells();
    assert_eq!(
        (&cells[0]["id"], &cells[0]["resolved"]["os"]),
        (&plan.cells()[0]["id"], &json!("host"))
    );
    let checks = list(&cells[0]["checks"]);
    assert_eq!(
        checks.iter().map(|check| text(&check["name"])).collect::<Vec<_>>(),
        ["discover", "compile", "bench"]
    );
    assert!(
        checks
            .iter()
            .all(|check| check["outcome"] == "passed" && check["seconds"].as_f64() > Some(0.0))
    );
    assert_eq!(checks[2]["measurements"][0]["value"], 1_234_567_800.0);
    let line = "sum.cu(7): error: too large to be safe";
    assert_eq!(
        cells[4]["diagnosis"],
        json!({
            "cause": "source-error", "rule": "compile-error", "summary": line, "evidence": [line],
            "errors": [line], "remedy": null, "cures": [],
        })
    );

    let table = yard.run("table --rows size --columns mode --where size=large --json", 0).cells();
    let squares = table
        .iter()
        .map(|square| ["row", "column", "outcome"].map(|key| text(&square[key])).join(" "));
    assert_eq!(
        squares.collect::<Vec<_>>(),
        ["large fast passed", "large safe failed", "large odd excluded"]
    );
}

#[test]
fn a_table_shows_the_newest_result_of_each_cell_and_what_was_never_tried() {
    let yard = demo();
    yard.run("run --where size=large --where mode=safe", 1);
    yard.run("run --where size=small --where mode=odd", 0);
    let outcomes = |scope| {
        let squares =
            yard.run(&format!("table --rows size --columns mode --json{scope}"), 0).cells();
        squares.iter().map(|square| text(&square["outcome"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(outcomes(""), ["passed", "untested", "untested", "failed"]);

    yard.write("project/build.sh", "");
    yard.run("run --where size=large --where mode=safe", 0);
    assert_eq!(outcomes(""), ["passed", "untested", "untested", "passed"]);
    assert_eq!(outcomes(" --run 1"), ["failed"]);
}

#[test]
fn an_allowed_failure_is_shown_and_does_not_fail_the_run() {
    let yard = demo();
    yard.write("project/kernelyard.toml", &format!("allow_failure = 'known to be unsafe'\n{FILE}"));
    let report = yard.run("run", 0).stdout;
    assert_contains(&report, "allowed: known to be unsafe");
    assert_contains(&report, "Pass: 4 passed, 1 failed");
}

#[test]
fn retry_does_one_cell_again_on_the_source_of_its_run() {
    let yard = demo();
    let first = yard.run("run --json", 1);
    yard.write("project/build.sh", "changed since");
    let again = yard.run(&format!("retry 1 {} --json", text(&first.cells()[4]["id"])), 1);
    assert_eq!(
        (&again.json()["id"], again.outcomes()),
        (&"2".into(), first.outcomes()[4..].into())
    );
    assert_eq!(yard.run("show 1 --json", 0).cells(), first.cells());
    assert_contains(&yard.run("retry 1 zz", 2).stderr, "run 1 has no cell starting with `zz`");
}

#[test]
fn shell_has_the_cells_variables_and_the_source_of_its_run() {
    let yard = demo();
    let cells = yard.run("run --json", 1).cells();
    yard.write("project/build.sh", "changed since");
    let shell = |cell: usize, rest: &str, status| {
        yard.run(&format!("shell latest {} {rest}", text(&cells[cell]["id"])), status)
    };
    assert_eq!(shell(0, "-- printenv MATRIX_MODE", 0).stdout, "fast\n");
    assert_eq!(shell(0, "-- grep -c safe ../source/build.sh", 0).stdout, "2\n");
    assert_contains(&shell(0, "--check bench -- false", 1).stderr, "throughput,1234.5678");
    assert_contains(&shell(4, "-- absent", 127).stderr, "too large to be safe");
    assert_eq!(shell(4, "--no-replay -- true", 0).stderr, "copying the source\n");
    assert_contains(&shell(1, "--check bench", 2).stderr, "bench is not among this cell's checks");
    assert_eq!(yard.list("home/work"), [""; 0]);
}

#[test]
fn init_writes_a_file_that_plans_and_never_replaces_one() {
    let yard = Yard::offline("# mine");
    assert_contains(&yard.run("init", 2).stderr, "top pyproject.toml or CMakeLists.txt");
    yard.add_cuda_project();
    assert_contains(&yard.run("init", 2).stderr, "kernelyard.toml exists already");
    assert_eq!(yard.read("project/kernelyard.toml"), "# mine");

    yard.write("project/blas/CMakeLists.txt", "target_link_libraries(kernel CUDA::cublas)");
    let text = yard.run("init first.toml", 0).stdout;
    assert_eq!(text, yard.read("project/first.toml"));
    assert_contains(&text, "components = [\"cublas\"]");
    assert_eq!(yard.run("plan first.toml --json", 0).cells().len(), 6);
}

#[test]
fn init_warns_of_a_submodule_that_is_empty() {
    let yard = Yard::offline("");
    yard.write("new/CMakeLists.txt", "project(new CXX)");
    yard.write(
        "new/.gitmodules",
        "[submodule \"a\"]\n\tpath = extern/a\n[submodule \"b\"]\n\tpath = b\n",
    );
    yard.write("new/b/file", "");
    std::fs::create_dir_all(yard.path("new/extern/a")).unwrap();
    let notes = yard.run("init ../new", 0).stderr;
    assert_contains(&notes, "the submodule extern/a is empty");
    assert_eq!(notes.matches("is empty").count(), 1);
}

#[test]
fn latest_in_a_projects_folder_is_that_projects_newest_run() {
    let yard = Yard::offline(&scripted("name = 'mine'", "echo my log; false"));
    yard.write("project/below/file", "");
    yard.write("other/kernelyard.toml", &scripted("", "true"));
    yard.write("new/kernelyard.toml", &scripted("", "true"));
    let cell = text(&yard.run("run --json", 1).cells()[0]["id"]).to_owned();
    let run_in = |folder: &str, arguments: &str, status| {
        let arguments = arguments.replace("CELL", &cell);
        Process::piped(yard.command(&arguments).current_dir(yard.path(folder))).finish(status)
    };
    for (arguments, status, expected) in [
        ("cancel latest", 0, "run 1 is finished"),
        ("show", 0, "my log"),
        ("logs latest CELL", 0, "my log"),
        ("shell latest CELL -- true", 0, "my log"),
        ("table", 0, "mine"),
        ("table --run latest", 0, "mine, run 1"),
        ("perf changes", 0, "of mine"),
        ("perf kernels", 0, "of run 1 "),
        ("perf accept latest", 2, "no finding at run 1;"),
        ("perf compare latest latest", 1, "my log"),
        ("run ..", 1, "my log"),
        ("retry latest CELL", 1, "my log"),
        ("blame latest", 0, "fails in every cell"),
    ] {
        yard.run("run ../other", 0);
        let output = run_in("project/below", arguments, status);
        assert_contains(&(output.stdout + &output.stderr), expected);
    }

    yard.run("run ../other", 0);
    assert_eq!(run_in("", "show --json", 0).json()["project"], "other");
    for arguments in ["show", "cancel latest", "table", "perf changes"] {
        assert_contains(&run_in("new", arguments, 2).stderr, "`new`");
    }
    yard.write("new/kernelyard.toml", "");
    assert_eq!(run_in("new", "show --json", 0).json()["project"], "other");
    yard.write("new/CMakeLists.txt", "project(new NONE)");
    assert_contains(&run_in("new", "show", 2).stderr, "there is no run yet of `new`");
    yard.write("new/kernelyard.toml", "name = ");
    assert_contains(&run_in("new", "cancel latest", 2).stderr, "cannot tell which project");
}
