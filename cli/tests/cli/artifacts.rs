//! Tests `artifacts`, with the example of its guide.

use itertools::Itertools;
use serde_json::Value;

use crate::{
    browser::Browser,
    manual::guide,
    sites::http,
    yard::{Yard, assert_contains, list, scripted, text},
};

const BUILD: &str = "echo wheel >own.whl; cp ${source}/render-all .";

fn renderer(top: &str, script: &str) -> Yard {
    let yard =
        Yard::offline(&scripted(&format!("{top}\n{}", guide("artifacts", "[[test]]")), BUILD));
    yard.write("project/render-all", &format!("#!/bin/sh\nmkdir frames; cd frames\n{script}"));
    yard.write("project/vendored.whl", "not the check's own");
    yard
}

fn kept(cell: &Value) -> Vec<String> {
    let line = |file: &Value| format!("{} {}", text(&file["check"]), text(&file["path"]));
    list(&cell["facts"]["artifacts"]).iter().map(line).collect()
}

#[test]
fn a_failed_checks_files_can_be_downloaded_and_opened_from_its_page() {
    let yard =
        renderer("", "printf '<script>\\377' >'<b>1.png'; ln -s /etc/passwd link.png; false");
    let cell = yard.run("run --json", 1).cells().remove(0);
    assert_eq!(kept(&cell), ["compile own.whl", "test frames/<b>1.png"]);
    let id = text(&cell["id"]);
    assert_contains(&yard.run(&format!("artifacts 1 {id} --list"), 0).stdout, "own.whl (6 B");
    assert!(!yard.path(&format!("project/artifacts-1-{id}")).exists());
    yard.run(&format!("artifacts latest {id} --output ../out"), 0);
    assert_eq!(yard.read("out/own.whl"), "wheel\n");
    assert_eq!(std::fs::read(yard.path("out/frames/<b>1.png")).unwrap(), b"<script>\xff");

    let server = yard.serve("--listen 127.0.0.1:0");
    let Some(browser) = Browser::start(&yard, &server.url) else { return };
    browser.open(&format!("/runs/1/cells/{id}"));
    let links = "a[href*='/artifacts/']";
    assert_eq!(browser.texts(links), ["own.whl", "frames/<b>1.png"]);
    let url = browser.eval(&format!("document.querySelector(\"{links}\").href"));
    assert_eq!(http::call("GET", text(&url), &[], "").status, 401);
    let options =
        ["--include".to_owned(), format!("-Hauthorization: Bearer {}", yard.token("read"))];
    let reply = http::call("GET", text(&url), &options, "");
    assert_contains(&reply.body, "content-disposition: attachment");
    assert!(reply.body.ends_with("\r\n\r\nwheel\n"), "{reply:?}");
}

#[test]
fn secrets_and_files_past_the_limits_are_left_out_and_named() {
    let script = "echo $KEY >0.png; truncate -s 300M 00.png; seq -f %03g.png 101 | xargs touch";
    let yard =
        renderer("secrets = ['KEY']", script).env("KERNELYARD_SECRET_KEY", "hunter2-hunter2");
    let cell = yard.run("run --json", 0).cells().remove(0);
    let expected = (1..=100).map(|number| format!("test frames/{number:03}.png")).collect_vec();
    assert_eq!(kept(&cell)[1..], expected);
    let log = yard.log_of(&cell);
    assert_contains(&log, "frames/0.png was not kept, because it holds a secret");
    assert_contains(&log, "at most 100 files and 256.0 MiB: frames/00.png and 1 more");
}

#[test]
fn a_reused_build_has_its_artifacts_and_prune_removes_them() {
    let yard = Yard::online("axes.cmake = 'latest'\nartifacts = ['CMakeCache.txt']");
    yard.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(kept NONE)",
    );
    yard.run("run", 0);
    let cell = yard.run("run --json", 0).cells().remove(0);
    assert_eq!(cell["checks"][0]["reused_from"], "1");
    let download = format!("artifacts 2 {} --output ../out", text(&cell["id"]));
    yard.run(&download, 0);
    assert_contains(&yard.read("out/CMakeCache.txt"), "CMAKE_PROJECT_NAME:STATIC=kept");
    yard.run("prune --older-than 0s", 0);
    assert_contains(&yard.run(&download, 2).stderr, "removed");
}
