"""matrixgen's runner: the program that the scripts beside this folder call.

`matrixgen render` puts the text of each of the runner's modules into SOURCES, so that a project commits one file.
"""

from __future__ import annotations

import importlib
import sys
import traceback
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "matrixgen_runner"
SOURCES: dict[str, str] = {}


class Importer:
    """Compiles a module of SOURCES when it is imported, under its own name, which a traceback then shows."""

    def _file(self, name: str) -> str | None:
        path = "runner" + name.removeprefix(PACKAGE).replace(".", "/")
        return next((file for file in (f"{path}.py", f"{path}/__init__.py") if file in SOURCES), None)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        file = self._file(name) if name.partition(".")[0] == PACKAGE else None
        return ModuleSpec(name, self, origin=file, is_package=file.endswith("__init__.py")) if file else None  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        """Python's own kind of module will do."""

    def get_source(self, name: str) -> str:
        return SOURCES[self._file(name) or ""]

    def exec_module(self, module: ModuleType) -> None:
        file = f"{__file__}/{self._file(module.__name__)}"
        exec(compile(self.get_source(module.__name__), file, "exec", dont_inherit=True), vars(module))


if __name__ == "__main__":
    del sys.path[0]
    sys.meta_path.insert(0, Importer())
    sys.excepthook = traceback.print_exception  # Unlike Python's own hook, it asks the importer for source lines.
    sys.exit(importlib.import_module(f"{PACKAGE}.cli").main(sys.argv[1:]))
