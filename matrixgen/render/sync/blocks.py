"""`block = "NAME"`: the lines between two markers."""

import itertools
import re

from matrixgen.errors import BadValueError, suggest
from matrixgen.render.sync.sources import Source

# A marker has its line to itself, in a comment of any kind.
_MARKER = re.compile(
    r"^\ufeff?([ \t]*+)[^\w\n]*+(?i:rem\b[^\w\n]*+)?matrixgen: ?(begin|end)\b(?: +(\w(?:[\w.-]*\w)?))?[^\w\n]*$",
    re.MULTILINE,
)


def with_block(source: Source, name: str, content: str) -> str:
    markers = list(_MARKER.finditer(source.text))
    begins = [index for index, marker in enumerate(markers) if (marker[2], marker[3]) == ("begin", name)]
    if not begins:
        advice = f"add the comment lines `matrixgen:begin {name}` and `matrixgen:end {name}`"
        names = (marker[3] for marker in markers if marker[2] == "begin" and marker[3])
        raise BadValueError(f"{source.file} has no block {name!r}", suggest(name, names, advice))
    lines = [source.place_at(markers[index].start()).line for index in begins]
    if len(begins) > 1:
        raise BadValueError(f"the block begins on lines {lines[0]} and {lines[1]} of {source.file}", "rename one")
    begin, end = markers[begins[0]], next(iter(markers[begins[0] + 1 :]), None)
    if not end or end[2] != "end" or end[3] not in (name, None):
        cause = f"the block that begins on line {lines[0]} of {source.file} has no end"
        raise BadValueError(cause, f"add the comment line `matrixgen:end {name}` before any other marker")
    newline = "\r\n" if begin[0].endswith("\r") else "\n"
    inner = "".join(f"{begin[1] * bool(line)}{line}{newline}" for line in content.removesuffix("\n").split("\n"))
    return source.text[: begin.end() + 1] + inner + source.text[end.start() :]


def without_blocks(text: str) -> str:
    """The same lines, with those of every block emptied."""
    markers = list(_MARKER.finditer(text)) if "matrixgen:" in text else []
    for begin, end in reversed(list(itertools.pairwise(markers))):
        if (begin[2], end[2]) == ("begin", "end"):
            text = text[: begin.end()] + "\n" * text.count("\n", begin.end(), end.start()) + text[end.start() :]
    return text
