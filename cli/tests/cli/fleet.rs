//! `serve` and `agent` as processes of their own, on loopback.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use rustix::process::Signal;

use crate::yard::{Process, Yard, assert_holds, example, scripted, text, wait_until};

/// Starts the coordinator again where its agents will look for it.
fn restart(yard: &Yard, server: Process, url: &str) -> Process {
    server.kill();
    yard.serve(&format!("--listen {}", url.trim_start_matches("http://"))).0
}

#[test]
fn a_fleet_gives_the_same_outcomes_and_keeps_them_over_a_restart() {
    let cells = format!(
        "{} --where cmake=3.28 --where toolkit=cuda-13,pocl --json",
        example("saxpy").display()
    );
    let local = Yard::online("").run(&format!("run {cells}"), 0);

    let (coordinator, node, client) = (Yard::online(""), Yard::online(""), Yard::offline(""));
    let (server, url) = coordinator.serve("--listen 127.0.0.1:0");
    let _agent = node.spawn(&format!("agent --coordinator {url}"));
    // The architecture is fixed at submission, from the GPUs that are connected by then.
    client.write("project/kernelyard.toml", &scripted("", "true"));
    client.run(&format!("run --coordinator {url}"), 0);
    let remote = client.run(&format!("run {cells} --coordinator {url}"), 0);
    assert_eq!(remote.outcomes(), local.outcomes());
    assert_eq!(remote.outcomes()[1], "3.28 pocl-7.1 passed");

    let _server = restart(&coordinator, server, &url);
    let client = client.env("KERNELYARD_COORDINATOR", url);
    assert_eq!(client.run("show latest --json", 0).json(), remote.json());
    assert_holds(
        &client.run(&format!("logs 2 {}", text(&remote.cells()[1]["id"])), 0).stdout,
        "100% tests passed",
    );
    assert_holds(&client.run("table", 0).stdout, "pocl-7.1   passed");
    assert!(!client.path("home").exists());
}

#[test]
fn a_run_goes_on_while_the_coordinator_is_killed_and_restarted() {
    let script =
        "echo once >> $YARD/began; until [ -e $YARD/go ]; do sleep 0.1; done; echo after; exit 1";
    let yard = Yard::offline(&scripted("", script));
    let (server, url) = yard.serve("--listen 127.0.0.1:0");
    let yard = yard.env("KERNELYARD_COORDINATOR", &url);
    let (_agent, mut run) = (yard.spawn("agent"), yard.spawn("run --json"));
    run.wait_for_note("run 1 of");
    wait_until(|| yard.path("began").exists());

    let _server = restart(&yard, server, &url);
    yard.write("go", "");
    assert_eq!(run.finish(1).cells()[0]["diagnosis"]["evidence"][0], "after");
    assert_eq!(yard.read("began"), "once\n");
}

#[test]
fn ctrl_c_without_a_coordinator_says_that_the_run_goes_on() {
    let yard = Yard::offline(&scripted("", "true"));
    let (server, url) = yard.serve("--listen 127.0.0.1:0");
    let yard = yard.env("KERNELYARD_COORDINATOR", url);
    let mut run = yard.spawn("run");
    run.wait_for_note("run 1 of");
    server.kill();
    run.signal(Signal::INT);
    assert_holds(&run.finish(3).stderr, "run 1 may go on until `kernelyard cancel 1`");
}

#[test]
fn a_detached_run_waits_for_an_agent_and_outlives_it() {
    let script = "[ -e $YARD/began ] || { touch $YARD/began; sleep 600; }";
    let yard = Yard::offline(&scripted("", script));
    let (_server, url) = yard.serve("--listen 127.0.0.1:0");
    let yard = yard.env("KERNELYARD_COORDINATOR", url);
    assert_eq!(yard.run("run --detach", 0).stdout, "1\n");
    assert_holds(&yard.run("show 1", 0).stdout, "waiting: no agent is connected");

    let mut first = yard.spawn("agent --name first");
    wait_until(|| yard.path("began").exists());
    first.signal(Signal::TERM);
    first.finish(0);
    let _second = yard.spawn("agent --name second");
    assert_eq!(yard.run("show 1 --wait --json", 0).cells()[0]["facts"]["node"], "second");
}

#[test]
fn the_port_answers_health_checks_and_no_browser() {
    let yard = Yard::offline("");
    let (server, url) = yard.serve("--listen 127.0.0.1:0");
    let ask = |line: &str| {
        let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
        write!(
            stream,
            "{line} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
        )
        .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    assert_holds(&ask("GET /healthz"), "200 OK");
    assert_holds(&ask("POST /kernelyard.v1.Runs/Submit"), "404 Not Found");
    assert_holds(&yard.run("serve --listen 127.0.0.1:0", 2).stderr, "another `kernelyard serve`");

    drop(server);
    assert_holds(
        &yard.run(&format!("runs --coordinator {url}"), 3).stderr,
        "cannot reach the coordinator",
    );
}
