//! Tests Python packages with real back ends, and with the examples of their guide.

use std::process::Command;

use itertools::Itertools;

use crate::{
    engines::succeed,
    manual::guide,
    yard::{
        Yard, assert_contains, can_make_roots, check, commit, example, git, has_gpu, list, text,
    },
};

const PYTHON: &str = "build_system = 'python'\naxes.python = '3.13'\n";
const MODULE: &str = r#"#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native"};
PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
"#;

fn copy_of_wheel(file: &str) -> Yard {
    let yard = Yard::online("");
    succeed(Command::new("cp").arg("-rT").args([example("wheel"), yard.path("project")]));
    yard.write("project/kernelyard.toml", file);
    yard
}

/// Returns a setuptools project with one extension, which takes its version from git.
fn setuptools_project(file: &str) -> Yard {
    let yard = Yard::online(file);
    yard.write(
        "project/pyproject.toml",
        "build-system = { requires = ['setuptools', 'setuptools-scm'], build-backend = 'setuptools.build_meta' }\n\
         project = { name = 'own', dynamic = ['version'], optional-dependencies.test = ['six'] }\n[tool.setuptools_scm]",
    );
    yard.write(
        "project/setup.py",
        "from setuptools import *\nsetup(packages=['own'], ext_modules=[Extension('own._native', ['native.c'])])",
    );
    yard.write("project/native.c", MODULE);
    yard.write("project/own/__init__.py", "from . import _native");
    commit(&yard);
    git(&yard, "project", "tag v1.4");
    yard
}

#[test]
fn a_cuda_wheel_is_built_for_two_pythons() {
    let yard = copy_of_wheel(&guide("python", "artifacts ="));
    let cells = yard.run("run --json", 0).cells();
    assert_eq!(cells.len(), 2);
    for (cell, tag) in cells.iter().zip(["cp310", "cp313"]) {
        assert_eq!(cell["outcome"], if has_gpu("nvidia") { "passed" } else { "built" });
        assert_eq!(check(cell, "install")["outcome"], "passed");
        assert_contains(text(&cell["facts"]["artifacts"][0]["path"]), tag);
        assert_contains(text(&check(cell, "compile")["kernels"][0]["name"]), "scale");
    }
    let again = yard.run("run --json --where python=3.13", 0).cells().remove(0);
    assert_contains(&yard.log_of(&again), "[the compiler cache had 4 of 4 files]");
}

#[test]
fn a_wheel_is_built_without_a_network_in_one_system_and_tested_in_another() {
    if !can_make_roots() {
        return;
    }
    let rest = "axes.os = 'debian-12'\ndiscover.options = ['-DSCALE_FAULT=cpu-only']\n\
                test.with.os = 'debian-13'";
    let yard = copy_of_wheel(&format!("{PYTHON}{rest}"));
    commit(&yard);
    yard.write("project/README", "An edit.");
    let cells = yard.run("gate --base main --untrusted --json", 0).cells();
    assert_eq!(cells.iter().map(|cell| text(&cell["change"])).join(" "), "none none");
    let cells = yard.run("show latest --json", 0).cells();
    assert_eq!(list(&check(&cells[1], "test")["tests"]).len(), 3);
}

#[test]
fn options_reach_cmake_and_pip() {
    let yard =
        copy_of_wheel(&guide("python", "FORCE_CUDA").replacen('\n', "\naxes.python = '3.13'\n", 1));
    let lists = "cmake_minimum_required(VERSION 3.26)\nproject(own NONE)\n\
                 message(FATAL_ERROR \"<${WITH_NCCL} ${CMAKE_BUILD_TYPE} $ENV{FORCE_CUDA}>\")";
    yard.write("project/CMakeLists.txt", lists);
    assert_contains(&yard.log_of(&yard.run("run --json", 1).cells()[0]), "<OFF Debug 1>");
}

#[test]
fn pytest_runs_in_shards_on_the_installed_wheel_whose_version_is_from_git() {
    let yard = setuptools_project(&format!("{PYTHON}[[test]]\nshards = 2"));
    yard.write(
        "project/tests/test_own.py",
        "import importlib.metadata, importlib.util, own, six\n\
         def test_installed(): assert 'site-packages' in own.__file__\n\
         def test_version(): assert importlib.metadata.version('own') == '1.5'\n\
         def test_clean(): assert not importlib.util.find_spec('setuptools_scm')\n\
         def test_bad(): assert 3 == 4\n",
    );
    commit(&yard);
    git(&yard, "project", "tag v1.5");
    let cell = yard.run("run --json", 1).cells().remove(0);
    assert_eq!(cell["reason"], "1 of 4 tests failed: tests.test_own.test_bad");
}

#[test]
fn the_source_never_fills_a_gap_in_the_wheel() {
    let tests = "test = [{}, { command = ['python', '-c', 'import acme.core.left_out'] }]";
    let yard = Yard::online(&format!("{PYTHON}{tests}"));
    let attempt = |packages: &str, status| {
        let project = format!(
            "project = {{ name = 'own', version = '1' }}\ntool.setuptools.packages = [{packages}]"
        );
        yard.write("project/pyproject.toml", &project);
        let cell = yard.run("run --json", status).cells().remove(0);
        list(&cell["checks"])[2..].iter().map(|check| text(&check["outcome"])).join(" ")
    };
    // `acme` is a namespace package, and the tests lie inside one of its packages.
    for folder in ["core", "core/left_out", "core/tests", "extra"] {
        yard.write(&format!("project/acme/{folder}/__init__.py"), "");
    }
    yard.write("project/conftest.py", "");
    yard.write("project/acme/script.py", "raise SystemExit('a script is not to be imported')");
    yard.write("project/acme/core/tests/test_own.py", "def test_extra(): import acme.extra");
    assert_eq!(
        attempt("'acme', 'acme.core', 'acme.core.left_out', 'acme.extra'", 0),
        "passed passed passed"
    );
    assert_eq!(attempt("'acme.core'", 1), "passed failed failed");
    assert_eq!(attempt("", 1), "failed not-run not-run");
}

#[test]
fn tests_may_lie_inside_the_package_and_libraries_may_be_alternatives() {
    let yard = setuptools_project(&format!("{PYTHON}[[test]]"));
    yard.write(
        "project/setup.py",
        "from setuptools import *\nsetup(packages=['own'], ext_modules=[Extension(f'own.{name}', ['native.c']) for name in 'ab'])",
    );
    let clash = "#include <stdlib.h>\n__attribute__((constructor)) void start(void) {\n\
                 if (getenv(\"LOADED\")) abort();\nputenv(\"LOADED=1\"); }";
    yard.write("project/native.c", clash);
    yard.write("project/own/__init__.py", "");
    yard.write("project/own/tests/__init__.py", "");
    for name in ["test_shipped", "tests/test_not_shipped"] {
        let test = "import own\ndef test_own(): assert 'site-packages' in own.__file__";
        yard.write(&format!("project/own/{name}.py"), test);
    }
    let cell = yard.run("run --json", 0).cells().remove(0);
    assert_eq!(list(&check(&cell, "test")["tests"]).len(), 2);
}

#[test]
fn a_wheel_that_imports_what_it_does_not_require_fails_and_is_bisected() {
    let yard = setuptools_project(PYTHON);
    yard.write("project/own/__init__.py", "import six");
    let culprit = commit(&yard);
    commit(&yard);
    let cell = yard.run("run --json", 1).cells().remove(0);
    assert_eq!(check(&cell, "install")["diagnosis"]["rule"], "wheel-lacks-module");
    let answer = yard.run("bisect --axis commit --from v1.4 --to HEAD --json", 0).json();
    assert_contains(&culprit, text(&answer["boundaries"][0]["after"]));
}

#[test]
fn blame_finds_the_python_and_a_cure_is_confirmed() {
    let rule = "[[rule]]\nname = 'old'\ncause = 'source-error'\npatterns = ['needs the old way']\n\
                cure = [{ env.CFLAGS = '-DOLD_WAY' }]";
    let yard = setuptools_project(&format!(
        "build_system = 'python'\naxes.python = ['3.10', '3.13']\n{rule}"
    ));
    let guard = "#if PY_MINOR_VERSION < 11 && !defined OLD_WAY\n#error needs the old way\n#endif\n";
    yard.write("project/native.c", &format!("{MODULE}{guard}"));
    let cells = yard.run("run --cure --json", 1).cells();
    assert_eq!(cells[0]["diagnosis"]["cures"][0]["confirmed"], true, "{:#}", cells[0]);
    let blame = yard.run("blame latest --json", 0).json();
    assert_eq!(list(&blame["findings"][0]["when"]["python"]), ["3.10"]);
}

#[test]
fn init_reads_a_meson_project_which_then_passes() {
    let yard = Yard::online("");
    std::fs::remove_file(yard.path("project/kernelyard.toml")).unwrap();
    yard.write(
        "project/pyproject.toml",
        "build-system = { requires = ['meson-python'], build-backend = 'mesonpy' }\n\
         project = { name = 'own', version = '1', requires-python = '>=3.13' }",
    );
    yard.write(
        "project/meson.build",
        "project('own', 'c')\nimport('python').find_installation(pure: false).extension_module('_native', 'native.c', install: true)",
    );
    yard.write("project/native.c", MODULE);
    yard.write("project/tests/test_own.py", "def test_import(): import _native");
    yard.run("init", 0);
    assert_eq!(yard.run("run --json", 0).outcomes(), ["3.13 passed"]);
}

#[test]
fn pytorch_gets_the_build_that_fits_the_toolkit_or_says_that_there_is_none() {
    let file = guide("python", "torch =").replace("\"cuda-12.8\"", "'cuda-12.8', 'cuda-13.2'");
    let plan = Yard::offline(&file).run("plan --json", 0).json();
    let pairs = list(&plan["cells"]).iter().map(|cell| {
        format!("{} {}", text(&cell["resolved"]["torch"]), text(&cell["axes"]["toolkit"]))
    });
    assert_eq!(pairs.collect_vec(), ["2.8.0 cuda-12.8", "2.10.0 cuda-12.8", "2.10.0 cuda-13.2"]);
    assert_contains(
        text(&plan["excluded"][0]["reason"]),
        "PyTorch 2.8.0 has no build for cuda-13.2",
    );
}

#[test]
#[ignore = "installs 4 GB of PyTorch; scripts/test --all runs it"]
fn an_extension_is_built_with_the_cells_pytorch() {
    let yard = Yard::online(&guide("python", "torch ="));
    yard.write(
        "project/pyproject.toml",
        "build-system = { requires = ['setuptools', 'torch==2.7.1'], build-backend = 'setuptools.build_meta' }\n\
         project = { name = 'own', version = '1', dependencies = ['torch'] }",
    );
    yard.write(
        "project/setup.py",
        "import setuptools, torch\nfrom torch.utils.cpp_extension import *\nassert torch.__version__.startswith('2.10')\n\
         setuptools.setup(ext_modules=[CUDAExtension('_native', ['native.cu'])], cmdclass={'build_ext': BuildExtension})",
    );
    yard.write("project/native.cu", &format!("{MODULE}__global__ void nothing() {{}}"));
    let run = || yard.run("run --where torch=2.10 --json", 0).cells().remove(0);
    assert_eq!(check(&run(), "install")["outcome"], "passed");
    assert_contains(&yard.log_of(&run()), "[the compiler cache had 1 of 1 files]");
}
