//! The main test fixture. A `Yard` gives each test its own project, home and cache, and runs
//! `kernelyard` in them.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use itertools::Itertools;
use kernelyard_model::{BUILT_IN_SOURCES, SourceKind};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) use crate::process::Process;

pub(crate) struct Yard {
    root: TempDir,
    env: Vec<(&'static str, String)>,
}

impl Yard {
    /// Returns a yard with an empty cache and a conda channel that does not exist.
    pub(crate) fn offline(file: &str) -> Self {
        let yard = Self::with_own_cache(file);
        let nowhere = format!("file://{}", yard.path("no-channel").display());
        yard.env("CONDA_CHANNEL_ALIAS", nowhere)
    }

    /// Returns a yard that can download from conda-forge, with the cache that all online tests
    /// share.
    pub(crate) fn online(file: &str) -> Self {
        Self::with_own_cache(file).env("KERNELYARD_CACHE", shared_cache().display().to_string())
    }

    pub(crate) fn with_own_cache(file: &str) -> Self {
        let yard = Self { root: TempDir::new().unwrap(), env: Vec::new() };
        yard.write("project/kernelyard.toml", file);
        yard.write("sources.toml", &vendors_on_loopback());
        yard.write("docker/config.json", "{}");
        yard
    }

    pub(crate) fn env(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Writes a file in the yard, and makes it executable if it starts with `#!`.
    pub(crate) fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        if text.starts_with("#!") {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        }
    }

    /// Adds a CMake project with two programs: a host program, which is the only test, and a
    /// program with a kernel.
    pub(crate) fn add_cuda_project(&self) {
        self.write(
            "project/CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.18)\nproject(probe CXX CUDA)\n\
             add_executable(host host.cpp)\nadd_executable(kernel kernel.cu)\n\
             enable_testing()\nadd_test(NAME host COMMAND host)",
        );
        self.write(
            "project/host.cpp",
            "#include <iostream>\nint main() { std::cout << __GNUC__; }",
        );
        self.write(
            "project/kernel.cu",
            "__global__ void nothing() {}\nint main() { nothing<<<1, 1>>>(); }",
        );
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// Returns a `kernelyard` command that runs in the project's folder. First replaces `$YARD` in
    /// `kernelyard.toml` with the yard's root.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let file = self.read("project/kernelyard.toml");
        if file.contains("$YARD") {
            self.write(
                "project/kernelyard.toml",
                &file.replace("$YARD", self.root.path().to_str().unwrap()),
            );
        }
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernelyard"));
        command
            .args(arguments.split(' '))
            .current_dir(self.path("project"))
            .env("KERNELYARD_HOME", self.path("home"))
            .env("KERNELYARD_CACHE", self.path("cache"))
            .env("XDG_STATE_HOME", self.path("state"))
            .env("NO_PROXY", "127.0.0.1")
            .env("KERNELYARD_SOURCES", self.path("sources.toml"))
            .env("KERNELYARD_REGISTRY_MIRROR", CLOSED_PORT)
            .env("DOCKER_CONFIG", self.path("docker"))
            // A test must not find a container engine that it did not start.
            .env("KERNELYARD_SANDBOXES", "bubblewrap")
            .env_remove("KERNELYARD_ALLOW_READ")
            .env_remove("KERNELYARD_ALLOW_WRITE")
            .env_remove("KERNELYARD_CACHE_LIMIT")
            .env_remove("KERNELYARD_COORDINATOR")
            .env_remove("KERNELYARD_DATABASE")
            .env_remove("KERNELYARD_HIDE")
            .env_remove("KERNELYARD_KEEP")
            .env_remove("KERNELYARD_OBJECTS")
            .env_remove("KERNELYARD_TOKEN")
            .env_remove("KERNELYARD_UNCONFINED")
            // These variables would hide the simulated GPUs.
            .env_remove("CUDA_VISIBLE_DEVICES")
            .env_remove("HIP_VISIBLE_DEVICES")
            .env_remove("ROCR_VISIBLE_DEVICES")
            .env_remove("KERNELYARD_LOG")
            .env_remove("CLICOLOR_FORCE")
            .envs(self.env.iter().cloned());
        command
    }

    pub(crate) fn spawn(&self, arguments: &str) -> Process {
        Process::piped(&mut self.command(arguments))
    }

    /// Returns the logs of a cell of the latest run.
    pub(crate) fn log_of(&self, cell: &Value) -> String {
        self.run(&format!("logs latest {}", text(&cell["id"])), 0).stdout
    }

    #[track_caller]
    pub(crate) fn run(&self, arguments: &str, status: i32) -> Output {
        self.spawn(arguments).finish(status)
    }
}

/// An address at which nothing listens.
pub(crate) const CLOSED_PORT: &str = "127.0.0.1:1";

/// Returns an agent's sources file that keeps a test from reaching any vendor's server.
fn vendors_on_loopback() -> String {
    let of_vendors = BUILT_IN_SOURCES
        .iter()
        .filter(|source| source.url.is_some() && source.kind != SourceKind::Image);
    of_vendors
        .map(|source| {
            format!(
                "sources.{} = {{ url = 'http://{CLOSED_PORT}/', key = 'http://{CLOSED_PORT}/' }}\n",
                source.name
            )
        })
        .join("")
}

pub(crate) struct Output {
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub(crate) fn cells(&self) -> Vec<Value> {
        list(&self.json()["cells"]).to_vec()
    }

    /// Returns a line for each cell, with its axis values, its outcome and any reason.
    pub(crate) fn outcomes(&self) -> Vec<String> {
        let line = |cell: &Value| {
            let axes = cell["axes"].as_object().unwrap().iter().sorted_by_key(|(axis, _)| *axis);
            let words =
                axes.map(|(_, value)| text(value)).chain([text(&cell["outcome"])]).join(" ");
            [words.as_str()].into_iter().chain(cell["reason"].as_str()).join(": ")
        };
        self.cells().iter().map(line).collect()
    }
}

/// Returns a cell's first check of this kind.
#[track_caller]
pub(crate) fn check<'a>(cell: &'a Value, name: &str) -> &'a Value {
    let found = list(&cell["checks"]).iter().find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {cell:#}"))
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

#[track_caller]
pub(crate) fn assert_contains(whole: &str, part: &str) {
    assert!(whole.contains(part), "expected {part:?} in:\n{whole}");
}

/// Polls until `condition` is true. The time limit exists only to turn a hang into a failure.
#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(180), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Reports that a test cannot run here. CI is meant to run every test, so there the test fails.
#[track_caller]
pub(crate) fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test cannot be skipped in CI: {why}");
    report_skip(why);
}

/// Reports that a test needs a GPU, or needs there to be none. This is allowed in CI too.
pub(crate) fn skip_for_gpu(why: &str) {
    report_skip(why);
}

/// Writes directly to stderr, because the test runner captures the output of `eprintln!`.
fn report_skip(why: &str) {
    let line = format!("skipped {}: {why}\n", std::thread::current().name().unwrap());
    io::stderr().write_all(line.as_bytes()).unwrap();
}

pub(crate) fn git(yard: &Yard, folder: &str, arguments: &str) -> String {
    let settings = ["user.name=t", "user.email=t@example.org", "protocol.file.allow=always"];
    let mut git = Command::new("git");
    git.args(settings.iter().flat_map(|setting| ["-c", setting])).args(arguments.split(' '));
    let output = git.current_dir(yard.path(folder)).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Commits everything in the project, creating the repository if needed. Returns the commit.
pub(crate) fn commit(yard: &Yard) -> String {
    // Creating a command replaces `$YARD` in `kernelyard.toml`, which must happen before the
    // commit.
    yard.command("--version");
    for arguments in ["init -q -b main", "add .", "commit -q --allow-empty -m change"] {
        git(yard, "project", arguments);
    }
    git(yard, "project", "rev-parse HEAD")
}

pub(crate) fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name)
}

pub(crate) fn shared_cache() -> PathBuf {
    let own = concat!(env!("CARGO_TARGET_TMPDIR"), "/cache");
    std::env::var_os("KERNELYARD_TEST_CACHE").map_or_else(|| own.into(), PathBuf::from)
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(crate) fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&path).any(|folder| folder.join(name).exists())
}

/// Returns whether OS roots can be built and entered here, and reports a skip if not. Many
/// containers do not let bubblewrap create namespaces.
pub(crate) fn can_make_roots() -> bool {
    let trial = Command::new("bwrap").args(["--unshare-all", "--bind", "/", "/", "true"]).output();
    let can = has_program("mmdebstrap") && trial.is_ok_and(|output| output.status.success());
    if !can {
        skip("it takes mmdebstrap, and a bubblewrap that may make namespaces");
    }
    can
}

pub(crate) fn has_gpu(vendor: &str) -> bool {
    Path::new(if vendor == "nvidia" { "/dev/nvidia0" } else { "/dev/kfd" }).exists()
}

/// Returns a `kernelyard.toml` that builds by running a shell script, so that it needs no
/// toolchain.
pub(crate) fn scripted(rest: &str, script: &str) -> String {
    format!("{rest}\n[discover]\ncommand = []\n[compile]\ncommand = ['sh', '-c', '''{script}''']\n")
}

/// Returns a script that fails as if in a network outage, which the node can confirm. Its host name
/// exceeds the limit of 63 characters per label, so no name server is contacted.
pub(crate) fn outage() -> String {
    format!("echo 'curl: (6) Could not resolve host: {}.invalid'; false", "x".repeat(70))
}

/// Returns whether CUDA 12 can build here. From 2.41 on, glibc's headers declare `cospi`, which
/// clashes with CUDA 12's.
pub(crate) fn can_build_with_cuda_12() -> bool {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().unwrap().stdout;
    let minor: u32 =
        String::from_utf8(answer).unwrap().trim().split('.').nth(1).unwrap().parse().unwrap();
    if minor >= 41 {
        skip("CUDA 12, which this machine's glibc is too new for");
    }
    minor < 41
}
