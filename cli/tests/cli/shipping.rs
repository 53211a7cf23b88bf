//! Tests shipping a build tree from the agent that built it to the agent that tests it.

use std::fs;

use crate::{
    engines::bare_root,
    yard::{Yard, assert_contains, can_make_roots, text, wait_until},
};

#[test]
fn tests_run_on_the_gpu_node_once_the_builder_and_its_folders_are_gone() {
    if !can_make_roots() {
        return;
    }
    let file = r#"
        axes = { os = "mine", cmake = "3.28", toolkit = "cuda-13.2", arch = "sm_90" }
        define.os.mine.path = "ROOT"
        [[test]]
        [[test]]
        gpus = 2
        command = ["sh", "-c", "echo given $CUDA_VISIBLE_DEVICES; make -q host kernel || make host kernel"]
    "#;
    let (yard, _server) = Yard::online("").in_a_fleet("");
    yard.write("project/kernelyard.toml", &file.replace("ROOT", &bare_root(&yard)));
    yard.add_cuda_project();
    let builder = yard.agent("builder", "");
    let _gpus = yard
        .connect("gpus", yard.agent_command("gpus", "").envs(yard.simulation_of(&["1", "2", "3"])));
    yard.run("fleet drain gpus", 0);
    yard.run("run --detach", 0);
    wait_until(|| yard.run("show 1", 0).stdout.contains("waiting: gpus is drained"));
    builder.kill();
    fs::remove_dir_all(yard.path("builder")).unwrap();
    assert_eq!(yard.list("home/objects/trees").len(), 1);

    yard.run("fleet resume gpus", 0);
    let cell = yard.run("show 1 --wait --json", 0).cells().remove(0);
    assert_eq!([&cell["outcome"], &cell["facts"]["node"]], ["passed", "gpus"]);
    assert_eq!(cell["checks"][2]["tests"][0]["name"], "host");
    let logs = yard.run(&format!("logs 1 {} --check test", text(&cell["id"])), 0).stdout;
    assert_contains(&logs, &format!("given {},{}\n", yard.gpu("1"), yard.gpu("2")));
    assert!(logs.contains("Built target kernel") && !logs.contains("Building"), "{logs}");
    wait_until(|| yard.list("home/objects/trees").is_empty());
}

/// Writes `file` with a bare root file system for `ROOT`, and starts two agents, one with a GPU.
fn start_builder_and_gpu_node(yard: &Yard, file: &str) -> impl Sized + use<> {
    yard.write("project/kernelyard.toml", &file.replace("ROOT", &bare_root(yard)));
    let builder = yard.agent("builder", "");
    let gpus =
        yard.connect("gpus", yard.agent_command("gpus", "").envs(yard.simulation_of(&["1"])));
    (gpus, builder)
}

#[test]
fn a_tree_that_the_coordinator_has_lost_is_built_again() {
    if !can_make_roots() {
        return;
    }
    let file = r#"
        axes = { os = "mine", vendor = "nvidia" }
        define.os.mine.path = "ROOT"
        discover.command = []
        compile.command = ["sh", "-c", "echo > made"]
        test = [{ command = ["cat", "made"] }]
    "#;
    let (yard, _server) = Yard::offline("").in_a_fleet("");
    let _agents = start_builder_and_gpu_node(&yard, file);
    yard.run("fleet drain gpus", 0);
    yard.run("run --detach", 0);
    wait_until(|| yard.run("show 1", 0).stdout.contains("waiting: gpus is drained"));
    fs::remove_dir_all(yard.path("home/objects/trees")).unwrap();

    yard.run("fleet resume gpus", 0);
    assert_eq!(yard.run("show 1 --wait --json", 0).cells()[0]["outcome"], "passed");
}

#[test]
fn a_tree_past_the_limit_is_refused_and_can_stay_where_it_is() {
    if !can_make_roots() {
        return;
    }
    let file = r#"
        axes = { os = "mine", stays = [false, true] }
        define.os.mine.path = "ROOT"
        discover.command = []
        compile.command = ["truncate", "--size=17G", "vast"]
        test = [{ command = ["test", "-s", "vast"] }]
        override = [{ when.stays = true, same_node = true }]
    "#;
    let (yard, _server) = Yard::offline("").in_a_fleet("");
    yard.write("project/kernelyard.toml", &file.replace("ROOT", &bare_root(&yard)));
    let _agent = yard.agent("node", "");
    let outcomes = yard.run("run --json", 3).outcomes();
    assert_contains(
        &outcomes[0],
        "error: cannot send the build tree: it has more than 1000000 files or 16 GiB",
    );
    assert_eq!(outcomes[1], "mine true passed");
}

#[test]
fn a_queued_job_is_fetched_while_another_job_has_the_gpu() {
    if !can_make_roots() {
        return;
    }
    let file = r#"
        axes = { os = "mine", vendor = "nvidia", n = [1, 2] }
        define.os.mine.path = "ROOT"
        discover.command = []
        compile.command = ["sh", "-c", "echo built ${n} > made"]
        test = [{ command = ["sh", "-c", "until [ -e /etc/go ]; do sleep 0.1; done; cat made"] }]
    "#;
    let (yard, _server) = Yard::offline("").in_a_fleet("");
    let _agents = start_builder_and_gpu_node(&yard, file);
    yard.run("run --detach", 0);
    let trees = || {
        let work = yard.list("gpus/work/agent-0").into_iter();
        work.filter(|tree| yard.path(&format!("gpus/work/agent-0/{tree}/build/made")).exists())
    };
    wait_until(|| yard.run("show 1", 0).stdout.contains("waiting: it needs 1 × "));
    wait_until(|| trees().count() == 2);

    // If the second job fetched its tree again, the build would have to be repeated.
    fs::remove_dir_all(yard.path("home/objects/trees")).unwrap();
    yard.write("os/etc/go", "");
    for cell in yard.run("show 1 --wait --json", 0).cells() {
        let log = yard.log_of(&cell);
        assert_contains(&log, &format!("\nbuilt {}\n", text(&cell["axes"]["n"])));
        assert!(!log.contains("build tree was lost"), "{log}");
    }
}
