"""Where a program looks for one toolkit by name. After a bump, its package still builds but does not load."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from matrixgen.adopt.inputs import LARGEST_FILE
from matrixgen.adopt.made_up import python_code
from matrixgen.adopt.mentions import Name, major_names
from matrixgen.adopt.messages import is_message
from matrixgen.adopt.tree import is_program, is_test, is_vendored
from matrixgen.adopt.values import Value
from matrixgen.errors import InputError
from matrixgen.files.text import decode_loosely, read_bytes
from matrixgen.policy.project import Target
from matrixgen.render.sync.sources import Source, lower

_C_LIKE = re.compile(r".*\.(?:[ch](?:c|pp|xx)?|cuh?|cs|fs|java|kt|scala|go|rs|swift|[cm]?[jt]s)", re.IGNORECASE)


def loader_names(root: Path, paths: Iterable[str], targets: Collection[Target]) -> Iterator[Value]:
    """One for each line."""
    names = _names(targets)
    for path in paths:
        if not (_C_LIKE.fullmatch(path) or is_program(path)) or is_test(path) or is_vendored(path):
            continue
        text = _text(root / path)
        lowered = lower(text)
        if any(re.search(name.pattern, lowered) for name in names):
            source = Source(path, "python", python_code(text)) if is_program(path) else Source(path, "c", text)
            yield from _in_source(source, names)


def _names(targets: Collection[Target]) -> list[Name]:
    """None has a space in it: `CUDA 12.8` is a message."""
    toolkits = [
        Name("cuda", (major, minor), rf"cu(?<![a-z]cu)(?:da(?:_path)?[-_/\\]*v?)?{major}[._-]?{minor}(?![0-9])")
        for major, minor in sorted({target.cuda[:2] for target in targets})
    ]
    return [*toolkits, *major_names(targets)]


def _text(file: Path) -> str:
    with suppress(InputError):
        return "" if file.is_symlink() else decode_loosely(read_bytes(file, LARGEST_FILE))
    return ""


def _in_source(source: Source, names: Iterable[Name]) -> Iterator[Value]:
    by_line: dict[int, Value] = {}
    for kind, version, pattern in names:
        for match in re.finditer(pattern, source.lowered):
            line = source.line_at(match.start())
            if line not in by_line and not is_message(source, match.start()):
                by_line[line] = Value(source.place(line), kind, source.text[slice(*match.span())], version=version)
    yield from (by_line[line] for line in sorted(by_line))
