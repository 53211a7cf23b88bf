//! Test fixtures that publish small conda packages and wheels, and serve a folder on loopback.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;

use crate::{
    sites::http::{self, Answer},
    yard::Yard,
};

/// Each entry is a path and the file's text, or `path -> target` and no text for a symlink.
pub(crate) type Files<'a> = &'a [(&'a str, &'a str)];

/// Returns a tar archive in which every file is executable.
pub(crate) fn archive(files: Files) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(text.len() as u64);
        if let Some((path, target)) = path.split_once(" -> ") {
            header.set_entry_type(tar::EntryType::Symlink);
            builder.append_link(&mut header, path, target).unwrap();
        } else {
            builder.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
    }
    builder.into_inner().unwrap()
}

/// Adds a package, given as `name=version=build`, to the conda channel in `folder`.
pub(crate) fn publish_conda(folder: &Path, package: &str, depends: &[&str], files: Files) {
    let [name, version, build] = package.split('=').collect::<Vec<_>>()[..] else {
        panic!("{package}")
    };
    let mut index = json!({
        "name": name, "version": version, "build": build, "build_number": build.parse::<u32>().unwrap(),
        "depends": depends, "subdir": "noarch",
    });
    let paths = files.iter().map(|(path, _)| match path.split_once(" -> ") {
        Some((path, _)) => json!({ "_path": path, "path_type": "softlink" }),
        None => json!({ "_path": path, "path_type": "hardlink" }),
    });
    let (listing, about) = (
        json!({ "paths": paths.collect::<Value>(), "paths_version": 1 }).to_string(),
        index.to_string(),
    );
    let mut packed = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    packed
        .write_all(&archive(
            &[files, &[("info/index.json", &about), ("info/paths.json", &listing)]].concat(),
        ))
        .unwrap();
    let (bytes, file, folder) = (
        packed.finish().unwrap(),
        format!("{name}-{version}-{build}.tar.bz2"),
        folder.join("noarch"),
    );
    index["size"] = json!(bytes.len());
    index["sha256"] = json!(hex::encode(Sha256::digest(&bytes)));

    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(&file), bytes).unwrap();
    let repodata = fs::read(folder.join("repodata.json")).unwrap_or_else(|_| b"{}".to_vec());
    let mut repodata: Value = serde_json::from_slice(&repodata).unwrap();
    repodata["packages"][file] = index;
    fs::write(folder.join("repodata.json"), repodata.to_string()).unwrap();
}

/// Adds a wheel to the index in `folder`. Like AMD's wheels, it depends on a package that is no wheel.
pub(crate) fn publish_wheel(folder: &Path, name: &str, version: &str, files: &[(&str, &[u8])]) {
    let stem = format!("{}-{version}", name.replace('-', "_"));
    let (folder, file) = (folder.join(name), format!("{stem}-py3-none-any.whl"));
    fs::create_dir_all(&folder).unwrap();
    let mut wheel = zip::ZipWriter::new(fs::File::create(folder.join(&file)).unwrap());
    let about = [
        (
            "METADATA",
            format!(
                "Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Dist: rocm\n"
            ),
        ),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".to_owned()),
        ("RECORD", String::new()),
    ];
    let about =
        about.iter().map(|(name, text)| (format!("{stem}.dist-info/{name}"), text.as_bytes()));
    for (path, bytes) in files.iter().map(|(path, bytes)| ((*path).to_owned(), *bytes)).chain(about)
    {
        wheel
            .start_file(path, zip::write::SimpleFileOptions::default().unix_permissions(0o755))
            .unwrap();
        wheel.write_all(bytes).unwrap();
    }
    wheel.finish().unwrap();
    fs::write(folder.join("index.html"), format!("<a href=\"{file}\">{file}</a>")).unwrap();
}

/// Serves the files in a folder until it is dropped.
pub(crate) struct FileServer {
    pub url: String,
    _runtime: Runtime,
}

impl FileServer {
    pub(crate) fn start(folder: PathBuf) -> Self {
        Self::with_authorization(folder, "")
    }

    /// The server refuses a request whose `Authorization` header is not `expected`.
    pub(crate) fn with_authorization(folder: PathBuf, expected: &'static str) -> Self {
        let (listener, url) = http::listen();
        let answer = move |request: http::Request| {
            if request.header("authorization") != expected {
                return Answer::text(401, "");
            }
            let path = folder.join(request.uri.path().trim_start_matches('/'));
            let (path, kind) = if path.is_dir() {
                (path.join("index.html"), "text/html")
            } else {
                (path, "application/octet-stream")
            };
            match fs::read(path) {
                Ok(body) => {
                    Answer { status: 200, body, ..Answer::default() }.header("content-type", &kind)
                }
                Err(_) => Answer::text(404, ""),
            }
        };
        Self { url, _runtime: http::serve(listener, answer) }
    }
}

impl Yard {
    /// Replaces the line of the agents' sources file that is for the same source as `line`.
    pub(crate) fn set_source(&self, line: &str) {
        let old = self.read("sources.toml");
        let kept = old.lines().filter(|old| old.split(' ').next() != line.split(' ').next());
        self.write("sources.toml", &kept.chain([line]).collect::<Vec<_>>().join("\n"));
    }

    #[track_caller]
    pub(crate) fn assert_nothing_is_installed(&self) {
        assert_eq!([self.list("cache/toolchains"), self.list("cache/staging")].concat(), [""; 0]);
    }
}
