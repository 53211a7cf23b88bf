//! Tests that `kernelyard schema` agrees with the parser of `kernelyard.toml`.

use std::collections::BTreeSet;

use kernelyard_matrix::MatrixFile;
use serde_json::{Value, json};

use crate::{
    manual::blocks,
    yard::{Yard, example, list, text},
};

/// A valid `kernelyard.toml` with every kind of table.
const FILE: &str = r#"
    axes = { toolkit = "site" }
    define.toolkit.site = { base = "cuda-12.9" }
    include = { toolkit = "site" }
    exclude = { when = {} }
    override = { when = {} }
    prepare = { command = ["true"] }
    dependency = { name = "own", git = "https://site.test/own", commit = "0c9fce2" }
    test = { command = ["true"] }
    bench = { command = ["true"] }
    plans.site = { schedule = "0 2 * * *" }
    rule = { name = "a", cause = "timeout", patterns = "late" }

    [sources.site]
    tool = "gcc"
    kind = "conda"
    url = "https://site.test"
    key = "https://site.test/key"
    os = "debian-12"
    releases = "7"
    packages = "gcc"
    prefix = "gcc"
"#;

fn printed_schema() -> Value {
    Yard::offline("").run("schema", 0).json()
}

/// Validates `value`, supporting only the keywords that the schema uses. A validator crate would
/// enable a feature of `idna` in tests only, so much of the workspace would be built twice.
fn accepts(schema: &Value, value: &Value) -> bool {
    let has_type = |name: &Value| match text(name) {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "integer" => value.is_i64(),
        "boolean" => value.is_boolean(),
        other => panic!("unknown type {other}"),
    };
    let entries = || value.as_object().into_iter().flatten();
    let Some(keywords) = schema.as_object() else { return *schema == true };
    keywords.iter().all(|(keyword, rule)| match keyword.as_str() {
        "type" => {
            rule.as_array().map_or_else(|| has_type(rule), |names| names.iter().any(has_type))
        }
        "enum" => list(rule).contains(value),
        "anyOf" => list(rule).iter().any(|choice| accepts(choice, value)),
        "minimum" => value.as_i64() >= rule.as_i64(),
        "items" => value.as_array().into_iter().flatten().all(|item| accepts(rule, item)),
        "required" => list(rule).iter().all(|key| value.get(text(key)).is_some()),
        "properties" => {
            entries().all(|(key, item)| rule.get(key).is_none_or(|own| accepts(own, item)))
        }
        "additionalProperties" => entries()
            .all(|(key, item)| schema["properties"].get(key).is_some() || accepts(rule, item)),
        "$schema" | "title" | "description" => true,
        other => panic!("unknown keyword {other}"),
    })
}

/// Collects each table that has named keys, with the path to it.
fn tables<'a>(schema: &'a Value, path: &[&'a str], found: &mut Vec<(Vec<&'a str>, &'a Value)>) {
    let schema = schema["anyOf"].get(1).unwrap_or(schema);
    if let Some(keys) = schema["properties"].as_object() {
        found.push((path.to_vec(), schema));
        for (key, value) in keys {
            tables(value, &[path, &[key]].concat(), found);
        }
    } else if schema["additionalProperties"].is_object() {
        let name = if path == ["define"] { "toolkit" } else { "site" };
        tables(&schema["additionalProperties"], &[path, &[name]].concat(), found);
    }
}

/// Returns [`FILE`] with one key set.
fn file_with(path: &[&str], key: &str, value: &Value) -> Value {
    let mut file: Value = toml::from_str(FILE).unwrap();
    path.iter().fold(&mut file, |table, key| &mut table[key])[key] = value.clone();
    file
}

fn complaint(file: &Value) -> Option<String> {
    let problems = MatrixFile::parse(&toml::to_string(file).unwrap()).err()?;
    Some(problems[0].in_one_line())
}

#[test]
fn every_table_has_the_keys_and_types_that_the_parser_takes() {
    let (schema, mut found) = (printed_schema(), Vec::new());
    tables(&schema, &[], &mut found);
    assert!(found.len() > 20);
    let samples =
        json!([true, 1, -1, 1.5, "x", "5%", "1h", [], ["x"], [1], [1.5], {}, { "A": 1 }, [{}]]);
    for (path, table) in found {
        let keys = table["properties"].as_object().unwrap();
        if table["additionalProperties"] == false {
            let file = file_with(&path, "zzzzzzzzzzzzzz", &json!(1));
            let complaint = complaint(&file).unwrap();
            let offered =
                complaint.split_once("choose from").unwrap().1.split('`').skip(1).step_by(2);
            assert_eq!(
                offered.collect::<BTreeSet<_>>(),
                keys.keys().map(String::as_str).collect(),
                "{path:?}"
            );
            assert!(!accepts(&schema, &file));
        }
        for (key, described) in keys {
            let files = list(&samples).iter().map(|sample| file_with(&path, key, sample));
            let refused: Vec<_> = files.filter(|file| !accepts(&schema, file)).collect();
            assert!(!refused.is_empty(), "the schema takes anything for {path:?} {key}");
            for file in refused {
                assert!(
                    complaint(&file).is_some(),
                    "only the schema refuses {path:?} {key} in {file}"
                );
            }
            let choices = described["anyOf"].get(1).unwrap_or(described)["enum"].as_array();
            let needs_another_key = |choice| ["regex", "dnf", "nvhpc"].contains(&text(choice));
            for choice in choices.into_iter().flatten().filter(|choice| !needs_another_key(choice))
            {
                assert_eq!(complaint(&file_with(&path, key, choice)), None);
            }
        }
    }
}

#[test]
fn the_manuals_files_and_the_examples_fit_the_schema() {
    let schema = printed_schema();
    let read = |name| std::fs::read_to_string(example(name).join(MatrixFile::NAME)).unwrap();
    let shown = blocks("toml").into_iter().filter(|block| !block.starts_with("# serve.toml"));
    for file in shown.chain(["saxpy", "discovery", "wheel"].map(read)) {
        assert!(accepts(&schema, &toml::from_str(&file).unwrap()), "{file}");
    }
}
