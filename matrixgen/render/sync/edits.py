"""Read the files that projects sync, and give the writer their new bytes."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from matrixgen.errors import BadValueError, InputError, Problem, suggest
from matrixgen.files.paths import inside
from matrixgen.files.text import read_bytes
from matrixgen.policy.project import Project
from matrixgen.render.manifest import MANIFEST
from matrixgen.render.shadows import read_shadows
from matrixgen.render.sync.entries import Entry, synced
from matrixgen.units import MIB

_LARGEST_FILE = 4 * MIB


def read_edits(rendered: Mapping[Project, Collection[str]]) -> dict[Project, dict[str, bytes]]:
    """`rendered` has each project's generated files. A file that several policies sync is written with the first."""
    ours = {
        _folded(project.root / name)
        for project, names in rendered.items()
        for name in (*names, project.policy_path, project.out_path(MANIFEST))
    }
    problems: list[Problem] = []
    by_file: dict[tuple[str, int], tuple[Path, list[Entry]]] = {}
    for project in rendered:
        shadows = read_shadows(project)
        for entry in (Entry(project, index, shadows) for index in range(len(project.policy.sync))):
            try:
                path = _locate(entry, ours)
            except BadValueError as error:
                problems.append(error.at(project.document.place("sync", entry.index, "path")))
            else:
                # Two spellings of a name are one file where the file system ignores case.
                by_file.setdefault((_folded(path), path.stat().st_ino), (path, []))[1].append(entry)
    edits: dict[Project, dict[str, bytes]] = {}
    for path, entries in by_file.values():
        try:
            new = synced(read_bytes(path, _LARGEST_FILE), entries)
        except InputError as error:
            problems += error.problems
        else:
            edits.setdefault(entries[0].project, {})[entries[0].sync.path] = new
    if problems:
        raise InputError(*problems)
    return edits


def _folded(path: Path) -> str:
    return os.path.realpath(path).lower()


def _locate(entry: Entry, ours: Collection[str]) -> Path:
    name = entry.sync.path
    path = inside(entry.project.root, name)
    if _folded(path) in ours:
        raise BadValueError(f"{name} is the policy, or a file that render writes whole", "name a file of your own")
    if not path.is_file():
        near = (other.name for other in path.parent.glob("*") if other.is_file())
        raise BadValueError(f"there is no file {name}", suggest(path.name, near, "a path starts at the project root"))
    return path
