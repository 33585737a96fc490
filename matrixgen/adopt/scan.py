"""Read a repository for its architecture lists and its CUDA and cuDNN versions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from matrixgen.adopt.archs import find_archs, with_parts
from matrixgen.adopt.branches import branch_at
from matrixgen.adopt.cues import ARCH_CUES, PIN_CUES, cue_offsets, near
from matrixgen.adopt.followers import find_followers
from matrixgen.adopt.inputs import read_source
from matrixgen.adopt.made_up import is_made_up, python_code
from matrixgen.adopt.pages import without_comments
from matrixgen.adopt.pins import find_pins
from matrixgen.adopt.records import is_json_table, json_collections
from matrixgen.adopt.tables import cells
from matrixgen.adopt.tree import users_files, without_excluded
from matrixgen.adopt.uses import respelled_names
from matrixgen.adopt.values import Value
from matrixgen.errors import InputError, Place
from matrixgen.files.paths import shown
from matrixgen.policy.project import Project
from matrixgen.render.sync.sources import Source, lower


@dataclass(frozen=True)
class Scan:
    values: tuple[Value, ...]
    followers: tuple[Value, ...]  # Names such as nvidia-nccl-cu12, which follow the toolkit but do not choose one.
    paths: tuple[str, ...]  # Every file of the user's, of whatever kind.
    read: tuple[str, ...]  # Those that were searched.
    unread: tuple[tuple[str, str], ...]  # Each file with the reason.


def scan(
    root: Path, exclude: Iterable[str] = (), policies: Iterable[Path] = (), projects: Iterable[Project] = ()
) -> Scan:
    """`exclude` starts at `root`, and each project's `scan.exclude` at the root of that project."""
    if not root.is_dir():
        raise InputError.at(Place(shown(root)), "this is not a folder" if root.exists() else "there is no such folder")
    values: list[Value] = []
    followers: list[Value] = []
    unread = []
    read = []
    respelled: set[str] = set()
    paths = users_files(root, exclude, policies)
    data = json_collections(paths)
    for path in (path for path in without_excluded(root, paths, projects) if path not in data):
        try:
            source = read_source(root, path)
        except FileNotFoundError:  # Git lists a deleted file until the deletion is staged.
            continue
        except OSError as error:
            unread.append((path, error.strerror or str(error)))
            continue
        own = find_values(source) if source else []
        if source and not (source.syntax == "json" and is_json_table(path, own)):
            read.append(path)
            values += own
            respelled |= respelled_names(source)
            followers += _with_branches(source, find_followers(source))
    values = [replace(value, for_tool=False) if value.name in respelled else value for value in values]
    return Scan(tuple(values), tuple(followers), tuple(paths), tuple(read), tuple(unread))


def find_values(source: Source) -> list[Value]:
    page = replace(source, text=without_comments(source)) if source.syntax == "docs" else None
    table_cells = list(cells(page.text)) if page else []
    lowered = lower(source.text)
    # Build files are few and short, so any that speaks of CUDA is read whole, and needs no cues.
    is_read_whole = table_cells or (source.syntax not in ("python", "docs") and "cud" in lowered)
    finders = ((find_archs, ARCH_CUES), (find_pins, PIN_CUES))
    searches = [(find, [] if is_read_whole else cue_offsets(lowered, cues)) for find, cues in finders]
    searches = [(find, offsets) for find, offsets in searches if offsets or is_read_whole]
    found: list[Value] = []
    text = python_code(source.text) if searches and source.syntax == "python" else source.text
    for find, offsets in searches:
        # Python is the bulk of most repositories, and none of its lines depends on a far one.
        code = replace(source, text=near(text, offsets)) if source.syntax == "python" else page or source
        found += (replace(value, place=source.place(value.place.line)) for value in find(code, table_cells))
    found = [value for value in found if not is_made_up(source, value)]
    return _with_branches(source, sorted(with_parts(found), key=lambda value: value.place.line))


def _with_branches(source: Source, values: Iterable[Value]) -> list[Value]:
    return [replace(value, branch=branch_at(source, value.place.line, value.column)) for value in values]
