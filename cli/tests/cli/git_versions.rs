//! Tests that a build can take its version from git.

use crate::{
    manual::guide,
    yard::{Yard, assert_contains, commit, git, scripted},
};

fn log(yard: &Yard) -> String {
    yard.log_of(&yard.run("run --json", 0).cells()[0])
}

#[test]
fn git_describes_a_cells_source_as_it_does_the_checkout() {
    let script = r#"cd ${source}; echo "<$(git describe --dirty) $KERNELYARD_TAG>""#;
    let yard = Yard::offline(&scripted("", script));
    yard.write("project/code", "first");
    commit(&yard);
    git(&yard, "project", "tag -a v1.2 -m release");
    assert_contains(&log(&yard), "<v1.2 v1.2>");
    commit(&yard);
    assert_contains(&log(&yard), &format!("<{} >", git(&yard, "project", "describe")));
    yard.write("project/code", "second");
    assert_contains(&log(&yard), &format!("<{}-dirty >", git(&yard, "project", "describe")));
}

#[test]
fn a_cell_gets_the_commit_but_no_remote_and_no_earlier_file() {
    let script = "cd ${source}; git remote -v; git show HEAD~:code; cat .git/config; true";
    let discover = format!("{}command = ['echo']\n", guide("dependencies", "KERNELYARD_COMMIT"));
    let yard = Yard::offline(&format!("{discover}[compile]\ncommand = ['sh', '-c', '{script}']"));
    yard.write("project/code", "removed-password");
    commit(&yard);
    yard.write("project/code", "clean");
    let head = commit(&yard);
    git(&yard, "project", "remote add origin https://user:remote-password@example.org/own.git");
    let log = log(&yard);
    assert_contains(&log, &format!("\n-DREVISION={head}\n"));
    assert!(!log.contains("-password"), "{log}");
}

#[test]
fn a_submodule_has_its_git_folder_on_both_sides_of_a_gate() {
    let script = "cd ${source}/extern && test -e .git && git describe --tags | grep -x v3";
    let yard = Yard::offline(&scripted("", script));
    yard.write("extern/code", "code");
    for arguments in ["init -q", "add .", "commit -q -m first", "tag v3"] {
        git(&yard, "extern", arguments);
    }
    commit(&yard);
    git(&yard, "project", "submodule add -q ../extern extern");
    commit(&yard);
    yard.run("run", 0);
    git(&yard, "project", "checkout -q -b change");
    yard.write("project/kernelyard.toml", &scripted("", &format!("{script}; false")));
    assert_eq!(yard.run("gate --base main --json --fresh", 1).cells()[0]["change"], "new");
}
