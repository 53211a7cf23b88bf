"""Makes an environment's Python import the installed wheel, and never its source."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class InstalledOnly:
    """Finds these top-level modules only in the folder of this file."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self.names:
            return None
        spec = PathFinder.find_spec(name, [os.path.dirname(__file__)])
        if spec and spec.submodule_search_locations is not None:
            # A namespace package would otherwise take in the source's folder later.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec


class TestsFromSource:
    """Finds the tests inside an installed package in the source, since a wheel may lack them."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, *_: object
    ) -> ModuleSpec | None:
        *parents, last = name.split(".")
        is_installed = path and all(folder.startswith(sys.prefix) for folder in path)
        if not is_installed or not re.fullmatch(
            r"tests?|conftest|test_.*|.*_test", last
        ):
            return None
        source = (entry for entry in sys.path if not entry.startswith(sys.prefix))
        folders = [os.path.abspath(os.path.join(entry, *parents)) for entry in source]
        return PathFinder.find_spec(name, folders)


def install(names: list[str]) -> None:
    sys.meta_path[:0] = [InstalledOnly(names), TestsFromSource()]
