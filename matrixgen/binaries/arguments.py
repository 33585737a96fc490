"""Turn what a user typed into files. Windows shells pass a pattern on as it is."""

import glob
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from matrixgen.binaries.reader import walk
from matrixgen.errors import InputError, Place, Problem


def is_package(name: str) -> bool:
    """Symbol packages hold no code of their own."""
    return name.lower().endswith((".whl", ".nupkg")) and not name.lower().endswith(".symbols.nupkg")


def named_paths(arguments: Iterable[str]) -> list[Path]:
    """Each path once, with patterns expanded. One that names nothing is an error."""
    paths, problems = [], []
    for argument in arguments:
        if argument and Path(argument).exists():
            paths.append(Path(argument))
        elif matches := sorted(glob.glob(argument, recursive=True)):  # noqa: PTH207 (Path.glob takes no absolute one)
            paths += map(Path, matches)
        else:
            cause = "no file matches this pattern" if set(argument) & set("*?[") else "there is no such file"
            problems.append(Problem(cause, place=Place(argument)))
    if problems:
        raise InputError(*problems)
    return _once(paths)


def with_packages(paths: Iterable[Path], wanted: Callable[[str], object] = is_package) -> list[Path]:
    """Put the packages below each folder in its place. A folder without any stays, as an unpacked package."""
    found = []
    for path in paths:
        found += ([file for file in walk(path) if wanted(file.name)] if path.is_dir() else []) or [path]
    return _once(found)


def _once(paths: Iterable[Path]) -> list[Path]:
    first: dict[str, Path] = {}
    for path in paths:
        first.setdefault(os.path.realpath(path), path)  # `resolve` raises on a loop of links.
    return list(first.values())
