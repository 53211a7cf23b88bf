//! Tests that a job which fills the disk, floods its log or kills its agent does not harm the jobs
//! beside it.

use std::{fs, process::Command};

use itertools::Itertools;

use crate::{
    engines::succeed,
    operator::within,
    yard::{Yard, assert_contains, is_root, scripted, skip, text, wait_until},
};

#[test]
fn a_job_that_fills_the_disk_is_stopped_and_its_neighbour_passes() {
    if !is_root()
        || !Command::new("unshare")
            .args(["--mount", "true"])
            .status()
            .is_ok_and(|status| status.success())
    {
        return skip("it takes root, to mount a small disk");
    }
    let script = "case ${role} in
        filler) cat /dev/zero > vast; touch $YARD/full; sleep 600;;
        victim) until [ -e $YARD/full ]; do sleep 0.01; done; head -c 1000000 /dev/zero > own 2>&-;;
    esac";
    let (yard, _server) =
        Yard::offline(&scripted("axes.role = ['filler', 'victim']", script)).in_a_fleet("");
    fs::create_dir(yard.path("node")).unwrap();
    let mount = r#"mount -t tmpfs -o size=40M small "$KERNELYARD_HOME" && exec "$@""#;
    let agent = yard.agent_command("node", "--slots 2 --min-free 10MB");
    let _agent =
        yard.connect("node", &mut within(&["unshare", "--mount", "sh", "-c", mount, "sh"], &agent));
    assert_eq!(
        yard.run("run --json", 3).outcomes(),
        ["filler error: it was stopped for filling the node's disk", "victim passed"]
    );
}

#[test]
fn a_node_that_is_short_of_disk_takes_no_job() {
    let (yard, _server) = Yard::offline(&scripted("", "true")).in_a_fleet("");
    let _agent = yard.agent("node", "--min-free 1000PB");
    yard.run("run --detach", 0);
    assert_contains(&yard.run("show 1", 0).stdout, "waiting: node is short of disk");
    assert_eq!(yard.node("node")["state"], "short-of-disk");
}

#[test]
fn an_endless_flood_costs_the_agent_neither_its_lease_nor_its_other_job() {
    // Long lines exceed the log's limit even on a slow machine. Short lines are the most work for
    // the agent.
    let script = "case ${role} in
        flood) yes $(seq 100) | head -c 10000000; yes;;
        quiet) sleep 5; echo done;;
    esac";
    let file = scripted("axes.role = ['flood', 'quiet']", script) + "timeout = '10s'";
    let (yard, _server) = Yard::offline(&file).in_a_fleet("--lease 6s");
    let _agent = yard.agent("node", "--slots 2");
    let run = yard.run("run --json", 1);
    assert_eq!(run.outcomes(), ["flood failed: timed out after 10s", "quiet passed"]);
    let log = yard.run(&format!("logs 1 {}", text(&run.cells()[0]["id"])), 0).stdout;
    assert!(log.len() < 10 << 20, "{} bytes", log.len());
    let remarks = log.lines().filter(|line| line.starts_with('[')).join("\n");
    assert_contains(&remarks, "[kernelyard left out");
    assert!(!remarks.contains("does not count"), "{remarks}");
}

#[test]
fn a_job_that_kills_its_agent_ends_as_an_error_and_its_neighbour_passes() {
    let script = "case ${role} in
        killer) sleep 1; kill -9 $PPID; echo >> $YARD/deaths;;
        victim) until [ $(wc -l < $YARD/deaths) -ge 2 ]; do sleep 0.1; done; sleep 2;;
    esac";
    let (yard, _server) = Yard::offline(&scripted("axes.role = ['killer', 'victim']", script))
        .env("KERNELYARD_UNCONFINED", "1")
        .in_a_fleet("");
    yard.write("deaths", "");
    yard.run("run --detach", 0);
    let start = || yard.daemon("node", &mut yard.agent_command("node", "--slots 2"));
    for deaths in 1..=5 {
        let _agent = start();
        wait_until(|| yard.read("deaths").len() == deaths);
    }
    let _agent = start();
    assert_eq!(
        yard.run("show 1 --wait --json", 3).outcomes(),
        ["killer error: its agent was lost, on the last of 5 tries", "victim passed"]
    );
}

#[test]
fn a_broken_node_is_quarantined_and_its_jobs_pass_elsewhere() {
    // The variable that marks a job's processes has the path of its agent's home.
    let script = "case $(env) in */broken/*) echo CUDA error: no CUDA-capable device is detected; exit 1;; esac; sleep 0.5";
    let (yard, _server) =
        Yard::offline(&scripted("axes.n = [1, 2, 3, 4, 5]", script)).in_a_fleet("");
    let _agents = ["broken", "sound"].map(|name| yard.agent(name, "--slots 1"));
    assert!(yard.run("run --json", 0).cells().iter().all(|cell| cell["facts"]["node"] == "sound"));
    let node = yard.node("broken");
    assert_eq!(node["state"], "quarantined");
    assert_contains(text(&node["reason"]), "3 jobs in a row had an error here and none elsewhere");
}

#[test]
fn a_tree_with_a_read_only_folder_is_removed() {
    let yard = Yard::offline(&scripted(
        "",
        "mkdir -p kept/inner; touch kept/inner/file; chmod -R 555 kept",
    ));
    let run = yard.command("run");
    // Without these capabilities, root is bound by file permissions like any other user.
    let humbled = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"];
    succeed(&mut if is_root() { within(&humbled, &run) } else { run });
    assert!(yard.list("home/work").is_empty());
}
