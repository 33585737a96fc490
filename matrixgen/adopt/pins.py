"""Find the CUDA and cuDNN versions that a file sets. Bounds and comparisons set nothing, so they are left out."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matrixgen.adopt.labels import REACH, label_at, words_of
from matrixgen.adopt.tables import Cell
from matrixgen.adopt.values import Value, one_line
from matrixgen.cuda.versions import Version
from matrixgen.render.sync.sources import Source

_MAJORS = {"cuda": range(9, 20), "cudnn": range(7, 12)}
_VERSION = r"(?:[7-9]|1[0-9])(?:\.[0-9]{1,3}){1,3}"
_END = r"(?![0-9+]|\.[0-9])"
_ITEM = re.compile(rf"(?<![\w.])v?(?:{_VERSION}|1[0-9]-[0-9]|1[0-9]{{1,2}}|[7-9])(?![\w+]|\.[0-9])")
_RUN = re.compile(rf"(?=[17-9v]){_ITEM.pattern}(?:(?:[\s;,\"']|(?<=\s)-\s)++{_ITEM.pattern})*")

# Versions inside the names of images, packages, folders and archives.
_EMBEDDED = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        (
            "cuda",
            r"cuda(?:-?toolkit|-version|-nvcc|-cudart|-libraries|-compiler|-runtime)?(?:-dev(?:el)?)?(?:\[[\w, -]*\])?"
            rf"(?:==?|[-_:@]|[/\\]+v?|_path_v)?({_VERSION}|1[0-9][-_][0-9]){_END}",
        ),
        ("cuda", r"cuda[-_](?:runtime|nvcc|nvrtc)[-_]cu1[0-9]\s*==\s*(1[0-9]\.[0-9]+)"),
        ("cuda", r"(cu(?<![a-z0-9]cu)1[0-9]{2})(?![a-z0-9])"),
        (
            "cudnn",
            rf"cudnn[0-9]?(?:[-_](?:dev|devel|headers|cuda-?1[0-9]|cu1[0-9]))*(?:\s*==\s*|[-_=:@]|[/\\]+v?)?({_VERSION}){_END}",
        ),
        ("cudnn", r"cudnn-[\w${}%-]{1,60}?-v?([7-9](?:\.[0-9]+){3})"),
    )
]
# In a sentence only a full version is a pin; "CUDA 12.8" is more often a bound or a remark.
_IN_SENTENCES = [
    ("cuda", re.compile(rf"cuda(?: toolkit)? [`*]*(1[0-9]\.[0-9]\.[0-9]){_END}")),
    ("cudnn", re.compile(rf"cudnn [`*v]*([7-9](?:\.[0-9]+){{2,3}}){_END}")),
]
_BOUND = re.compile(r"[`*]* (?:or|and) (?:later|newer|above|higher|up)")
_COMPARED = re.compile(r"(?:[=!]=|=~|-eq|-ne|-like)\s+[\"'^*]*$")
_NAME_WORDS = {"version", "versions", "ver", "vers", "toolkit", "toolkits", "release", "desired", "tag"}
_PLAIN_WORDS = {"matrix", "default", "supported", "nvidia", "with"}
_OTHER_WORDS = {"min", "minimum", "max", "maximum", "minor", "driver", "python", "gcc", "frontend", "standard"}
_NAME_HINT = re.compile(r"cu[d_-]|ctk")


class _Mention(NamedTuple):
    line: int
    kind: str
    text: str
    name: str = ""

    @property
    def version(self) -> Version:
        parts = tuple(map(int, re.findall("[0-9]+", self.text)))
        if self.kind == "cudnn":
            return parts
        if parts[0] > 99:  # cu128
            return divmod(parts[0], 10)
        # 12.8.90 is the version of one component, and tells only the toolkit's minor.
        return parts[:2] if parts[2:] > (9,) else parts[:3]


def find_pins(source: Source, cells: Sequence[Cell]) -> Iterator[Value]:
    mentions = [*_in_cells(cells), *_named(source), *_embedded(source)]
    seen: set[tuple[int, str, Version]] = set()
    # The most exact first: an archive's address holds both 8.7.0 and 8.7.0.84.
    for mention in sorted(mentions, key=lambda mention: -len(mention.version)):
        line, kind, text, name = mention
        version = mention.version
        if version[0] in _MAJORS[kind] and (line, kind, version) not in seen:
            seen.update((line, kind, version[: length + 1]) for length in range(len(version)))
            yield Value(source.place(line), kind, text, name, version=version, in_docs=source.syntax == "docs")


def _kind(name: str, item: str) -> str | None:
    """What a number under this name is. The less it looks like a version, the more the name must say so."""
    words = words_of(name)
    if words & _OTHER_WORDS:
        return None
    dots = item.count(".")
    if not (dots > 1 or words & _NAME_WORDS or (dots and len(words - _PLAIN_WORDS) == 1)):
        return None
    return "cudnn" if "cudnn" in words else "cuda" if words & {"cuda", "cu", "ctk"} else None


def _in_cells(cells: Sequence[Cell]) -> Iterator[_Mention]:
    for cell in cells:
        if re.search(r"[<>\N{GREATER-THAN OR EQUAL TO}]", cell.text) or _BOUND.search(cell.text):
            continue
        for item in _ITEM.findall(re.sub(r"\([^)]*\)", "", cell.text)):
            for heading in (cell.heading, cell.row_heading):
                if kind := _kind(heading, item):
                    yield _Mention(cell.line, kind, item, one_line(heading))
                    break


def _named(source: Source) -> Iterator[_Mention]:
    for run in _RUN.finditer(source.code):
        has_dot = "." in run[0]
        if not has_dot and source.syntax == "python" and source.code[run.start() - 1] not in "\"'":
            continue
        if not _NAME_HINT.search(source.lowered, max(0, run.start() - (REACH if has_dot else 60)), run.start()):
            continue
        label = label_at(source, run.start())
        if label.assigned and not label.compared and not _BOUND.match(source.code, run.end()):
            for item in _ITEM.finditer(source.code, run.start(), run.end()):
                if kind := _kind(label.name, item[0]):
                    yield _Mention(source.place_at(item.start()).line, kind, item[0], label.name)


def _embedded(source: Source) -> Iterator[_Mention]:
    for kind, pattern in _EMBEDDED + (_IN_SENTENCES if source.syntax == "docs" else []):
        for match in pattern.finditer(source.lowered):
            if not _BOUND.match(source.code, match.end()) and not _COMPARED.search(source.line_before(match.start())):
                yield _Mention(source.place_at(match.start()).line, kind, match[1])
