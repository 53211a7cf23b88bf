"""The pytest plugin through which kernelyard lists, selects and wraps tests."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest
from _pytest.junitxml import mangle_test_address

# The variables are removed, so that they do not reach a pytest that a test starts.
LISTING = os.environ.pop("KERNELYARD_TEST_LIST", None)
SETTINGS_FILE = os.environ.pop("KERNELYARD_TEST_SETTINGS", None)
SETTINGS = json.loads(Path(SETTINGS_FILE).read_text()) if SETTINGS_FILE else {}


# pytest has put its own finder first, which would find the wheel's copy of a test.
if "kernelyard_finder" in sys.modules:
    sys.meta_path.insert(0, sys.modules["kernelyard_finder"].TestsFromSource())


def name_of(item: pytest.Item) -> str:
    """Returns the name that the test has in a JUnit report."""
    return ".".join(mangle_test_address(item.nodeid))


def pytest_configure(config: pytest.Config) -> None:
    # The workers of pytest-xdist would collect every test, and start none through the wrapper.
    if LISTING or SETTINGS:
        config.option.dist = "no"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    if SETTINGS.get("only") is not None:
        only = set(SETTINGS["only"])
        items[:] = [item for item in items if name_of(item) in only]
    if LISTING:
        Path(LISTING).write_text(json.dumps([name_of(item) for item in items]))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Any:
    report = (yield).get_result()
    if "reports" in SETTINGS:
        hook = item.config.hook
        data = hook.pytest_report_to_serializable(config=item.config, report=report)
        with open(SETTINGS["reports"], "a") as file:
            print(json.dumps(data, default=str), file=file)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> bool | None:
    """Runs the test in a wrapped process of its own, and takes over its reports."""
    if not SETTINGS.get("wrapper"):
        return None
    config, name = item.config, name_of(item)
    with tempfile.TemporaryDirectory() as folder:
        reports, settings = Path(folder, "reports"), Path(folder, "settings")
        reports.touch()
        settings.write_text(json.dumps({"only": [name], "reports": str(reports)}))
        command = [sys.executable, "-m", "pytest", *config.invocation_params.args]
        process = subprocess.run(
            ["sh", SETTINGS["wrapper"], name, *command, f"--junitxml={folder}/report"],
            cwd=config.invocation_params.dir,
            env={**os.environ, "KERNELYARD_TEST_SETTINGS": str(settings)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        # The wrapper may have run the test twice, and the last run counts.
        lines = map(json.loads, reports.read_text().splitlines())
        phases = {data["when"]: data for data in lines}
    hook = config.hook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for data in phases.values():
        report = hook.pytest_report_from_serializable(config=config, data=data)
        hook.pytest_runtest_logreport(report=report)
    if "teardown" not in phases:
        output = process.stdout.decode(errors="replace")
        crash = pytest.TestReport(
            item.nodeid, item.location, {}, "failed", output, "teardown"
        )
        hook.pytest_runtest_logreport(report=crash)
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
