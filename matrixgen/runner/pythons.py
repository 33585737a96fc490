"""Find the Python to build with, make environments from it, and install the pinned tools that finish a package."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from . import programs
from .context import Context, empty_folder, fingerprint, search_path
from .programs import StopError, say, warn

_PRINT_VERSION = (
    "import sysconfig as s; print(s.get_python_version() + ('t' if s.get_config_var('Py_GIL_DISABLED') else ''))"
)

_OLDEST_MINOR = 9
# `python -m build` would prefer a project's build.py, and would need a PYTHONPATH that the backend then inherits.
_RUN_TOOL = 'import runpy, sys\n\nrunpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)\n'


@cache
def version_of(python: str) -> str:
    """As a policy spells it: 3.12, or 3.13t. Empty for a program that is not a working Python."""
    return programs.attempt([python, "-c", _PRINT_VERSION]).stdout.strip()


def version_for(context: Context) -> str:
    """The version of the build's Python, which in a dry run need not be installed."""
    if context.options.dry_run:
        return context.options.python_version or context.plan.python.default
    return version_of(context.python)


def build_flags(python: str) -> str:
    """The compiler flags that this Python was built with. Windows records none."""
    program = "import sysconfig; print(sysconfig.get_config_var('CFLAGS') or '')"
    return programs.output([python, "-c", program], "cannot ask Python for its compiler flags")


def pip_install(python: str | Path, *options: str | Path) -> list[str | Path]:
    """A job imports few of the modules that it installs. Compiling them all takes a third of the time for torch."""
    return [python, "-m", "pip", "install", "--no-compile", "--disable-pip-version-check", *options]


def minor_of(version: str) -> int:
    return int(version.partition(".")[2].rstrip("t"))


def _candidates(context: Context) -> Iterator[str]:
    asked = context.options.python_version
    version = asked or context.plan.python.default
    tag = f"cp{version.replace('.', '')}"
    if given := os.environ.get("PYTHON"):
        if not shutil.which(given) or not version_of(given):
            raise StopError(f"PYTHON is {given}, which is not a working Python")
        yield given
    yield f"/opt/python/{tag.rstrip('t')}-{tag}/bin/python"
    yield str(context.toolchain / f"python{version}/bin/python")
    if asked:
        yield f"python{asked}"
    yield from ("python", "python3") if context.plan.windows else ("python3", "python")
    yield sys.executable


def find(context: Context) -> str:
    """$PYTHON, manylinux's or the one on PATH. Where the script was given a version, only a Python of that version."""
    asked = context.options.python_version
    for path in filter(None, map(shutil.which, _candidates(context))):
        # Windows has a python.exe that only opens its app store.
        found = version_of(path)
        if found and asked in ("", found):
            return path
    raise StopError(f"found no Python {asked}; install it, or set PYTHON")


def fetch_into_manylinux(context: Context) -> None:
    """manylinux drops older Pythons, 3.13t among them, but its uv can bring them."""
    version = context.options.python_version
    in_image = os.environ.get("AUDITWHEEL_PLAT") and not os.environ.get("PYTHON")
    if version and in_image and not shutil.which(f"python{version}"):
        folder = context.toolchain / f"python{version}"
        context.call(["uv", "venv", "--quiet", "--clear", "--no-project", "--seed", "--python", version, folder])


def python_in(context: Context, environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if context.plan.windows else "bin/python")


def build_environment(context: Context, python: str) -> Path:
    return context.toolchain / f"{context.plan.toolchain.state}-python{version_of(python)}"


def nearest_variant(wanted: str, uv_help: str) -> str:
    """The CUDA minor that uv can fetch torch for: `wanted`, or else the newest before it in the same major.

    uv learns of a new variant some time after PyTorch has it. An extension works with every variant of its major,
    since they share their headers and their C++ interface.
    """
    major, _, minor = wanted.partition(".")
    known = [int(one) for one in re.findall(rf"\bcu{major}(\d)\b", uv_help) if int(one) <= int(minor)]
    return f"{major}.{max(known)}" if known else wanted


def install_torch(context: Context, python: Path, requirement: str) -> str:
    """Install the torch that was built for the target's CUDA. Returns the CUDA minor that it asked for, if any."""
    wanted, pip = context.plan.python, pip_install(python)
    if wanted.torch_index:
        # The pip that older Pythons bring discards wheels of PyTorch's index over the spelling of their names.
        context.call([*pip, "--quiet", "pip>=24"])
        context.call([*pip, "--no-cache-dir", "--index-url", wanted.torch_index, requirement])
        return wanted.torch_cuda
    if wanted.torch_on_pypi:
        context.call([*pip, "--no-cache-dir", requirement])
        return wanted.torch_cuda
    # uv knows where PyTorch keeps each CUDA variant.
    context.call([*pip, "--quiet", "uv"])
    uv = [str(python), "-m", "uv", "pip", "install"]
    variant = wanted.torch_cuda and nearest_variant(wanted.torch_cuda, programs.attempt([*uv, "--help"]).stdout)
    if variant != wanted.torch_cuda:
        warn(
            f"uv knows no torch for CUDA {wanted.torch_cuda}, so the one for {variant} stands in, whose interface is "
            "the same. For the exact one, set toolchain.torch_index."
        )
    backend = f"cu{variant.replace('.', '')}" if variant else "cpu"
    context.call([*uv, "--no-cache", "--python", str(python), "--torch-backend", backend, requirement])
    return variant


def ask_torch(python: str | Path, expression: str) -> str:
    program = f"import torch; print({expression})"
    return programs.output([python, "-I", "-W", "ignore", "-c", program], "cannot import torch")


def make_build_environment(context: Context) -> Path:
    """The Python of an environment that holds what the build needs."""
    wanted, base = context.plan.python, find(context)
    environment = build_environment(context, base)
    python = python_in(context, environment)
    if (environment / "complete").exists():
        return python
    context.call([base, "-m", "venv", "--clear", environment])
    variant = install_torch(context, python, wanted.torch) if wanted.torch else None
    context.call(pip_install(python, "--quiet", *wanted.requirements))
    if wanted.torch and (found := ask_torch(python, "torch.version.cuda or ''")) != variant:
        raise StopError(
            f"this torch is built for {f'CUDA {found}' if found else 'the CPU'}, not {variant or 'the CPU'}; "
            "set toolchain.torch_index to an index with that variant"
        )
    (environment / "complete").touch()
    return python


def real_cmake_folders(environment: Path) -> list[Path]:
    """PyPI's `cmake` is a launcher that imports its own package, which pip hides during an isolated build."""
    patterns = ("lib/*/site-packages/cmake/data/bin", "Lib/site-packages/cmake/data/bin")
    return [folder for pattern in patterns for folder in environment.glob(pattern)]


class Tools:
    def __init__(self, context: Context) -> None:
        self._context = context
        package = context.plan.wheel or context.plan.nuget
        self.requirements: Sequence[str] = package.tools if package else ()
        # The Python that builds a wheel is sure to have pip, and the runner's own is sure to be new enough.
        version = version_for(context) if context.python else ""
        fits = version and minor_of(version) >= _OLDEST_MINOR
        self.python = context.python if fits else sys.executable
        name = fingerprint(self.requirements, version if fits else sys.version_info[:2])
        self._folder = context.toolchain / f"tools-{name}"
        self._main = self._folder / "__main__.py"  # Written last, so it also says that the rest is there.

    def command(self, module: str, *arguments: str | Path) -> list[str | Path]:
        return [self.python, self._folder, module, *arguments]

    @property
    def env(self) -> dict[str, str]:
        return {"PATH": os.pathsep.join([str(self._folder / "bin"), *search_path("PATH")])}

    def install_if_needed(self) -> None:
        """Before the compile, so that a failure comes early. Tools that the build may never use wait until it does."""
        wheel = self._context.plan.wheel
        if not wheel or wheel.repair or wheel.cuda_libraries_set or wheel.bundled or wheel.sdist:
            self.install()

    def install(self) -> None:
        if not self.requirements or self._main.exists():
            return
        command = pip_install(self.python, "--quiet", "--target", self._folder, *self.requirements)
        say(f"+ {programs.spelled(command)}")
        if self._context.options.dry_run:
            return
        empty_folder(self._folder)
        try:
            programs.output(command, "cannot install the tools that finish the package")
        except StopError as error:
            if self._context.plan.wheel:
                raise
            # A NuGet build may have no package index, and needs patchelf only for some libraries.
            warn(f"{error}\nPacking will fail if a library's search path has to change.")
            return
        self._main.write_text(_RUN_TOOL, encoding="utf-8")

    def add_need(self, library: Path, name: str) -> None:
        self.install()
        programs.output(
            ["patchelf", "--add-needed", name, library], f"cannot link {name} into {library.name}", self.env
        )

    def set_search_path(self, library: Path, folders: Sequence[str], inherited: bool) -> None:
        """`inherited` keeps an old-style RPATH, which also serves the libraries that this one loads."""
        if self._context.plan.wheel:
            self.install()
        style = ["--force-rpath"] if inherited else []
        library.chmod(library.stat().st_mode | 0o200)
        problem = f"cannot set the RUNPATH of {library.name}"
        # Removing alone would leave the old text in the file, and setting overwrites it.
        programs.output(["patchelf", *style, "--set-rpath", ":".join(folders), library], problem, self.env)
        if not folders:
            programs.output(["patchelf", "--remove-rpath", library], problem, self.env)
