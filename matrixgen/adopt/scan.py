"""Read a repository for its architecture lists and its CUDA and cuDNN versions."""

import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from matrixgen.adopt.archs import find_archs
from matrixgen.adopt.cues import ARCH_CUES, PIN_CUES, cue_offsets, near
from matrixgen.adopt.pins import find_pins
from matrixgen.adopt.tables import cells
from matrixgen.adopt.tree import users_files
from matrixgen.adopt.values import Value
from matrixgen.errors import InputError, Place
from matrixgen.files.paths import shown
from matrixgen.files.text import decode_loosely
from matrixgen.render.banner import MARK
from matrixgen.render.sync.blocks import without_blocks
from matrixgen.render.sync.sources import Source, lower, syntax_of
from matrixgen.units import MIB, format_size

_LARGEST_FILE = 2 * MIB
# Their old values are meant to be old.
_HISTORY = re.compile(r"(change(s|log)|history|news|release[-_]?notes)(\.(md|rst))?|.*[-.]lock\.(json|ya?ml)")


@dataclass(frozen=True)
class Scan:
    values: tuple[Value, ...]
    files_read: int
    unread: tuple[tuple[str, str], ...]  # Each file with the reason.


def scan(root: Path, exclude: Iterable[str] = (), policies: Iterable[Path] = ()) -> Scan:
    if not root.is_dir():
        raise InputError.at(Place(shown(root)), "this is not a folder" if root.exists() else "there is no such folder")
    values: list[Value] = []
    unread = []
    count = 0
    for path in users_files(root, exclude, policies):
        try:
            source = _read(root, path)
        except FileNotFoundError:  # Git lists a deleted file until the deletion is staged.
            continue
        except OSError as error:
            unread.append((path, error.strerror or str(error)))
            continue
        if source:
            count += 1
            values += find_values(source)
    return Scan(tuple(values), count, tuple(unread))


def find_values(source: Source) -> list[Value]:
    table_cells = list(cells(source.text)) if source.syntax == "docs" else []
    lowered = lower(source.text)
    found: list[Value] = []
    for find, cues in ((find_archs, ARCH_CUES), (find_pins, PIN_CUES)):
        offsets = cue_offsets(lowered, cues)
        if offsets and source.syntax == "python":  # The bulk of most repositories, and no line depends on a far one.
            found += find(replace(source, text=near(source.text, offsets)), table_cells)
        elif offsets or table_cells:
            found += find(source, table_cells)
    return sorted(found, key=lambda value: value.place.line)


def _read(root: Path, path: str) -> Source | None:
    name, syntax = path.rpartition("/")[2].lower(), syntax_of(path)
    if (not syntax and "." in name) or _HISTORY.fullmatch(name):
        return None
    file = root / path
    if not stat.S_ISREG((status := file.lstat()).st_mode):
        return None
    with file.open("rb") as stream:
        if not (syntax := syntax or syntax_of(path, stream.peek(100)[:100].decode("latin-1"))):
            return None
        if status.st_size > _LARGEST_FILE:
            raise OSError(f"larger than {format_size(_LARGEST_FILE)}")
        data = stream.read()
    text = decode_loosely(data)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return None if f"{MARK} from" in text[:200] else Source(path, syntax, without_blocks(text))
