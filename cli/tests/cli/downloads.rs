//! Tests downloads that fail, stall or race, and what they leave in the cache.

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

use crate::yard::{Yard, assert_contains, can_make_roots, list, scripted, text, wait_until};

#[derive(Clone, Copy)]
enum Fault {
    BreaksOff,
    Stalls,
}

/// A conda channel on loopback that lists CMake 3.28.3, but never sends the whole package.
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

/// Answers one request, and returns whether it was for the package.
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

#[test]
fn a_broken_download_is_an_error_and_the_next_run_starts_afresh() {
    let yard = Channel::start(Fault::BreaksOff).yard(ONE_CMAKE);
    let cell = yard.run("run --json", 3).cells().remove(0);
    assert_eq!(cell["outcome"], "error");
    assert_contains(text(&cell["reason"]), "cannot install cmake-3.28.3");
    assert_eq!(
        list(&cell["checks"]).iter().map(|check| text(&check["outcome"])).collect::<Vec<_>>(),
        ["error", "not-run"]
    );
    yard.assert_nothing_is_installed();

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
    yard.assert_nothing_is_installed();
}

#[test]
fn without_a_network_only_the_cells_that_need_one_are_errors() {
    let yard = Yard::offline(&scripted("axes.cmake = ['system', 'latest', '3.28.3']", "true"));
    let cells = yard.run("run --json", 3).cells();
    assert_eq!(
        cells.iter().map(|cell| text(&cell["outcome"])).collect::<Vec<_>>(),
        ["passed", "error", "error"]
    );
    assert_contains(text(&cells[1]["reason"]), "cannot list conda-forge's packages");
}

#[test]
fn the_nodes_own_tools_need_no_network_request() {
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
    // A run prints only its newest activity, so a quick download may not appear at all.
    assert!(!outputs.iter().all(|output| output.stderr.contains("downloading cmake-3.28.3")));
    // The second toolchain is ccache.
    assert_eq!((yard.list("cache/toolchains").len(), yard.list("cache/staging").len()), (2, 0));

    let channel = Channel::start(Fault::BreaksOff);
    let yard = yard.env("CONDA_CHANNEL_ALIAS", &channel.url);
    assert_contains(&yard.run("plan", 0).stdout, "Nothing to download.");
    yard.run("run", 0);
    assert_eq!(channel.requests.load(Ordering::SeqCst), 0);
}

#[test]
fn a_series_that_is_installed_asks_for_no_newer_patch_but_latest_does() {
    let yard = Yard::with_own_cache(&ONE_CMAKE.replace("3.28.3", "3.28"));
    yard.run("run", 0);
    let catalogue = std::fs::File::open(yard.path("cache/catalogue.json")).unwrap();
    catalogue.set_modified(std::time::UNIX_EPOCH).unwrap();

    let channel = Channel::start(Fault::BreaksOff);
    let yard = yard.env("CONDA_CHANNEL_ALIAS", &channel.url);
    yard.run("run", 0);
    assert_eq!(channel.requests.load(Ordering::SeqCst), 0);
    yard.write("project/kernelyard.toml", &ONE_CMAKE.replace("3.28.3", "latest"));
    yard.run("plan", 0);
    assert!(channel.requests.load(Ordering::SeqCst) > 0);
}

#[test]
fn conda_goes_by_its_settings_to_a_mirror_or_through_a_proxy() {
    let [mirror, proxy] = [(); 2].map(|()| Channel::start(Fault::BreaksOff));
    let yard = Yard::with_own_cache(ONE_CMAKE).env("CONDA_CHANNEL_ALIAS", "");
    yard.write("condarc", &format!("custom_channels:\n  conda-forge: {}\n", mirror.url));
    let condarc = yard.path("condarc").display().to_string();
    let yard = yard.env("CONDARC", condarc);
    yard.run("run", 3);
    let asked = mirror.requests.load(Ordering::SeqCst);
    assert!(mirror.downloads.load(Ordering::SeqCst) > 0);

    yard.env("NO_PROXY", "").env("no_proxy", "").env("HTTP_PROXY", &proxy.url).run("run", 3);
    assert!(proxy.downloads.load(Ordering::SeqCst) > 0);
    assert_eq!(mirror.requests.load(Ordering::SeqCst), asked);
}

#[test]
fn wheels_come_from_the_index_that_pip_is_set_to() {
    let index = Channel::start(Fault::BreaksOff);
    // No other test may install this release, or it would be in the shared cache.
    let yard = Yard::online(&scripted("axes.cmake = '3.13.0'", "true"));
    yard.write("pip.conf", &format!("[global]\nindex-url = {}/simple\n", index.url));
    let settings = yard.path("pip.conf").display().to_string();
    let yard = ["PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"]
        .into_iter()
        .fold(yard, |yard, name| yard.env(name, ""));
    let outcome = yard.env("PIP_CONFIG_FILE", settings).run("run --json", 3).outcomes().remove(0);
    assert_contains(&outcome, "error: cannot install cmake-3.13.0 from cmake-wheels-python-3-6: ");
    assert!(index.requests.load(Ordering::SeqCst) > 0);
}

#[test]
fn a_debian_root_comes_from_the_mirror_and_a_broken_one_leaves_nothing() {
    if !can_make_roots() {
        return;
    }
    let mirror = Channel::start(Fault::BreaksOff);
    let yard = Yard::offline(&scripted("axes.os = 'debian-12'", "true"));
    let yard = yard.env("KERNELYARD_DEBIAN_MIRROR", &mirror.url);
    let outcome = yard.run("run --json", 3).outcomes().remove(0);
    assert_contains(&outcome, "error: cannot install debian-12: E: ");
    assert_contains(&outcome, &mirror.url);
    yard.assert_nothing_is_installed();
}
