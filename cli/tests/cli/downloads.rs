//! Downloads that fail, stall or race, and what they leave in the cache.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use rustix::process::Signal;
use serde_json::json;

use crate::yard::{Yard, assert_holds, list, scripted, text, wait_until};

#[derive(Clone, Copy)]
enum Fault {
    BreaksOff,
    Stalls,
}

/// A channel on loopback that lists CMake 3.28.3, and never sends all of it.
struct Channel {
    url: String,
    requests: Arc<AtomicUsize>,
    downloads: Arc<AtomicUsize>,
}

impl Channel {
    fn start(fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let channel = Self { url, requests: Arc::default(), downloads: Arc::default() };
        let (requests, downloads) = (channel.requests.clone(), channel.downloads.clone());
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut client in listener.incoming().flatten() {
                requests.fetch_add(1, Ordering::SeqCst);
                if answer(&mut client) {
                    downloads.fetch_add(1, Ordering::SeqCst);
                    stalled.extend(matches!(fault, Fault::Stalls).then_some(client));
                }
            }
        });
        channel
    }

    fn yard(&self, file: &str) -> Yard {
        Yard::with_own_cache(file).env("CONDA_CHANNEL_ALIAS", &self.url)
    }
}

/// Returns whether it was the package that was asked for.
fn answer(client: &mut TcpStream) -> bool {
    let head: Vec<_> = BufReader::new(&*client)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let package = json!({
        "name": "cmake", "version": "3.28.3", "build": "0", "build_number": 0, "depends": [], "size": 1000,
    });
    let (status, body, length) = if path.ends_with("/repodata.json") {
        let packages = if path.contains("noarch") {
            json!({})
        } else {
            json!({ "cmake-3.28.3-0.tar.bz2": package })
        };
        ("200 OK", json!({ "packages": packages }).to_string(), None)
    } else if path.ends_with("0.tar.bz2") {
        ("200 OK", "BZh9".to_owned(), Some(1000))
    } else {
        ("404 Not Found", String::new(), None)
    };
    let stated = length.unwrap_or(body.len());
    // A client that has hung up needs no answer.
    let _ = write!(
        client,
        "HTTP/1.1 {status}\r\ncontent-length: {stated}\r\nconnection: close\r\n\r\n{body}"
    );
    length.is_some()
}

const ONE_CMAKE: &str =
    "axes.cmake = '3.28.3'\ndiscover.command = ['cmake', '--version']\ncompile.command = ['true']";

#[track_caller]
fn assert_nothing_is_installed(yard: &Yard) {
    assert_eq!([yard.list("cache/toolchains"), yard.list("cache/staging")].concat(), [""; 0]);
}

#[test]
fn a_broken_download_is_an_error_and_the_next_run_starts_afresh() {
    let yard = Channel::start(Fault::BreaksOff).yard(ONE_CMAKE);
    let cell = yard.run("run --json", 3).cells().remove(0);
    assert_eq!(cell["outcome"], "error");
    assert_holds(text(&cell["reason"]), "cannot install cmake-3.28.3");
    assert_eq!(
        list(&cell["checks"]).iter().map(|check| text(&check["outcome"])).collect::<Vec<_>>(),
        ["error", "not-run"]
    );
    assert_nothing_is_installed(&yard);

    let cache = yard.path("cache").display().to_string();
    Yard::with_own_cache(ONE_CMAKE).env("KERNELYARD_CACHE", cache).run("run", 0);
}

#[test]
fn ctrl_c_in_a_download_leaves_no_toolchain() {
    let channel = Channel::start(Fault::Stalls);
    let yard = channel.yard(ONE_CMAKE);
    let mut run = yard.spawn("run --json");
    wait_until(|| channel.downloads.load(Ordering::SeqCst) > 0);
    run.signal(Signal::INT);
    assert_eq!(run.finish(3).cells()[0]["outcome"], "cancelled");
    assert_nothing_is_installed(&yard);
}

#[test]
fn without_a_network_only_the_cells_that_need_one_are_errors() {
    let yard = Yard::offline(&scripted("axes.cmake = ['system', 'latest', '3.28.3']", "true"));
    let cells = yard.run("run --json", 3).cells();
    assert_eq!(
        cells.iter().map(|cell| text(&cell["outcome"])).collect::<Vec<_>>(),
        ["passed", "error", "error"]
    );
    assert_holds(text(&cells[1]["reason"]), "cannot list conda-forge's packages");
}

#[test]
fn what_the_node_has_takes_no_request_at_all() {
    let channel = Channel::start(Fault::BreaksOff);
    let yard = channel.yard(&scripted("axes = { cmake = 'system', toolkit = 'system' }", "true"));
    yard.run("plan", 0);
    yard.run("run", 0);
    assert_eq!(channel.requests.load(Ordering::SeqCst), 0);
}

#[test]
fn two_runs_on_an_empty_cache_install_a_toolchain_once() {
    let yard = Yard::with_own_cache(ONE_CMAKE);
    let outputs = [yard.spawn("run --json"), yard.spawn("run --json")].map(|run| run.finish(0));
    assert_ne!(outputs[0].json()["id"], outputs[1].json()["id"]);
    assert_eq!(
        outputs.iter().filter(|output| output.stderr.contains("downloading cmake-3.28.3")).count(),
        1
    );
    assert_eq!((yard.list("cache/toolchains").len(), yard.list("cache/staging").len()), (1, 0));

    let channel = Channel::start(Fault::BreaksOff);
    let yard = yard.env("CONDA_CHANNEL_ALIAS", &channel.url);
    assert_holds(&yard.run("plan", 0).stdout, "Nothing to download.");
    yard.run("run", 0);
    assert_eq!(channel.requests.load(Ordering::SeqCst), 0);
}
