//! Tests that the manual is accurate: its TOML and its commands are accepted, and its links
//! resolve.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use clap::Parser;
use itertools::Itertools;
use regex::Regex;

use crate::yard::{Yard, assert_contains, example};

#[allow(dead_code, unused_imports)]
#[path = "../../src/arguments/mod.rs"]
mod arguments;

/// Returns the path and the text of each page of the manual.
fn pages() -> Vec<(PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = glob::glob(top.join("docs/**/*.md").to_str().unwrap()).unwrap().map(Result::unwrap);
    let pages =
        docs.chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| top.join(name)));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks_in(page: &str, language: &str) -> Vec<String> {
    let fenced = page.split("```").skip(1).step_by(2);
    let own = fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    own.map(str::to_owned).collect()
}

pub(crate) fn blocks(language: &str) -> Vec<String> {
    let blocks = pages().iter().flat_map(|(_, page)| blocks_in(page, language)).collect_vec();
    assert!(blocks.len() > 10);
    blocks
}

/// Returns the first `kernelyard.toml` in a guide that contains `part`.
#[track_caller]
pub(crate) fn guide(name: &str, part: &str) -> String {
    let path = example(&format!("../docs/guides/{name}.md"));
    let blocks = blocks_in(&fs::read_to_string(path).unwrap(), "toml");
    blocks.into_iter().find(|block| block.contains(part)).expect(part)
}

#[test]
fn the_manuals_toml_is_valid() {
    for block in blocks("toml") {
        let yard = Yard::offline(&block);
        match block.starts_with("# serve.toml") {
            // Use `token`, which reads the coordinator's configuration but, unlike `serve`,
            // contacts nothing.
            true => drop(yard.run("token list --config kernelyard.toml", 0)),
            false => assert!(!yard.run("plan --json", 0).cells().is_empty(), "{block}"),
        }
    }
}

#[test]
fn the_manuals_commands_parse() {
    let command =
        Regex::new(r#"(?m)(?:^ *|\| |\$\()(kernelyard (?:'[^']*'|"[^"]*"|[^|&>#)\n])*)"#).unwrap();
    let text = blocks("sh").join("\n").replace("\\\n", " ");
    let lines = command.captures_iter(&text).map(|found| found[1].to_owned()).collect_vec();
    assert!(lines.len() > 30);
    for line in lines {
        if let Err(error) = arguments::Arguments::try_parse_from(shlex::split(&line).expect(&line))
        {
            panic!("{line}\n{error}");
        }
    }
}

#[test]
fn the_manuals_links_resolve() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target =
                if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let leads = found.get(2).map_or(target.exists(), |wanted| {
                let text = fs::read_to_string(&target).unwrap_or_default();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            });
            assert!(leads, "{} in {}", &found[0], path.display());
        }
    }
}

#[test]
fn init_writes_a_whole_example_and_overwrites_nothing() {
    let yard = Yard::offline("mine");
    for (arguments, name, folder) in [
        ("../a --example", "saxpy", "a"),
        ("--example ../b", "saxpy", "b"),
        ("--example discovery ../c", "discovery", "c"),
        ("--example wheel ../d", "wheel", "d"),
    ] {
        yard.run(&format!("init {arguments}"), 0);
        let diff = Command::new("diff").arg("-r").args([example(name), yard.path(folder)]).status();
        assert!(diff.unwrap().success());
    }
    assert_contains(&yard.run("init --example", 2).stderr, "kernelyard.toml exists already");
    assert_eq!(yard.list("project"), ["kernelyard.toml"]);
    assert_contains(&yard.run("init --example saxpi", 2).stderr, "`saxpy`");
}

#[test]
fn a_shell_completes_commands_and_each_has_a_man_page() {
    let yard = Yard::offline("");
    let script = yard.run("completions bash", 0).stdout
        + "COMP_WORDS=(kernelyard run --fr) COMP_CWORD=2; _kernelyard kernelyard --fr run; echo $COMPREPLY";
    yard.write("complete", &script);
    let completed = Command::new("bash").arg(yard.path("complete")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&completed.stdout), "--fresh\n");
    yard.run("man-pages ../man", 0);
    assert_contains(&yard.read("man/kernelyard-perf-compare.1"), r"\-\-threshold");
}

#[test]
fn the_command_reference_matches_the_help() {
    let options = clap_markdown::MarkdownOptions::new()
        .title("Command reference".to_owned())
        .show_footer(false)
        .show_table_of_contents(false);
    let generated = clap_markdown::help_markdown_custom::<arguments::Arguments>(&options);
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/command-reference.md");
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs::write(&path, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == generated,
        "run this test with INSTA_UPDATE=always"
    );
}
