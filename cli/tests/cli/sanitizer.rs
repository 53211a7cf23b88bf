//! Tests `sanitizer` with the real CTest and pytest, and a stand-in for compute-sanitizer.

use serde_json::Value;

use crate::{
    manual::guide,
    yard::{Yard, assert_contains, check, list, text},
};

/// Acts on the file `behaviour` that a test may write, as the real program acts on its CUDA calls.
const STAND_IN: &str = r#"#!/bin/sh
[ "$1" != --version ] || exit 0
[ "$1 $2" = "--tool memcheck" ] || exit 9
shift 4
export BEHAVIOUR=$(mktemp)
"$@"
status=$?
case $(cat "$BEHAVIOUR") in
  overrun) printf '========= %s\n' 'Invalid __global__ read of size 4 bytes' \
    '    at scale(float *, int)+0x70 in scale.cu:6' 'ERROR SUMMARY: 1 error' ;;
  clean) echo '========= ERROR SUMMARY: 0 errors' ;;
  unsupported) echo '========= Error: Device not supported.' ;;
  *) echo '========= Error: Target application terminated before first instrumented API call'; exit 255 ;;
esac
exit $status
"#;
const FINDING: &str =
    "memcheck: Invalid __global__ read of size 4 bytes in scale(float *, int) at scale.cu:6";

/// Returns a project that uses the guide's check, with `top` before it and `keys` in it.
fn project(top: &str, keys: &str) -> Yard {
    let check = guide("gpu-tests", "sanitizer =");
    let env = "env.PATH = '${source}/bin:${env.PATH}'";
    let yard = Yard::online(&format!("{top}\n{check}gpus = 0\n{env}\n{keys}"));
    yard.write("project/bin/compute-sanitizer", STAND_IN);
    yard
}

fn outcomes(cell: &Value) -> Vec<(&str, Option<&str>)> {
    let tests = list(&check(cell, "test")["tests"]).iter();
    tests.map(|test| (text(&test["outcome"]), test["message"].as_str())).collect()
}

#[test]
fn a_finding_fails_its_test_with_the_kernel_file_and_line() {
    let yard = project("", "");
    let file = yard.read("project/kernelyard.toml").replace("[axes]", "[axes]\ncmake = 'latest'");
    yard.write("project/kernelyard.toml", &file);
    yard.write(
        "project/act",
        "#!/bin/sh\n[ -z \"$BEHAVIOUR\" ] || echo $1 >$BEHAVIOUR\n[ $1 != fail ]",
    );
    let attempt = |names: &str, status| {
        let lists = format!(
            "cmake_minimum_required(VERSION 3.18)\nproject(own NONE)\nenable_testing()\n\
             add_custom_target(flags ALL sh -c \"printenv NVCC_APPEND_FLAGS\" VERBATIM)\nforeach(name {names})\n\
             add_test(NAME ${{name}} COMMAND ${{CMAKE_SOURCE_DIR}}/act ${{name}})\nendforeach()"
        );
        yard.write("project/CMakeLists.txt", &lists);
        yard.run("run --json", status).cells().remove(0)
    };
    let cell = attempt("clean overrun host", 1);
    assert_eq!(outcomes(&cell), [("passed", None), ("failed", Some(FINDING)), ("passed", None)]);
    assert_contains(&yard.log_of(&cell), "-lineinfo");
    assert_eq!(attempt("clean host", 0)["outcome"], "passed");
    assert_eq!(attempt("clean fail", 1)["reason"], "1 of 2 tests failed: fail");
    assert_contains(text(&attempt("host", 0)["reason"]), "checked nothing");
    assert_contains(text(&attempt("unsupported", 3)["reason"]), "Device not supported");
}

#[test]
fn each_test_of_pytest_and_a_plain_command_are_checked() {
    let top = "packages = { conda = ['python=3.13'], pip = ['pytest'] }\ndiscover.command = []\ncompile.command = ['true']";
    let pytest = "command = ['pytest', '${source}', '--junitxml=${output}']\nformat = 'junit'";
    let yard = project(top, pytest);
    yard.write(
        "project/test_own.py",
        "import os, pytest\n@pytest.mark.parametrize('word', ['clean', 'overrun'])\n\
         def test_own(word):\n    open(os.environ['BEHAVIOUR'], 'w').write(word)\n",
    );
    let cell = yard.run("run --json", 1).cells().remove(0);
    assert_eq!(outcomes(&cell), [("passed", None), ("failed", Some(FINDING))]);
    let yard = project(top, "command = ['sh', '-c', 'echo overrun >$BEHAVIOUR']");
    assert_contains(text(&yard.run("run --json", 1).cells()[0]["reason"]), FINDING);
}

#[test]
fn the_real_sanitizer_is_installed_with_the_toolkit() {
    let top = "discover.command = []\ncompile.command = ['true']";
    let file = format!("{top}\n{}gpus = 0\ncommand = ['true']", guide("gpu-tests", "sanitizer ="));
    let yard = Yard::online(&file);
    let cell = yard.run("run --json", 0).cells().remove(0);
    assert_contains(&yard.log_of(&cell), "========= COMPUTE-SANITIZER");
    assert_contains(text(&cell["reason"]), "checked nothing");
}
