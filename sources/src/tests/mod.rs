//! Tests of snapshots, on real folders and real git repositories.

mod commits;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use tempfile::TempDir;

use crate::{Digest, Error, MAX_FILE_BYTES, Manifest, Snapshot};

fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| write(&root, name, text));
    root
}

fn write(root: &TempDir, name: &str, text: &str) {
    let path = root.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn git(root: &Path, arguments: &str) -> String {
    let output = Command::new("git")
        .args(
            "-c user.name=test -c user.email=test@invalid -c protocol.file.allow=always".split(' '),
        )
        .args(arguments.split(' '))
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .current_dir(root)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn commit_all(root: &TempDir) {
    for command in ["init --initial-branch=main", "add --all", "commit --message=all"] {
        git(root.path(), command);
    }
}

fn names(root: &Path) -> Vec<String> {
    Snapshot::take(root, &[]).unwrap().manifest.entries.into_keys().collect()
}

#[test]
fn edits_and_new_files_are_in_and_ignored_files_are_out() {
    let root =
        tree(&[(".gitignore", "build/\n*.o\n"), ("a.cu", "old"), ("gone.cu", ""), ("blob.o", "")]);
    git(root.path(), "init --initial-branch=main");
    git(root.path(), "add --force blob.o");
    commit_all(&root);
    let clean = Snapshot::take(root.path(), &[]).unwrap().head.unwrap();
    assert_eq!((clean.git_ref.as_deref(), clean.dirty), (Some("refs/heads/main"), false));

    for (name, text) in [("a.cu", "new"), ("new file.cu", ""), ("build/x", ""), ("a.o", "")] {
        write(&root, name, text);
    }
    fs::remove_file(root.path().join("gone.cu")).unwrap();
    assert_eq!(names(root.path()), [".gitignore", "a.cu", "blob.o", "new file.cu"]);
    let edited = Snapshot::take(root.path(), &[]).unwrap();
    assert!(edited.blobs().contains_key(&Digest::of(b"new")));
    assert!(edited.head.unwrap().dirty);
}

#[test]
fn a_subfolder_obeys_the_rules_above_it_and_submodules_are_kept() {
    let library = tree(&[("lib.h", "")]);
    commit_all(&library);
    let root = tree(&[(".gitignore", "*.log\n"), ("gpu/a.cu", ""), ("gpu/a.log", "")]);
    commit_all(&root);
    git(root.path(), &format!("submodule add {} gpu/lib", library.path().display()));
    assert_eq!(names(&root.path().join("gpu")), ["a.cu", "lib/lib.h"]);
}

#[test]
fn a_tree_hashes_the_same_with_and_without_git() {
    let files = [(".gitignore", "*.o\n"), ("src/a.cu", "a"), ("src/a.o", "")];
    let (loose, committed) = (tree(&files), tree(&files));
    commit_all(&committed);
    let (loose, committed) = (
        Snapshot::take(loose.path(), &[]).unwrap(),
        Snapshot::take(committed.path(), &[]).unwrap(),
    );
    assert_eq!(loose.manifest.encode(), committed.manifest.encode());
    assert_eq!(loose.head, None);
}

#[test]
fn unpacking_restores_modes_and_links() {
    let root = tree(&[("run.sh", "#!/bin/sh"), ("src/a.cu", "a"), ("state/db", "")]);
    fs::set_permissions(root.path().join("run.sh"), fs::Permissions::from_mode(0o700)).unwrap();
    symlink("../run.sh", root.path().join("src/inside")).unwrap();
    symlink("../../elsewhere", root.path().join("src/outside")).unwrap();
    let snapshot = Snapshot::take(root.path(), &[&root.path().join("state")]).unwrap();
    assert_eq!(
        snapshot.links_that_leave().collect::<Vec<_>>(),
        [("src/outside", "../../elsewhere")]
    );

    let (blobs, copy) = (tree(&[]), tree(&[]));
    for (digest, path) in snapshot.blobs() {
        fs::copy(path, blobs.path().join(digest.as_str())).unwrap();
    }
    Manifest::decode(&[snapshot.manifest.encode()])
        .unwrap()
        .unpack(blobs.path(), copy.path())
        .unwrap();
    assert_eq!(Snapshot::take(copy.path(), &[]).unwrap().manifest, snapshot.manifest);
    assert_eq!(
        copy.path().join("src/inside").metadata().unwrap().permissions().mode() & 0o777,
        0o755
    );
    assert!(!copy.path().join("state").exists());
}

#[test]
fn a_manifest_cannot_reach_outside_its_folder() {
    let file = format!(r#"{{"file":"{}"}}"#, Digest::of(b""));
    let decode = |entries: &str| Manifest::decode(&[format!(r#"{{"entries":{{{entries}}}}}"#)]);
    assert!(decode(&format!(r#""a/b":{file}"#)).is_ok());
    for entries in [
        format!(r#""../a":{file}"#),
        format!(r#""/a":{file}"#),
        format!(r#""a":{{"link":"/tmp"}},"a/b":{file}"#),
        r#""a":{"file":"../../secret"}"#.to_owned(),
    ] {
        assert!(matches!(decode(&entries), Err(Error::Malformed(_))), "{entries}");
    }
}

#[test]
fn a_file_past_the_limit_is_named() {
    let root = tree(&[]);
    fs::File::create(root.path().join("weights.bin")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    let error = Snapshot::take(root.path(), &[]).unwrap_err().to_string();
    assert!(error.contains("weights.bin is larger than 256 MiB"), "{error}");
}

#[test]
fn ignore_patterns_mean_what_they_mean_to_git() {
    let patterns =
        "\u{feff}*.{cu,h}\r\n{open\nlog[[:digit:]]\n[{]x\n\\{y\\}\nodd[\n/top\nbuild/\n*.o\n";
    let files =
        "a.cu a.h a.{cu,h} {open log1 logs {x {y} odd[ top sub/top build/a sub/build a.o sub/b.o";
    let mut files: Vec<_> = files.split(' ').map(|name| (name, "")).collect();
    files.extend([(".gitignore", patterns), ("sub/.gitignore", "!b.o")]);
    let root = tree(&files);
    let loose = names(root.path());
    assert!(loose.contains(&"a.cu".to_owned()) && !loose.contains(&"a.{cu,h}".to_owned()));
    git(root.path(), "init");
    let gits = || git(root.path(), "ls-files --others --exclude-standard");
    assert_eq!(loose, gits().lines().collect::<Vec<_>>());
    write(&root, ".git/info/exclude", "logs\n*.{h}");
    assert_eq!(names(root.path()), gits().lines().collect::<Vec<_>>());
}

#[test]
fn a_file_that_changes_after_the_snapshot_is_sent_as_it_is_then() {
    let root = tree(&[("a.log", "same"), ("b.cu", "same"), ("gone", "brief")]);
    commit_all(&root);
    let mut snapshot = Snapshot::take(root.path(), &[]).unwrap();
    write(&root, "a.log", "longer");
    fs::remove_file(root.path().join("gone")).unwrap();
    let mut sent = BTreeMap::new();
    let wanted = snapshot.blobs().into_keys().collect();
    snapshot.read_blobs(wanted, |digest, blob| sent.insert(digest, blob).is_none()).unwrap();
    assert_eq!(snapshot.manifest, Snapshot::take(root.path(), &[]).unwrap().manifest);
    assert_eq!(
        sent,
        [&b"longer"[..], b"same"].map(|blob| (Digest::of(blob), blob.to_vec())).into()
    );
    assert!(snapshot.head.unwrap().dirty);
}
