"""A site is one part of a file that an entry keeps current. A slot is where one placeholder's value stands in it."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from matrixgen.cuda.versions import Version
from matrixgen.errors import BadValueError

CUDA_MAJORS = range(9, 20)

Span = tuple[int, int]  # From one offset to another.


class NotInFileError(BadValueError):
    """The file has no site for an entry. That is no mistake in a file which a glob happens to match."""


class Edit(NamedTuple):
    start: int
    end: int
    text: str

    def changes(self, text: str) -> bool:
        return text[self.start : self.end] != self.text


class Slot(NamedTuple):
    name: str
    start: int
    end: int
    old: str
    new: str


class Site(NamedTuple):
    edits: tuple[Edit, ...]
    slots: tuple[Slot, ...] = ()

    @property
    def span(self) -> Span:
        return self.edits[0].start, self.edits[-1].end

    @property
    def old_cuda(self) -> Version:
        return _cuda({slot.name: slot.old for slot in self.slots})

    @property
    def new_cuda(self) -> Version:
        return _cuda({slot.name: slot.new for slot in self.slots})


def _cuda(texts: Mapping[str, str]) -> Version:
    """The toolkit that a site's slots spell, as far as they do. Empty if that is nothing like a toolkit."""
    tag = re.fullmatch(r"cu([0-9]+)([0-9])", texts.get("cuda_tag", ""))
    parts = ".".join(tag.groups() if tag else (texts.get(f"cuda_{part}", "") for part in ("major", "minor", "patch")))
    version = numbers_of(texts.get("cuda") or texts.get("pins.cuda") or parts)
    return version if version and version[0] in CUDA_MAJORS else ()


def numbers_of(text: str) -> Version:
    """The dotted numbers that a text starts with."""
    match = re.match(r"[0-9]{1,9}(?:\.[0-9]{1,9})*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def toolkit_pattern(toolkit: Version) -> str:
    """A toolkit's major and minor in lower case text, as in 12.8, 12-8, cu128 or "128"."""
    major, minor = toolkit[:2]
    apart = rf"(?<![0-9])(?<![0-9]\.){major}[._-]{minor}"
    return rf"""(?:{apart}|(?:cu|cuda[-_]?|(?<=["'=])){major}{minor})(?![0-9])"""


def overlaps(span: Span, others: Iterable[Span]) -> bool:
    return any(start < span[1] and span[0] < end for start, end in others)


def with_edits(text: str, edits: Iterable[Edit]) -> str:
    """Of edits that overlap, only the first is made. Whoever wanted another finds that out on a second look."""
    parts, end = [], 0
    for edit in sorted({edit for edit in edits if edit.changes(text)}):
        if edit.start >= end:
            parts += [text[end : edit.start], edit.text]
            end = edit.end
    return "".join(parts) + text[end:]
