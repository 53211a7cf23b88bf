//! Tests scheduled plans end to end, from firing to the chat message. Their timing has unit tests
//! in `triggers`.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use itertools::Itertools;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    operator::Server,
    sites::http::{self, Answer},
    surveys::publish_cmake,
    yard::{Yard, assert_contains, commit, scripted, shared_cache, text, wait_until},
};

/// A schedule that fires only on 29 February, so practically never during a test.
const SELDOM: &str = "plans.nightly.schedule = '0 4 29 2 *'";

struct ScheduleFixture {
    _server: Server,
    _chat: Runtime,
    heard: Arc<Mutex<Vec<String>>>,
    yard: Yard,
}

impl ScheduleFixture {
    /// Starts a coordinator and a chat server, which rejects the first message as rate-limited.
    fn start(yard: Yard) -> Self {
        let (heard, (listener, chat)) = (Arc::new(Mutex::new(Vec::new())), http::listen());
        let (inbox, is_busy) = (heard.clone(), Mutex::new(true));
        let _chat = http::serve(listener, move |post| {
            if std::mem::take(&mut *is_busy.lock().unwrap()) {
                return Answer::text(429, "rate_limited");
            }
            let message: Value = serde_json::from_slice(&post.body).unwrap();
            inbox.lock().unwrap().push(text(&message["text"]).to_owned());
            Answer::text(200, "ok")
        });
        commit(&yard);
        let repository = yard.path("project").display().to_string();
        let project = format!("repository = 'file://{repository}'\nchat = '{chat}/hook'");
        yard.write("server.toml", &format!("url = 'https://ci.test'\n[projects.saxpy]\n{project}"));
        let (yard, _server) = yard.in_a_fleet("--config ../server.toml");
        Self { _server, _chat, heard, yard }
    }

    fn listed(&self) -> Value {
        self.yard.run("schedules --json", 0).json()["schedules"][0].clone()
    }

    /// Fires the schedule, waits for its result, and returns the run's number.
    fn fire(&self) -> String {
        let run = self.yard.run("schedules fire saxpy nightly", 0).stdout.trim().to_owned();
        wait_until(|| self.listed()["result"] != "Running");
        run
    }

    fn await_messages(&self, count: usize) -> Vec<String> {
        wait_until(|| self.heard.lock().unwrap().len() >= count);
        self.heard.lock().unwrap().clone()
    }
}

impl Drop for ScheduleFixture {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{:#?}", self.yard.read("serve.log"), self.heard);
        }
    }
}

#[test]
fn a_breaking_commit_is_bisected_and_only_changes_are_posted_to_chat() {
    let file = format!("axes.size = ['small', 'large']\n{SELDOM}");
    let yard = Yard::offline(&scripted(&file, "cd ${source} && . ./check"));
    yard.write("project/check", "true");
    let fixture = ScheduleFixture::start(yard);
    let (yard, _agent) = (&fixture.yard, fixture.yard.agent("node", ""));
    assert_eq!(fixture.fire(), "1");

    let change = |name: &str, text: &str| {
        yard.write(&format!("project/{name}"), text);
        commit(yard)[..10].to_owned()
    };
    let before = change("a", "1");
    let culprit =
        change("check", "[ $MATRIX_SIZE = small ] || { echo 'error: <!channel> @all'; false; }");
    change("a", "2");
    assert_eq!(fixture.fire(), "2");
    let messages = fixture.await_messages(2);
    assert_contains(
        &messages[0],
        "`saxpy` `nightly`, <https://ci.test/runs/2|run 2>: `Fail: 1 passed, 1 failed`",
    );
    assert_contains(&messages[0], "• newly-failing: `size=large` · `compile`");
    assert_contains(&messages[0], "`the source changed: commits ");
    assert!(!messages[0].contains("<!"), "{messages:?}");
    assert_contains(
        &messages[1],
        &format!("`size=large` by commit: it breaks at `{culprit}`, after `{before}`"),
    );
    assert_contains(&yard.run("show 2", 0).stdout, "the source changed");

    assert_eq!(fixture.fire(), "4");
    change("check", "true");
    assert_eq!(fixture.fire(), "5");
    let messages = fixture.await_messages(3);
    assert_contains(&messages[2], "run 5>: `Pass: 2 passed`\n• fixed: `size=large`");

    let table = yard.run("schedules", 0).stdout;
    assert_contains(&table, "saxpy    nightly  0 4 29 2 * (UTC)");
    assert!(text(&fixture.listed()["next_at"]).ends_with("-02-29T04:00:00Z"));
    assert_contains(&yard.run("schedules fire saxpy nighty", 2).stderr, "did you mean `nightly`?");
    assert_contains(&yard.run("schedules fire sapxy nightly", 2).stderr, "did you mean `saxpy`?");
}

#[test]
fn a_cell_that_a_new_cmake_breaks_is_bisected_by_release() {
    // CMake 3.19 has no wheel, so the catalogue alone determines its newest release.
    let file = format!("axes.cmake = ['3.19']\n{SELDOM}");
    Yard::online(&file).run("plan", 0);
    // The coordinator gets its own catalogue, so that the test can add releases over time.
    let yard = Yard::with_own_cache(&file);
    let catalogue = fs::read(shared_cache().join("catalogue.json")).unwrap();
    let mut catalogue: Value = serde_json::from_slice(&catalogue).unwrap();
    let mut release = |yard: &Yard, versions: &[&str]| {
        catalogue["cmake"] = json!(versions);
        yard.write("cache/catalogue.json", &catalogue.to_string());
    };
    release(&yard, &["3.19.4"]);
    let lists = "cmake_minimum_required(VERSION 3.19)\nproject(old NONE)
        if(CMAKE_VERSION VERSION_GREATER 3.19.5)\nmessage(FATAL_ERROR unsupported)\nendif()";
    yard.write("project/CMakeLists.txt", lists);
    let fixture = ScheduleFixture::start(yard);
    let mut agent = fixture.yard.agent_command("node", "");
    let _agent = fixture.yard.connect("node", agent.env("KERNELYARD_CACHE", shared_cache()));

    fixture.fire();
    release(&fixture.yard, &["3.19.4", "3.19.6", "3.19.7"]);
    fixture.fire();
    let messages = fixture.await_messages(2);
    assert_contains(&messages[0], "`the toolchain changed: cmake 3.19.4 → 3.19.7`");
    assert_contains(&messages[1], "by cmake: it breaks at `3.19.6`, after `3.19.4`");
}

#[test]
fn a_scheduled_survey_tries_only_new_releases_and_reports_the_first_that_breaks() {
    let file = format!(
        "axes.cmake = '9.1'\n{SELDOM}\nplans.nightly.survey = true\nplans.nightly.only.cmake = '>=9'"
    );
    let yard = Yard::offline(&scripted(&file, "cmake | grep -v ' 9.3'"));
    let release = |yard: &Yard, versions: &[&str]| {
        versions.iter().for_each(|version| publish_cmake(yard, version));
        // The catalogue would be trusted for an hour.
        let _ = fs::remove_file(yard.path("cache/catalogue.json"));
    };
    release(&yard, &["9.0.0", "9.1.0"]);
    let fixture = ScheduleFixture::start(yard);
    let (yard, _agent) = (&fixture.yard, fixture.yard.agent("node", ""));
    let tried = || {
        let cells = yard.run(&format!("show {} --json", fixture.fire()), 0).cells();
        cells.iter().map(|cell| text(&cell["axes"]["cmake"]).to_owned()).sorted().join(" ")
    };
    assert_eq!(tried(), "9.0.0 9.1.0");
    assert_eq!(tried(), "");
    assert_eq!(fixture.listed()["result"], "No release is new since run 1.");

    release(yard, &["9.2.0", "9.3.0.rc1", "9.3.0.rc2"]);
    assert_eq!(tried(), "9.2.0 9.3.0.rc1 9.3.0.rc2");
    assert_eq!(tried(), "");
    let messages = fixture.await_messages(1);
    assert_contains(
        &messages[0],
        "run 3>: `Fail: CMake 9.3.0.rc1 breaks it, and CMake 9.2.0 does not",
    );
    assert_eq!(messages.len(), 1);
}

#[test]
fn the_real_clock_fires_and_a_firing_with_nothing_new_is_skipped() {
    let file = "plans.nightly = { schedule = '* * * * *', skip_unchanged = true }";
    let fixture = ScheduleFixture::start(Yard::offline(&scripted(file, "true")));
    let _agent = fixture.yard.agent("node", "");
    // Ignore the exit status, because the clock may have fired the schedule first.
    fixture.yard.command("schedules fire saxpy nightly").output().unwrap();
    let result = || fixture.listed()["result"].as_str().unwrap_or_default().to_owned();
    wait_until(|| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        result().starts_with("Skipped: nothing has changed since run")
    });
    assert_eq!(fixture.await_messages(0), [""; 0]);
}

#[test]
fn a_schedule_goes_by_the_systems_time_zones_and_by_crons_rule_for_days() {
    let plan = "[plans.nightly]\nschedule = '0 12 */28 2 3'\ntimezone = 'America/Vancouver'";
    let yard = Yard::offline(&scripted(plan, "true"));
    // Give Vancouver Tokyo's rules in this time zone database, to show that the database is used.
    fs::create_dir_all(yard.path("zones/America")).unwrap();
    fs::copy("/usr/share/zoneinfo/Asia/Tokyo", yard.path("zones/America/Vancouver")).unwrap();
    let zones = yard.path("zones").display().to_string();
    let fixture = ScheduleFixture::start(yard.env("TZDIR", zones));
    wait_until(|| !fixture.listed().is_null());
    let next: jiff::Timestamp = text(&fixture.listed()["next_at"]).parse().unwrap();
    let next = next.strftime("%a %d %b %R").to_string();
    assert!(["Wed 01 Feb 03:00", "Wed 29 Feb 03:00"].contains(&next.as_str()), "{next}");
}

#[test]
fn a_scheduled_run_builds_clean_and_leaves_the_caches_of_other_runs_alone() {
    let yard = Yard::online(&format!("name = 'saxpy'\naxes.cmake = '3.28'\n{SELDOM}"));
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(one C)\nadd_library(one one.c)";
    yard.write("project/CMakeLists.txt", lists);
    yard.write("project/one.c", "int one;");
    let fixture = ScheduleFixture::start(yard);
    let (yard, _agent) = (&fixture.yard, fixture.yard.agent("node", ""));
    yard.run("run --plan nightly", 0);

    fixture.fire();
    let log = yard.latest_log();
    assert!(log.contains("the compiler cache had 0 of 1") && !log.contains("reused"), "{log}");
    let after = yard.run("run --plan nightly --json", 0).cells().remove(0);
    assert_eq!(after["checks"][1]["reused_from"], "1");
}
