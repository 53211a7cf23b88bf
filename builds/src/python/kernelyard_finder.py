"""Makes an environment's Python import the installed wheel, and never its source."""

from __future__ import annotations

import os
import sys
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


def install(names: list[str]) -> None:
    sys.meta_path.insert(0, InstalledOnly(names))
