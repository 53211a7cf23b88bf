//! The JSON Schema of `kernelyard.toml`, with which editors complete and check the file.
//!
//! The parser checks more than a schema can, such as whether a selector names a value of the file.

use kernelyard_model::{
    Audit, Better, BuildSystemKind, Cause, Check, ConsumerMode, Format, Require, Sanitizer,
    SourceKind, Vendor, axis, recipes::RECIPES,
};
use kernelyard_reports::Priority;
use serde_json::{Value, json};
use strum::VariantNames;

use super::MatrixFile;
use crate::Rank;

/// A key of a table, the schema of its value, and the description that an editor shows.
type Key = (&'static str, Value, &'static str);

impl MatrixFile {
    pub fn json_schema() -> Value {
        let own = [
            ("name", text(), "The project's name. The default is the name of the folder."),
            ("source", text(), "The folder to snapshot, relative to this file."),
            (
                "build_system",
                choice::<BuildSystemKind>(),
                "How the project is built. The default is \"cmake\".",
            ),
            ("axes", axes([]), "The values of each axis. A cell has one value of every axis."),
            (
                "define",
                map(map(definition())),
                "Adds a value to an axis, as in [define.toolkit.site].",
            ),
            ("sources", map(source()), "Adds a source of a tool, or changes a built-in one."),
            ("include", one_or_more(include()), "Cells to add, even if an `exclude` matches them."),
            ("exclude", one_or_more(exclude()), "Cells to leave out."),
            ("override", one_or_more(overriding()), "Settings for the cells that `when` selects."),
            (
                "prepare",
                one_or_more(listed_check([], &["command"])),
                "A command to run in the source before the build.",
            ),
            (
                "dependency",
                one_or_more(dependency()),
                "A CMake project to build and install first.",
            ),
            (
                "consumer",
                one_or_more(consumer()),
                "Builds a user of the project. With no keys, it links every installed target.",
            ),
            (
                "test",
                one_or_more(test()),
                "A test check. Without a `command`, it runs CTest or pytest.",
            ),
            ("bench", one_or_more(bench()), "A benchmark."),
            ("plans", map(plan()), "Named choices of cells. The first plan is the default."),
            ("rule", one_or_more(rule()), "A rule that diagnoses a failure of this project."),
            (
                "retired_tests",
                texts(),
                "Tests that a change may skip or remove. `*` matches any text.",
            ),
        ];
        let mut schema = table(own.into_iter().chain(settings()), &[]);
        schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
        schema["title"] = json!(Self::NAME);
        schema
    }
}

fn axes<const N: usize>(others: [Key; N]) -> Value {
    let built_in = [
        (axis::OS, "Operating systems, such as \"host\" or \"debian-12\"."),
        (axis::CMAKE, "CMake releases, such as \"3.28\", \"latest\" or \"system\"."),
        (axis::TOOLKIT, "GPU toolkits, such as \"cuda-12.9\" or \"rocm-5.7\"."),
        (axis::VENDOR, "Where tests run: \"nvidia\", \"amd\" or \"cpu\"."),
        (axis::COMPILER, "Host compilers, such as \"gcc-12\", \"clang-18\" or \"auto\"."),
        (axis::CUDA_COMPILER, "What compiles CUDA: \"nvcc\" or \"clang\"."),
        (
            axis::LAYOUT,
            "How the toolkit is installed: \"standard\", \"conda\", \"split\" or \"wheels\".",
        ),
        (
            axis::ARCH,
            "GPU architectures to build for, such as \"sm_75+sm_90\", \"gfx90a\" or \"auto\".",
        ),
        (axis::GPU, "The GPUs to test on, such as \"H100\"."),
        (axis::DRIVER, "The GPU drivers to test on, such as \"580\"."),
        (axis::PYTHON, "In a Python project: releases of Python, such as \"3.13\"."),
        (axis::TORCH, "In a Python project: releases of PyTorch, such as \"2.8\"."),
        (axis::PLATFORM, "CPU platforms, such as \"linux-64\" or \"linux-aarch64\"."),
    ];
    let built_in = built_in.map(|(name, description)| (name, one_or_more(scalar()), description));
    let mut schema = table(built_in.into_iter().chain(others), &[]);
    schema["additionalProperties"] = one_or_more(scalar());
    schema
}

/// Returns the keys that the top level of `kernelyard.toml` shares with `[[override]]`.
fn settings() -> [Key; 13] {
    let discover = [
        ("preset", text(), "A CMake configure preset."),
        (
            "audit",
            choice::<Audit>(),
            "Whether a build that uses another toolkit than the cell's fails.",
        ),
        (
            "waive",
            texts(),
            "Findings of the audit that are only warnings, such as \"missing:nvtx\".",
        ),
    ];
    let needs = [
        ("labels", texts(), "Labels that the node must have."),
        ("cpus", count(), "How many CPUs the node must have."),
        ("memory", text(), "How much memory the node must have, such as \"64GB\"."),
    ];
    let components = json!({ "enum": RECIPES.components.keys().collect::<Vec<_>>() });
    [
        ("components", one_or_more(components), "Optional parts of the toolkit to install."),
        packages(),
        ("generator", text(), "The CMake generator, such as \"Ninja\"."),
        env(),
        ("secrets", texts(), "Names of environment variables whose values the coordinator holds."),
        ("needs", table(needs, &[]), "What a node must have to build and test a cell."),
        ("same_node", flag(), "Runs tests and benchmarks on the node that built them."),
        through(),
        ("allow_failure", text(), "A reason why a failed cell does not fail the run."),
        ("discover", check(discover, &[]), "The check that configures the project."),
        ("compile", check([], &[]), "The check that builds the project."),
        ("install", check([], &[]), "The check that installs the project."),
        ("artifacts", texts(), "Patterns for the files to keep, from whichever check writes them."),
    ]
}

fn check(own: impl IntoIterator<Item = Key>, required: &[&str]) -> Value {
    let shared = [
        ("command", arguments(), "The program to run and its arguments. No shell is involved."),
        ("options", arguments(), "Arguments to add to the command."),
        ("artifacts", texts(), "Patterns for the files to keep after this check."),
        env(),
        (
            "timeout",
            text(),
            "How long the check may take, such as \"10m\". The default is an hour.",
        ),
    ];
    table(shared.into_iter().chain(own), required)
}

fn listed_check(own: impl IntoIterator<Item = Key>, required: &[&str]) -> Value {
    let shared =
        [("name", text(), "A label that tells this check from others of its kind."), when()];
    check(shared.into_iter().chain(own), required)
}

fn dependency() -> Value {
    let own = [
        ("git", text(), "The URL of its repository."),
        ("commit", text(), "The id of the commit to build."),
        ("path", text(), "Its folder in the source, instead of `git`."),
    ];
    listed_check(own, &["name"])
}

fn consumer() -> Value {
    let own = [
        ("source", text(), "The folder of a consumer of the project's own."),
        ("mode", choice::<ConsumerMode>(), "Whether it uses find_package or add_subdirectory."),
        ("gpus", count(), "How many GPUs the consumer's tests need."),
        with(),
    ];
    listed_check(own, &[])
}

fn test() -> Value {
    let own = [
        (
            "format",
            json!({ "enum": [Format::Junit] }),
            "The format of the report that the `command` writes.",
        ),
        ("shards", count(), "How many jobs to split the tests over."),
        (
            "sanitizer",
            choice::<Sanitizer>(),
            "The tool of compute-sanitizer to run each test under.",
        ),
        gpus(),
        with(),
    ];
    listed_check(own, &[])
}

fn gpus() -> Key {
    ("gpus", count(), "How many GPUs the check needs. The default is 1.")
}

fn with() -> Key {
    ("with", axes([]), "Runs the check in set-ups with these values, instead of in the build's.")
}

fn paths() -> Key {
    ("paths", texts(), "A gate runs these cells only if the change touches a file that matches.")
}

fn bench() -> Value {
    let formats = Format::VARIANTS.iter().filter(|name| Format::of_metrics(name).is_ok());
    let own = [
        (
            "format",
            json!({ "enum": formats.collect::<Vec<_>>() }),
            "The format of the benchmark's report.",
        ),
        (
            "pattern",
            text(),
            "For the format \"regex\": a regular expression with the group `value`.",
        ),
        gpus(),
        ("unit", text(), "The unit of values that the report gives without one."),
        ("better", choice::<Better>(), "Which direction is better, where the unit does not tell."),
        ("threshold", text(), "The smallest change that matters. The default is \"2%\"."),
        ("repeat", count(), "How many times a run launches the command."),
        ("processes", count(), "How many times a comparison may launch the command on each side."),
        ("budget", text(), "How long a comparison may take. The default is \"30m\"."),
    ];
    listed_check(own, &["command"])
}

fn definition() -> Value {
    let keys = [
        ("base", scalar(), "The built-in value that this value counts as."),
        ("image", text(), "The container image that the cell runs in."),
        ("vendor", choice::<Vendor>(), "The vendor whose GPUs this toolkit runs on."),
        ("path", text(), "An installation prefix or, for an `os`, a root folder."),
        ("modules", texts(), "Environment modules to load."),
        packages(),
        env(),
        ("options", arguments(), "Arguments to add to the `discover` command."),
    ];
    table(keys, &[])
}

fn source() -> Value {
    let keys = [
        ("base", text(), "A source whose keys this one starts from."),
        (
            "tool",
            json!({ "enum": RECIPES.tools.keys().collect::<Vec<_>>() }),
            "The tool that it supplies.",
        ),
        ("kind", choice::<SourceKind>(), "The kind of source."),
        ("url", text(), "The channel, index, repository or image."),
        ("releases", one_or_more(scalar()), "The releases that it has."),
        ("from", scalar(), "The oldest release to take from it."),
        ("before", scalar(), "The first release not to take from it."),
        ("platforms", texts(), "The platforms that it is for. The default is all platforms."),
        ("os", texts(), "The values of the `os` axis that it is for."),
        ("beside", text(), "A toolkit's source, whose cells take their compiler only from here."),
        ("default", flag(), "Whether a toolkit that is named without a version comes from here."),
        ("packages", texts(), "The packages of the tool."),
        ("components", map(texts()), "The packages of each component."),
        ("key", text(), "The https URL or the armoured text of the key that signs the repository."),
        ("suite", text(), "The apt suite. A flat repository has none."),
        ("sections", texts(), "The sections of the apt suite. The default is \"main\"."),
        ("priority", count(), "The repository's priority in apt or dnf."),
        ("prerequisites", texts(), "Packages to install before the repository is added."),
        ("prefix", text(), "The tool's folder inside its wheels."),
        ("archive", text(), "A tar archive inside the wheels to unpack."),
        ("python", text(), "The Python version that the wheels were made for."),
        ("without_dependencies", flag(), "Installs only the wheels that are named."),
    ];
    table(keys, &[])
}

fn include() -> Value {
    axes([
        ("plans", texts(), "The plans that have these cells. The default is all plans."),
        paths(),
        through(),
    ])
}

fn exclude() -> Value {
    table([when(), ("reason", text(), "Why these cells are left out.")], &["when"])
}

fn overriding() -> Value {
    table([when()].into_iter().chain(settings()), &["when"])
}

fn plan() -> Value {
    let keys = [
        ("include", one_or_more(axes([paths(), through()])), "Cells to add to this plan."),
        paths(),
        ("lock", flag(), "Whether the plan follows kernelyard.lock. The default is true."),
        ("only", axes([]), "Keeps only the cells that match these patterns."),
        (
            "cover",
            json!({ "type": ["string", "integer"] }),
            "\"all\" runs every cell. 2 runs enough cells to cover every pair of values.",
        ),
        through(),
        (
            "require",
            choice::<Require>(),
            "How far every cell must get for the run to have a verdict.",
        ),
        ("priority", choice::<Priority>(), "The plan's place in a fleet's queue."),
        ("on", texts(), "Events that start the plan, such as \"pull-request\" or \"push:main\"."),
        ("schedule", text(), "A cron pattern, such as \"0 2 * * *\"."),
        (
            "timezone",
            text(),
            "The schedule's time zone, such as \"Europe/Berlin\". The default is UTC.",
        ),
        (
            "skip_unchanged",
            flag(),
            "Skips a scheduled run if nothing has changed since the last one.",
        ),
        (
            "survey",
            json!({ "type": ["boolean", "string", "array"] }),
            "Makes the schedule survey the new releases. A list names the axes to widen.",
        ),
        (
            "budget",
            json!({ "type": ["integer", "string", "array"] }),
            "Limits a survey to a number of builds, a time or a download size.",
        ),
    ];
    table(keys, &[])
}

fn rule() -> Value {
    let cure = [
        ("options", arguments(), "Arguments to add to the `discover` command."),
        env(),
        ("components", one_or_more(scalar()), "Parts of the toolkit to add."),
        ("axes", map(scalar()), "Other values or ranges to try, by axis."),
    ];
    let keys = [
        ("name", text(), "The rule's name, which reports show."),
        ("cause", choice::<Cause>(), "The cause that the rule diagnoses."),
        ("patterns", texts(), "Regular expressions, one of which the log must match."),
        ("also", texts(), "Regular expressions that the log must match too."),
        ("unless", texts(), "Regular expressions that the log must not match."),
        ("until", text(), "For the cause \"none\": the pattern at which the harmless output ends."),
        ("rank", choice::<Rank>(), "How the rule ranks against other rules that match."),
        when(),
        ("on_disk", texts(), "Files that the cell's disk must have, such as \"nccl.include\"."),
        ("not_on_disk", texts(), "Files that the cell's disk must lack."),
        ("summary", texts(), "What went wrong. The default is the log's own words."),
        ("remedy", texts(), "Sentences that say what to do."),
        ("examples", texts(), "Logs that one of the `patterns` must match."),
        ("cure", one_or_more(table(cure, &[])), "A change for `kernelyard run --cure` to try."),
    ];
    table(keys, &["name", "cause", "patterns"])
}

fn packages() -> Key {
    let sources = [
        ("conda", texts(), "Packages from conda-forge."),
        ("pip", texts(), "Python packages."),
        ("apt", texts(), "Packages of the cell's operating system."),
    ];
    ("packages", table(sources, &[]), "Packages to install.")
}

fn env() -> Key {
    ("env", map(scalar()), "Environment variables, set in the order written.")
}

fn when() -> Key {
    (
        "when",
        axes([]),
        "Selects the cells that match these patterns, such as { cmake = \">=3.20\" }.",
    )
}

fn through() -> Key {
    ("through", choice::<Check>(), "The last check to run.")
}

fn table(keys: impl IntoIterator<Item = Key>, required: &[&str]) -> Value {
    let describe = |(name, mut schema, description): Key| {
        schema["description"] = json!(description);
        (name, schema)
    };
    let properties: Value = keys.into_iter().map(describe).collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// Returns the schema of a table whose keys the user chooses.
fn map(values: Value) -> Value {
    Value::from_iter([("type", json!("object")), ("additionalProperties", values)])
}

/// Allows an item or a list of items, because the parser takes a single value as a list of one.
fn one_or_more(item: Value) -> Value {
    let list = json!({ "type": "array", "items": item });
    Value::from_iter([("anyOf", vec![list, item])])
}

fn choice<T: VariantNames>() -> Value {
    json!({ "enum": T::VARIANTS })
}

fn text() -> Value {
    json!({ "type": "string" })
}

fn texts() -> Value {
    one_or_more(text())
}

/// A decimal number is not allowed, since `3.20` would read as `3.2`.
fn scalar() -> Value {
    json!({ "type": ["string", "integer", "boolean"] })
}

fn arguments() -> Value {
    json!({ "type": "array", "items": scalar() })
}

fn count() -> Value {
    json!({ "type": "integer", "minimum": 0 })
}

fn flag() -> Value {
    json!({ "type": "boolean" })
}
