//! A bare copy of as much of a repository elsewhere as has been asked for.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use url::Url;

use crate::{Commits, Digest, Error, git};

/// The password never shows on a command line, and git asks for it only for the repository's own host.
const HELPER: &str = r#"!f() { printf 'username=%s\npassword=%s\n' "$KERNELYARD_GIT_USER" "$KERNELYARD_GIT_PASSWORD"; }; f"#;

const USUAL_LIMIT: &str = "2m";
const FETCH_LIMIT: &str = "60m";
/// The exit status of `timeout`.
const TIMED_OUT: i32 = 124;

const SETTINGS: [(&str, &str); 4] = [
    // A server that falls silent is given up.
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "120"),
    ("gc.autoDetach", "false"),
    ("maintenance.autoDetach", "false"),
];

pub struct Login {
    pub user: String,
    pub password: String,
}

pub struct Mirror {
    pub(crate) path: PathBuf,
    pub(crate) url: Url,
    login: Option<Login>,
}

/// The branches and tags, as they are just now.
#[derive(Clone, Debug, Default)]
pub struct Refs {
    /// The default branch, in full.
    pub head: Option<String>,
    /// By their full names.
    pub commits: BTreeMap<String, String>,
}

impl Mirror {
    /// Makes `path` if need be, and reaches out for nothing yet.
    pub fn open(path: &Path, url: Url, login: Option<Login>) -> Result<Self, Error> {
        fs::create_dir_all(path).map_err(Error::at(path))?;
        let mirror = Self { path: path.to_owned(), url, login };
        mirror.git(&mirror.url, &["init", "--quiet", "--bare"], USUAL_LIMIT)?;
        Ok(mirror)
    }

    pub fn commits(&self) -> Commits<'_> {
        Commits(&self.path)
    }

    pub fn list(&self) -> Result<Refs, Error> {
        let wanted =
            ["ls-remote", "--symref", self.url.as_str(), "HEAD", "refs/heads/*", "refs/tags/*"];
        let mut refs = Refs::default();
        for (target, name) in
            self.git(&self.url, &wanted, USUAL_LIMIT)?.lines().flat_map(|it| it.split_once('\t'))
        {
            match target.strip_prefix("ref: ") {
                Some(branch) if name == "HEAD" => refs.head = Some(branch.to_owned()),
                // An annotated tag is followed by its commit.
                None if name.starts_with("refs/heads/") || name.starts_with("refs/tags/") => {
                    refs.commits.insert(name.trim_end_matches("^{}").to_owned(), target.to_owned());
                }
                _ => {}
            }
        }
        Ok(refs)
    }

    /// Gets `commit` by fetching the ref `name`, unless it is here already.
    pub fn fetch(&self, name: &str, commit: &str) -> Result<(), Error> {
        self.fetch_from(&self.url, name, commit)
    }

    pub(crate) fn fetch_from(&self, url: &Url, name: &str, commit: &str) -> Result<(), Error> {
        if self.has(commit) {
            return Ok(());
        }
        // Under a name of our own, `a` and `a/b` cannot clash. Two fetches of one would, and take turns.
        let own = Digest::of(name.as_bytes());
        let lock = self.path.join(format!("fetching-{:.3}", own.as_str()));
        let _turn =
            File::create(&lock).and_then(|it| it.lock().map(|()| it)).map_err(Error::at(&lock))?;
        let refspec = format!("+{name}:refs/kept/{own}");
        let fetch = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-write-fetch-head",
            "--end-of-options",
            url.as_str(),
            &refspec,
        ];
        self.git(url, &fetch, FETCH_LIMIT)?;
        let moved = || failure(url, &format!("{name} does not lead to the commit {commit}"));
        self.has(commit).then_some(()).ok_or_else(moved)
    }

    /// With all that it needs, which a fetch that was cut off may not have brought.
    fn has(&self, commit: &str) -> bool {
        let check =
            ["rev-list", "--objects", "--quiet", &format!("{commit}^{{commit}}"), "--not", "--all"];
        commit.bytes().all(|it| it.is_ascii_hexdigit()) && git::line(&self.path, &check).is_some()
    }

    /// `url` is what it is about.
    fn git(&self, url: &Url, arguments: &[&str], limit: &str) -> Result<String, Error> {
        // That also ends one which outlives this process.
        let mut git = Command::new("timeout");
        git.args([limit, "git"]).args(arguments).current_dir(&self.path);
        let mut settings = SETTINGS.map(|(key, value)| (key.to_owned(), value)).to_vec();
        if let Some(Login { user, password }) = &self.login {
            // The empty one drops the machine's own helpers, which might store the password.
            let key = format!("credential.{}.helper", self.url.origin().ascii_serialization());
            settings.extend([(key.clone(), ""), (key, HELPER)]);
            git.env("KERNELYARD_GIT_USER", user).env("KERNELYARD_GIT_PASSWORD", password);
        }
        git.env("GIT_CONFIG_COUNT", settings.len().to_string());
        for (at, (key, value)) in settings.into_iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{at}"), key)
                .env(format!("GIT_CONFIG_VALUE_{at}"), value);
        }
        // No submodule is to reach this machine's files or keys, unless the repository itself does.
        git.env("GIT_ALLOW_PROTOCOL", format!("https:{}", self.url.scheme()));
        let output = git.env("GIT_TERMINAL_PROMPT", "0").stdin(Stdio::null()).output();
        let output = output.map_err(|error| failure(url, &format!("cannot run git: {error}")))?;
        let [said, complaint] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        let wants_login = ["Authentication failed", "could not read Username"]
            .iter()
            .any(|it| complaint.contains(it));
        match output.status.code() {
            Some(0) => Ok(said.into_owned()),
            Some(TIMED_OUT) => Err(failure(url, &format!("git was stopped after {limit}"))),
            _ if wants_login => Err(failure(
                url,
                "it takes a login; check the URL, and that the project's `token` is good for it",
            )),
            _ => Err(failure(url, &complaint)),
        }
    }
}

fn failure(url: &Url, cause: &str) -> Error {
    let cause = cause.lines().map(str::trim).filter(|line| !line.is_empty()).take(3);
    Error::Fetch { url: url.to_string(), cause: cause.collect::<Vec<_>>().join("; ") }
}
