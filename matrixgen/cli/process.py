"""The entry point of the program, which spares a short run the work that only a long-lived process gains from."""

import gc
import importlib
import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

from matrixgen.cli import main


def _skip_pydantic_plugins() -> None:
    """Even with plug-ins turned off, pydantic's loader imports importlib.metadata: a twentieth of a render."""
    name = "pydantic.plugin._loader"

    def from_real_loader(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        del sys.modules[name]
        return getattr(importlib.import_module(name), attribute)

    sys.modules[name] = loader = ModuleType(name)
    # Should a later pydantic want more from it, it gets the real one after all.
    vars(loader).update(get_plugins=tuple, __getattr__=from_real_loader)


def program() -> NoReturn:
    # Loading libraries makes many objects and no garbage, and collecting at the usual pace costs a fifth of a render.
    gc.set_threshold(500_000)
    _skip_pydantic_plugins()
    status = main()
    # Every file is closed and stdout is flushed by now, so freeing each object would only take time.
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)
