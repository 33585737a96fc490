"""Install a toolkit, or any other program, from a conda channel."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from . import programs
from .context import Context
from .log import StopError, say
from .state import State


def _client(context: Context) -> str:
    if found := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        return found
    # Each stage of a build imports this module in a new process, and Python's HTTP client is slow to import.
    from .download import download

    program = context.toolchain / ("micromamba.exe" if context.plan.windows else "micromamba")
    url = os.environ.get("MATRIXGEN_MICROMAMBA") or context.plan.toolchain.micromamba
    download(f"{url}.sha256", context.work / "sha256")
    download(url, program, (context.work / "sha256").read_text("ascii", "replace")[:64].lower())
    program.chmod(0o755)
    return str(program)


def create(context: Context, prefix: Path, specs: Sequence[str], problem: str) -> None:
    """An environment cannot be moved, so it is made in place and removed again on failure."""
    if (prefix / "complete").exists():
        return
    pins = context.plan.toolchain
    command = [_client(context), "create", "--yes", "--prefix", str(prefix), "--override-channels"]
    shutil.rmtree(prefix, ignore_errors=True)
    say(f"installing {' '.join(specs)}")
    try:
        # CONDA_OVERRIDE_CUDA stands in for the driver, which a build machine lacks.
        programs.output(
            [*command, "--channel", pins.channel, *specs], problem, {"CONDA_OVERRIDE_CUDA": pins.cuda_minor}
        )
    except BaseException:
        shutil.rmtree(prefix, ignore_errors=True)
        raise
    (prefix / "complete").touch()


def prefix_of(context: Context) -> Path:
    """conda's GCC cannot link from a path with spaces, so such a project's toolkit goes to the user's cache."""
    prefix = context.toolchain / context.plan.toolchain.key
    if context.plan.windows or not re.search(r"\s", str(prefix)):
        return prefix
    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "matrixgen", prefix.name)
    if re.search(r"\s", str(prefix)):
        raise StopError("set MATRIXGEN_TOOLCHAIN to a folder without spaces, which conda's GCC needs")
    return prefix


def install(context: Context) -> Path:
    prefix, state, folder = prefix_of(context), State(context), context.plan.platform.toolkit_folder
    create(context, prefix, context.plan.toolchain.conda_specs, "conda could not install the toolchain")
    home = prefix / "Library" if context.plan.windows else prefix
    state.remember("CUDA_HOME", home)
    state.remember("CUDNN_HOME", home)
    if context.plan.windows:
        state.prepend("PATH", home / "bin", home / "bin" / folder)
    else:
        state.prepend("PATH", home / "bin")
        state.prepend("CPATH", home / "targets" / folder / "include")
        state.prepend("LIBRARY_PATH", home / "targets" / folder / "lib")
    return prefix


def add_folders_for_msvc(context: Context) -> None:
    """Those that activating the environment would add. They go after Visual Studio's own."""
    home, state, folder = prefix_of(context) / "Library", State(context), context.plan.platform.toolkit_folder
    state.append(
        "INCLUDE", home / "include", home / "include/targets" / folder, home / f"include/targets/{folder}/cccl"
    )
    state.append("LIB", home / "lib", home / "lib" / folder)
