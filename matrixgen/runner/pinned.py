"""Install the pinned libraries that are no part of a toolkit, such as NCCL, and hold a build to every pin."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from pathlib import Path

from . import programs, pythons, toolkit
from .context import Context, State, fingerprint, prepend
from .plan import Pinned, project_of
from .programs import StopError, say

_VERSION_MACRO = re.compile(r"#\s*define\s+\w+_(?:MAJOR|MINOR|PATCH)\w*\s+(\d+)")
_BUILDS_WITH_TORCH = re.compile(r"""\brequires\s*=\s*\[(?:[^\[\]]|\[[^\]]*\])*?["']torch(?![\w-])""")
# From 26.2, pip gives only the second to an isolated build, and before 25.3 it knows only the first.
_CONSTRAINT_VARIABLES = ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")


def _version_in(home: Path, library: Pinned) -> str | None:
    """The major, minor and patch that the library's header below `home` declares, if it is there."""
    for header in (*home.glob(f"include/{library.header}"), *sorted(home.glob(f"include/*/{library.header}"))):
        return ".".join(_VERSION_MACRO.findall(header.read_text("utf-8", "replace"))[:3])
    return None


def _is_pinned(version: str | None, library: Pinned) -> bool:
    wanted = re.findall(r"\d+", library.version)[:3]
    return version is not None and version.split(".")[: len(wanted)] == wanted


def _machine_homes(context: Context, library: Pinned, *, with_system: bool) -> list[Path]:
    """Where this machine may have its own copy, the user's choice first."""
    system = [toolkit.find_home(context), toolkit.SYSTEM_HOME] if with_system else []
    return [Path(home).absolute() for home in (os.environ.get(library.variable), *system) if home]


def _from_wheel(context: Context, library: Pinned, scratch: Path) -> None:
    """NVIDIA's wheels have the headers too, and are the very files that a wheel's users get."""
    python = pythons.find(context) if context.plan.python.needed else sys.executable
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--target", str(scratch)]
    programs.output(pythons.pip_install(python, *options, library.requirement), "pip could not install it")


def _from_archive(context: Context, library: Pinned, scratch: Path) -> None:
    if not library.archive:
        raise StopError("its archive for this CUDA is not known; write all four parts of a version that has one")
    (scratch / "home").mkdir()
    toolkit.install_archive(context, f"{toolkit.mirror(context)}/{library.archive}", None, scratch, scratch / "home")


def _add_linker_names(home: Path) -> None:
    """A wheel has only libnccl.so.2, and -lnccl looks for libnccl.so."""
    for path in sorted(home.glob("lib/lib*.so.*")):
        link = path.with_name(path.name.partition(".so.")[0] + ".so")
        if not link.exists():
            link.symlink_to(path.name)


def _install(context: Context, library: Pinned) -> Path:
    key = fingerprint(library, context.plan.platform.redist)
    home = context.toolchain / f"{library.name}-{library.version}-{key[:8]}"
    if home.is_dir():
        return home
    say(f"installing {library.name} {library.version}")
    # The folder gets its name only once it is whole.
    with tempfile.TemporaryDirectory(prefix="partial.", dir=context.toolchain) as name:
        scratch = Path(name, "files")
        scratch.mkdir()
        (_from_wheel if library.requirement else _from_archive)(context, library, scratch)
        homes = sorted(folder.parent for folder in scratch.rglob("include") if (folder / library.header).is_file())
        if not homes:
            raise StopError(f"{library.requirement or library.archive} has no include/{library.header}")
        _add_linker_names(homes[0])
        if not home.is_dir():  # Another target's setup may have been quicker.
            homes[0].rename(home)
    return home


def install(context: Context) -> None:
    """Record where each library is: the machine's copy if that has the pinned version, or else one of our own."""
    for library in context.plan.toolchain.pinned:
        homes = _machine_homes(context, library, with_system=context.plan.toolchain.source == "system")
        try:
            home = next((one for one in homes if _is_pinned(_version_in(one, library), library)), None)
            State(context).remember(library.variable, home or _install(context, library))
        except StopError as error:
            advice = f"To use a copy of your own, set {library.variable} to the folder above its include/."
            raise StopError(f"cannot install {library.name} {library.version}: {error}\n{advice}") from None


def _checked_home(context: Context, library: Pinned) -> Path | None:
    """Without setup, the machine may lack the library, since the project's own build may bring it."""
    pinned = f"but the policy pins {library.version}"
    cuda = toolkit.find_home(context)
    if cuda and cuda != toolkit.SYSTEM_HOME and (own := _version_in(cuda, library)) and not _is_pinned(own, library):
        raise StopError(f"{cuda} has {library.name} {own}, {pinned}; remove it there, since nvcc finds it first")
    for home in _machine_homes(context, library, with_system=True):
        if version := _version_in(home, library):
            if not (context.toolchain in home.parents or _is_pinned(version, library)):
                raise StopError(f"{home} has {library.name} {version}, {pinned}; run the setup script to install that")
            return home
    return None


def _make_findable(context: Context, home: Path) -> None:
    """Ahead of any copy in the system's folders, for the compiler, the linker and CMake."""
    prepend("CMAKE_PREFIX_PATH", home)
    if context.plan.windows:
        inner = context.plan.platform.toolkit_folder
        prepend("INCLUDE", home / "include")
        prepend("LIB", home / "lib", home / "lib" / inner)
        prepend("PATH", home / "bin", home / "bin" / inner)
    else:
        prepend("CPATH", home / "include")
        prepend("LIBRARY_PATH", home / "lib")
        prepend("LD_LIBRARY_PATH", home / "lib")


def use(context: Context) -> None:
    """Tell the build where each library is, under the names that projects commonly read."""
    for library in context.plan.toolchain.pinned:
        if context.options.dry_run or not (home := _checked_home(context, library)):
            continue
        context.export({f"{library.name.upper()}_{end}": home.as_posix() for end in ("HOME", "ROOT", "DIR")})
        if home not in (toolkit.SYSTEM_HOME, toolkit.find_home(context)):
            _make_findable(context, home)


def _may_build_without_isolation(context: Context) -> bool:
    """pip refuses to do that once it has a build constraint. A script of the project's own might ask for it."""
    build = context.plan.build
    words = [context.text(word) for command in (*build.before, *build.steps, *build.after) for word in command]
    is_switched_off = "PIP_NO_BUILD_ISOLATION" in os.environ or "--no-build-isolation" in " ".join(words)
    return bool(context.plan.python.torch or is_switched_off or (build.steps and "pip" not in words))


def constrain(context: Context) -> None:
    """Make pip and uv obey the pins, in isolated builds too. The user's own constraints stay."""
    constraints, project = context.plan.toolchain.constraints, context.root / "pyproject.toml"
    if project.is_file() and _BUILDS_WITH_TORCH.search(project.read_text("utf-8", "replace")):
        # torch requires a toolkit's wheels of its own choice, so pip would quietly go back to an older torch.
        constraints = [line for line in constraints if project_of(line) != "cuda-toolkit"]
    if not constraints or context.options.dry_run:
        return
    context.make_toolchain_folder()
    path = context.work.with_name(f"constraints-{fingerprint(constraints)}.txt")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in constraints), encoding="utf-8")
    for name in _CONSTRAINT_VARIABLES:
        if name == "PIP_BUILD_CONSTRAINT" and _may_build_without_isolation(context):
            continue
        # Both tools split the value at spaces, which an address does not have.
        os.environ[name] = " ".join(dict.fromkeys([*os.environ.get(name, "").split(), path.as_uri()]))
