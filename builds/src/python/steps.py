"""The Python side of a cell's steps. It needs only the standard library and pip."""

from __future__ import annotations

import ctypes
import importlib
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterator
from pathlib import Path

# Folders that some wheels have by mistake, and that the tests must import from the source.
NOT_FOR_USERS = {"test", "tests", "testing", "benchmarks", "docs", "examples"}
# The file in an environment that lists the wheel's modules and libraries.
RECORD = "kernelyard-wheel.json"


def link_entries(source: Path, target: Path) -> None:
    """Links the entries of `source` into `target`, and merges folders that both have.

    A library then finds its neighbours by a relative path, as if pip had installed
    them all in one place.
    """
    for entry in source.iterdir():
        own = target / entry.name
        if not os.path.lexists(own):
            own.symlink_to(entry)
        elif (
            own.is_dir()
            and not own.is_symlink()
            and not entry.name.endswith(".dist-info")
            and entry.is_dir()
        ):
            link_entries(entry, own)


def make_environment(folder: str, requirements: str, wheels: str | None = None) -> None:
    """Makes a virtual environment with these installed requirements, and any wheel."""
    shutil.rmtree(folder, ignore_errors=True)
    venv.create(folder, system_site_packages=True, symlinks=True)
    python = Path(folder, "bin", "python")
    site = next(Path(folder).glob("lib/python*/site-packages"))
    if wheels is None:
        restore_git_objects()
    else:
        install_wheel(python, site, wheels)
    link_entries(Path(requirements), site)
    own_site = Path(sysconfig.get_path("purelib"))
    for name in ("nvidia", "torch"):
        if (own_site / name).is_dir() and not (site / name).exists():
            (site / name).symlink_to(own_site / name)
    # A script names the Python that installed it, which is not this environment's.
    for program in (
        *Path(requirements).glob("bin/*"),
        *Path(sys.prefix).glob("bin/pytest"),
    ):
        own = Path(folder, "bin", program.name)
        first, _, rest = program.read_bytes().partition(b"\n")
        if own.exists():
            continue
        if first.startswith(b"#!") and b"python" in first + rest[:200]:
            own.write_bytes(b"#!/usr/bin/env python\n" + rest)
            own.chmod(0o755)
        else:
            own.symlink_to(program)


def restore_git_objects() -> None:
    """Adds the files to a snapshot's repository, because setuptools-scm runs `git archive`."""
    if Path(".git").is_dir() and shutil.which("git"):
        script = "git ls-files | git hash-object -w --stdin-paths"
        subprocess.run(script, shell=True, capture_output=True, check=False)


def install_wheel(python: Path, site: Path, wheels: str) -> None:
    files = sorted(map(str, Path(wheels).glob("*.whl")))
    if not files:
        sys.exit(f"error: the build has left no wheel in {wheels}")
    pip = ["-m", "pip", "install", "--no-deps", "--no-index", "--ignore-installed"]
    if subprocess.run([str(python), *pip, *files], check=False).returncode:
        sys.exit("error: pip cannot install the wheel")
    if all(entry.suffix == ".dist-info" for entry in site.iterdir()):
        sys.exit("error: the wheel is empty")
    tops = [
        entry for entry in sorted(site.iterdir()) if entry.name not in NOT_FOR_USERS
    ]
    modules = [name for entry in tops for name in modules_in(entry, site)]
    record = {
        "modules": modules,
        "metadata": [str(folder) for folder in site.glob("*.dist-info")],
    }
    Path(python.parents[1], RECORD).write_text(json.dumps(record))
    # Python runs the lines of a .pth file whenever it starts.
    names = sorted({name.split(".")[0] for name in modules})
    shutil.copy(Path(__file__).with_name("kernelyard_finder.py"), site)
    line = f"import kernelyard_finder; kernelyard_finder.install({names})\n"
    Path(site, "kernelyard.pth").write_text(line)


def modules_in(entry: Path, site: Path) -> Iterator[str]:
    """Names the module at `entry`, or the outermost packages in a namespace package."""
    stem = entry.name if entry.is_dir() else entry.name.split(".")[0]
    if not stem.isidentifier() or stem == "__pycache__":
        return
    is_compiled = entry.suffix == ".so" and is_extension(entry)
    if is_compiled or entry.suffix == ".py" or (entry / "__init__.py").exists():
        yield ".".join([*entry.parent.relative_to(site).parts, stem])
    elif entry.is_dir():
        for inner in sorted(entry.iterdir()):
            if inner.suffix == ".py":
                # It may be a script, which must not be run.
                yield ".".join(entry.relative_to(site).parts)
            elif inner.name not in NOT_FOR_USERS:
                yield from modules_in(inner, site)


def is_extension(library: Path) -> bool:
    return f"PyInit_{library.name.split('.')[0]}".encode() in library.read_bytes()


def discover(answer: str, backend: str, *backend_path: str) -> None:
    """Loads the back end, and writes the further packages that it needs to `answer`."""
    print(f"Python {sys.version.split()[0]}, with the back end {backend}", flush=True)
    if not (Path("pyproject.toml").exists() or Path("setup.py").exists()):
        sys.exit("error: the source has neither a pyproject.toml nor a setup.py")
    sys.path[:0] = [os.path.abspath(folder) for folder in backend_path]
    module, _, names = backend.partition(":")
    hooks = importlib.import_module(module)
    for name in filter(None, names.split(".")):
        hooks = getattr(hooks, name)
    needed: list[str] = getattr(hooks, "get_requires_for_build_wheel", list)()
    Path(answer).write_text("".join(f"{line}\n" for line in needed))


def import_wheel() -> None:
    """Imports the wheel's top-level and compiled modules, and loads its other libraries."""
    record = json.loads(Path(sys.prefix, RECORD).read_text())
    wheels = [importlib.metadata.Distribution.at(path) for path in record["metadata"]]
    check = [sys.executable, "-m", "pip", "check"]
    complaints = subprocess.run(check, capture_output=True, text=True, check=False)
    for wheel in wheels:
        start = f"{wheel.metadata['Name']} {wheel.version} ".lower().replace("_", "-")
        for line in complaints.stdout.splitlines():
            if line.lower().replace("_", "-").startswith(start):
                sys.exit(f"error: {line}")
    modules, libraries = record["modules"], []
    for file in (file for wheel in wheels for file in wheel.files or []):
        path = Path(file.locate())
        if file.suffix == ".so" and is_extension(path):
            modules.append(".".join([*file.parts[:-1], file.name.split(".")[0]]))
        elif file.suffix == ".so" or ".so." in file.name:
            libraries.append(path)
    # A library that links PyTorch relies on its user to have loaded that.
    if any(b"libc10.so" in library.read_bytes() for library in libraries):
        importlib.import_module("torch")
    # Other libraries may rely on what the package loads when it is imported.
    remaining = [library for library in libraries if not loads_alone(library)]
    for name in dict.fromkeys(modules):
        import_module(name)
    for library in remaining:
        ctypes.CDLL(str(library))


def loads_alone(library: Path) -> bool:
    """Loads a library in a child process, as a wheel may have alternatives that clash."""
    print(f"load {library.name}", flush=True)
    child = os.fork()
    if child:
        return os.waitpid(child, 0)[1] == 0
    try:
        ctypes.CDLL(str(library))
        os._exit(0)
    finally:
        os._exit(1)


def import_module(name: str) -> None:
    print(f"import {name}", flush=True)
    try:
        importlib.import_module(name)
    except ImportError as error:
        if "libc10.so" not in str(error) or "torch" in sys.modules:
            raise
        importlib.import_module("torch")
        importlib.import_module(name)


if __name__ == "__main__":
    action, *arguments = sys.argv[1:]
    del sys.argv[1:]
    if action == "environment":
        make_environment(*arguments)
    elif action == "discover":
        discover(*arguments)
    else:
        import_wheel()
