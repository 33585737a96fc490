"""The project's folder, which all targets share: which files are source, and which ones a build left there."""

from __future__ import annotations

import json
import os
import shutil
import sys
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from . import programs, rendered
from .context import Context, fingerprint, sha256_of
from .programs import say, warn

# The descriptor that stages.sh keeps open on the project's folder.
_LOCK = 8
_NOT_SEARCHED = {".git", ".toolchain", "__pycache__", "node_modules"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_BUILD_TREE_MARKS = {"CMakeCache.txt", "meson-info", ".ninja_log", "SOURCES.txt"}
_COMPILED = {".o", ".obj", ".a", ".lib", ".so", ".dll", ".pyd", ".cubin", ".fatbin", ".ptx"}
_CODE = {".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".inl", ".py", ".pyx", ".rs", ".cmake"}
_LARGEST_HASHED = 16 * 2**20


def take_turn(context: Context) -> None:
    """Wait for any other build in this folder. The lock is the script's, so it lasts until the script ends."""
    if sys.platform == "win32" or context.plan.windows:  # stages.ps1 has done it.
        return
    import fcntl

    try:
        fcntl.flock(_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        say(f"waiting for the other build in {context.root} to end")
        fcntl.flock(_LOCK, fcntl.LOCK_EX)
    except OSError as error:
        warn(f"cannot lock {context.root} ({error.strerror}), so run one build at a time there")


def end_turn(context: Context) -> None:
    """A server that a project's own block started has the descriptor too, and would hold the lock for good."""
    if sys.platform != "win32" and not context.plan.windows:
        import fcntl

        with suppress(OSError):
            fcntl.flock(_LOCK, fcntl.LOCK_UN)


def git_files(folder: Path, *options: str) -> list[str] | None:
    """What `git ls-files` lists, or None outside a repository."""
    if not shutil.which("git"):
        return None
    # In a container, the checkout belongs to another user.
    done = programs.attempt(["git", "-c", "safe.directory=*", "ls-files", "-z", *options], cwd=folder)
    return None if done.returncode else done.stdout.split("\0")[:-1]


def _stamps(context: Context) -> dict[str, str]:
    """The size and time of each file that a build could read or write, by its path from the root. A folder has none."""
    passed_over = {context.toolchain, context.root / "dist", context.folder.parent / "runner", context.folder}
    stamps: dict[str, str] = {}
    root = context.root
    for folder, inner, names in os.walk(root):
        # Plain text, since a Path for each file would take longer than the walk.
        above = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        if above and _ENVIRONMENT_MARKS.intersection((*inner, *names)):
            inner.clear()
            continue
        stamps.update({above + name: "" for name in inner if name not in ("__pycache__", "dist")})
        inner[:] = [name for name in inner if name not in _NOT_SEARCHED and Path(folder, name) not in passed_over]
        for name in names:
            with suppress(OSError):
                found = os.lstat(f"{folder}/{name}")
                stamps[above + name] = f"{found.st_size}:{found.st_mtime_ns}"
    return stamps


def _is_compiled(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix in _COMPILED or ".so." in path.name


def _folders_above(name: str) -> list[str]:
    """From the outermost inwards, without the root."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


@dataclass
class Ledger:
    """Which files the builds in one folder have made. Only those are ever taken out of the next build's way."""

    # The files that were there when the last build began, until that build has been accounted for.
    before: list[str] | None = None
    builder: str = ""
    # Each made file's stamp and the target that made it.
    made: dict[str, list[str]] = field(default_factory=dict)
    # The bare name and the size of each file in the packages that were built.
    packed: list[str] = field(default_factory=list)


class Checkout:
    def __init__(self, context: Context) -> None:
        self._context, self._root = context, context.root
        self._path = context.work.with_name(f"made-{fingerprint(str(context.root))[:6]}.json")
        self._ledger = Ledger(**json.loads(self._path.read_bytes())) if self._path.exists() else Ledger()
        self._stamps = _stamps(context)
        self._tracked = set(git_files(context.root, "--recurse-submodules") or ())
        self._account()

    def _account(self) -> None:
        """A made file that somebody has since changed, or added to git, is theirs."""
        ledger = self._ledger
        if ledger.before is not None:
            for name in self._stamps.keys() - ledger.before:
                ledger.made[name] = [self._stamps[name], ledger.builder]
        ledger.made = {
            name: made
            for name, made in ledger.made.items()
            if self._stamps.get(name) == made[0] and name not in self._tracked
        }

    def _save(self) -> None:
        staged = self._path.with_suffix(".new")
        staged.write_text(json.dumps(vars(self._ledger)), encoding="ascii")
        staged.replace(self._path)

    def open(self) -> None:
        """From here on, a new file counts as this target's."""
        ledger = self._ledger
        ledger.before, ledger.builder = sorted(self._stamps.keys() - ledger.made.keys()), self._context.plan.target
        self._save()

    def close(self) -> None:
        self._ledger.before = None
        self._save()

    def note_packed(self, package: Path) -> None:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(package) as archive:
            members = {f"{PurePosixPath(one.filename).name}:{one.file_size}" for one in archive.infolist()}
            self._ledger.packed = sorted({*self._ledger.packed, *members})
            self._save()

    def _leftovers(self) -> tuple[set[str], set[str]]:
        """What this build could take for its own work: build trees, and other things that may be worth keeping."""
        target, packed = self._context.plan.target, set(self._ledger.packed)
        # A folder that is named after another target is that target's.
        made = {
            name for name, (_, maker) in self._ledger.made.items() if maker == target or maker not in name.split("/")
        }
        shared = {folder for name in self._stamps.keys() - made for folder in (*_folders_above(name), name)}
        trees = {name.rpartition("/")[0] for name in made if PurePosixPath(name).name in _BUILD_TREE_MARKS}
        useless, others = {f"build/{target}"} & self._stamps.keys(), set()
        for name in made - shared:
            # A folder that a build made goes as a whole, since a step may take it for complete once it exists.
            whole = next(one for one in (*_folders_above(name), name) if one not in shared)
            bare, size = PurePosixPath(name).name, self._stamps[name].partition(":")[0]
            if trees.intersection((*_folders_above(whole), whole)):
                useless.add(whole)
            elif bare in _BUILD_TREE_MARKS or (size and (_is_compiled(name) or f"{bare}:{size}" in packed)):
                others.add(whole)
        return useless, others

    def clear_leftovers(self) -> None:
        """Build tools see a changed source, but not changed variables, so they would reuse what they find."""
        useless, others = self._leftovers()
        for name in useless:
            _delete(self._root / name)
        moved = sorted(name for name in others if os.path.lexists(self._root / name))
        for name in moved:
            set_aside(self._context, self._root / name)
        if moved:
            say(f"moved what an earlier build made to {aside_folder(self._context)}: {some_of(moved)}")
        if useless or moved:
            self._stamps = _stamps(self._context)
            self._account()

    def _is_log(self, name: str) -> bool:
        with suppress(OSError):
            found = (self._root / name).stat()
            return name.endswith(".log") or any(os.path.samestat(found, os.fstat(stream)) for stream in (1, 2))
        return False

    def _source_names(self) -> set[str]:
        """Everything that git does not ignore, less what is judged in another way: the policy and its output."""
        ignored = git_files(self._root, "--others", "--ignored", "--exclude-standard", "--directory") or ()
        out, policy = self._context.folder.parent, rendered.sources(self._context)
        apart = (*ignored, *(f"{name}/" for name in policy), *([] if out == self._root else [f"{self._below(out)}/"]))
        return {
            name
            for name, stamp in self._stamps.items()
            if stamp and not f"{name}/".startswith(apart) and name not in apart and not name.endswith(".sizes.json")
            if name in self._tracked or not self._is_log(name)
        }

    def _below(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _digest(self, name: str, known: Mapping[str, list[str]]) -> list[str]:
        stamp = self._stamps[name]
        if name in known and known[name][0] == stamp:
            return known[name]
        path = self._root / name
        is_read = name not in self._ledger.made and path.is_file() and path.stat().st_size <= _LARGEST_HASHED
        return [stamp, sha256_of(path)[:16] if is_read else stamp]

    def source(self, known: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """The stamp and digest of each source file. Those of `known` whose stamp is the same are not read again."""
        return {name: self._digest(name, known) for name in self._source_names() - self._ledger.made.keys()}

    def products(self) -> dict[str, list[str]]:
        """The same for what this target's build has made, and a later stage may read."""
        own = (name for name, made in self._ledger.made.items() if made[0] and made[1] == self._context.plan.target)
        return {name: self._digest(name, {}) for name in own if ".egg-info/" not in name and not self._is_log(name)}

    def changed_since(self, known: Mapping[str, list[str]]) -> list[str]:
        """A new file counts if git tracks it, or if it is code in a folder that the source already had."""
        gone_or_edited = [
            name
            for name, (_, digest) in known.items()
            if name not in self._stamps or (self._digest(name, known)[1] != digest and not self._is_log(name))
        ]
        tops = {name.partition("/")[0] for name in known}
        added = [
            name
            for name in self._source_names() - known.keys() - self._ledger.made.keys()
            if name in self._tracked
            or (PurePosixPath(name).suffix in _CODE and ("/" not in name or name.partition("/")[0] in tops))
        ]
        return sorted({*gone_or_edited, *added})


def some_of(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def aside_folder(context: Context) -> Path:
    return context.toolchain / "earlier"


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        if sys.platform == "win32":  # It refuses to delete a read-only file, as a clone has.
            for inner in path.rglob("*"):
                inner.chmod(0o700)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def set_aside(context: Context, path: Path) -> None:
    """Out of a build's sight, but not lost."""
    inner = path.relative_to(context.root) if context.toolchain not in path.parents else Path(path.name)
    goal = aside_folder(context) / inner
    goal.parent.mkdir(parents=True, exist_ok=True)
    _delete(goal)
    shutil.move(path, goal)
