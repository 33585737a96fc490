"""Read the files that projects sync, and give the writer their new bytes."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from matrixgen.cuda.versions import Version
from matrixgen.errors import BadValueError, InputError, Problem, suggest
from matrixgen.files.paths import inside
from matrixgen.files.text import read_bytes
from matrixgen.policy.project import Project
from matrixgen.render.banner import MARK
from matrixgen.render.manifest import MANIFEST
from matrixgen.render.shadows import read_shadows
from matrixgen.render.sync.companions import Move, doubtful_companions, moves_of
from matrixgen.render.sync.entries import Entry, decoded, is_in, synced, with_sites
from matrixgen.render.sync.libraries import cudnn_releases, doubtful_cudnn, doubtful_libraries
from matrixgen.render.sync.stale import doubtful_remains, moves_at
from matrixgen.units import MIB

_LARGEST_FILE = 4 * MIB
# Other people's code, which a folder without a .gitignore may hold too.
FOREIGN_FOLDERS = {".git", ".toolchain", "node_modules", "site-packages"}


def read_edits(rendered: Mapping[Project, Collection[str]]) -> dict[Project, dict[str, bytes]]:
    """`rendered` has each project's generated files. A file that several policies sync is written with the first."""
    ours = {
        _folded(project.root / name)
        for project, names in rendered.items()
        for name in (*names, project.policy_path, project.out_path(MANIFEST))
    }
    problems: list[Problem] = []
    by_file: dict[tuple[str, int], tuple[str, Path, list[Entry]]] = {}
    for entry in (entry for project in rendered for entry in entries_of(project)):
        try:
            for name, path in _files_of(entry, entry.project.root, ours).items():
                # Two spellings of a name are one file where the file system ignores case.
                by_file.setdefault((_folded(path), path.stat().st_ino), (name, path, []))[2].append(entry)
        except BadValueError as error:
            problems.append(error.at(entry.project.document.place("sync", entry.index, "path")))
    edits: dict[Project, dict[str, bytes]] = {}
    for name, path, entries in by_file.values():
        try:
            new = synced(read_bytes(path, _LARGEST_FILE), entries, name)
        except InputError as error:
            problems += error.problems
        else:
            edits.setdefault(entries[0].project, {})[name] = new
    if problems:
        raise InputError(*problems)
    return edits


def doubts_about(projects: Collection[Project], before: Mapping[Path, bytes]) -> Iterator[Problem]:
    """What the user should look at after the sync. `before` has what each file that changes held until now."""
    by_file: dict[Path, tuple[str, list[Entry]]] = {}
    for project in projects:
        for name, entries in entries_by_file(entries_of(project), project.root).items():
            by_file.setdefault(inside(project.root, name), (name, []))[1].extend(entries)
    changed = [with_sites(before[path], entries, name) for path, (name, entries) in by_file.items() if path in before]
    targets = [target for project in projects for target in project.targets]
    toolkits = {target.cuda[:2] for target in targets}
    departures = {(old, new) for _, sites in changed for old, new in moves_of(sites) if old not in toolkits}
    cuda_departures = _of_majors(departures, toolkits)
    moves = [move for _, sites in changed for site in sites for move in moves_at(site)]
    cudnn_departures = _of_majors(((old, new) for name, old, new in moves if name == "cudnn"), cudnn_releases(targets))
    # A script that picks a list by the toolkit needs a new branch, though none of its values changes.
    unchanged = (
        (decoded(read_bytes(path, _LARGEST_FILE), name), ())
        for path, (name, _) in by_file.items()
        if (departures or cudnn_departures) and path not in before
    )
    for source, sites in chain(changed, unchanged):
        yield from doubtful_remains(source, sites)
        yield from doubtful_companions(source, sites, departures)
        yield from doubtful_libraries(source, sites, cuda_departures)
        yield from doubtful_cudnn(source, sites, cudnn_departures)


def _of_majors(moves: Iterable[Move], kept: Iterable[Version]) -> set[tuple[int, int]]:
    """The moves away from a major that none of `kept` has."""
    majors = {version[0] for version in kept}
    return {(old[0], new[0]) for old, new in moves if old[0] not in majors}


def entries_of(project: Project) -> list[Entry]:
    shadows = read_shadows(project)
    return [Entry(project, index, shadows) for index in range(len(project.policy.sync))]


def entries_by_file(entries: Iterable[Entry], root: Path) -> dict[str, list[Entry]]:
    """For commands that only look. An entry whose file is missing is left for `render` to report."""
    by_file: dict[str, list[Entry]] = {}
    for entry in entries:
        with suppress(BadValueError):
            for name in _files_of(entry, root):
                by_file.setdefault(name, []).append(entry)
    return by_file


def read_file(root: Path, name: str) -> bytes:
    return read_bytes(inside(root, name), _LARGEST_FILE)


def _folded(path: Path) -> str:
    return os.path.realpath(path).lower()


def _files_of(entry: Entry, root: Path, ours: Collection[str] = ()) -> dict[str, Path]:
    """The files that an entry's `path` names, by their names in the project."""
    name = entry.sync.path
    path = inside(root, name)
    if _folded(path) in ours:
        raise BadValueError(f"{name} is the policy, or a file that render writes whole", "name a file of your own")
    if path.is_file():
        return {name: path}
    if not re.search(r"[*?\[]", name):
        near = (other.name for other in path.parent.glob("*") if other.is_file())
        raise BadValueError(f"there is no file {name}", suggest(path.name, near, "a path starts at the project root"))
    files = {name: path for name, path in _globbed(root, name) if _folded(path) not in ours}
    if not files:
        raise BadValueError(f"no file of yours matches {name}", "a glob starts at the project root")
    # If no file has what the entry looks for, the first of them gets the error that says so.
    return {name: path for name, path in files.items() if _has(name, path, entry)} or dict([min(files.items())])


def _globbed(root: Path, pattern: str) -> Iterator[tuple[str, Path]]:
    try:
        paths = sorted(root.glob(f"{pattern}/*" if pattern.endswith("**") else pattern))
    except ValueError:
        raise BadValueError(f"{pattern} is not a glob", "write ** only for whole folders, as in ci/**/*.sh") from None
    for name in (path.relative_to(root).as_posix() for path in paths if path.is_file()):
        with suppress(BadValueError):  # A link that leads out of the project is no file of the project's.
            if FOREIGN_FOLDERS.isdisjoint(name.split("/")):
                yield name, inside(root, name)


def _has(name: str, path: Path, entry: Entry) -> bool:
    try:
        source = decoded(read_bytes(path, _LARGEST_FILE), name)
    except InputError:
        return False
    return f"{MARK} from" not in source.text[:200] and is_in(source, entry)
