"""What `scan` finds, and how equal values are put together."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from matrixgen.cuda.codes import Code
from matrixgen.cuda.spellings import cmake_list
from matrixgen.cuda.versions import Version, dotted
from matrixgen.errors import Place

NOUNS = {"archs": "Architecture list", "cuda": "CUDA", "cudnn": "cuDNN"}


@dataclass(frozen=True)
class Value:
    """An architecture list or a version, in one place."""

    place: Place
    kind: str  # archs, cuda or cudnn
    text: str  # As written.
    name: str = ""  # The variable, key or column that holds it.
    codes: tuple[Code, ...] = ()
    version: Version = ()
    in_docs: bool = False
    states_ptx: bool = True  # False where a table, or a project's own script, leaves PTX unsaid.
    one_string: bool = False  # Its reader, and not the file's own syntax, has to split it.
    unquoted: bool = False  # A shell will cut the list at its first semicolon.

    @property
    def value(self) -> str:
        """One spelling for all that mean the same."""
        return cmake_list(sorted(self.codes)) if self.kind == "archs" else dotted(self.version)


def one_line(text: str) -> str:
    return re.sub(r"\s*\\?\n\s*|\s\s+", " ", text).strip()


def groups(values: Iterable[Value], kind: str) -> list[list[Value]]:
    """The places that hold each value. Versions come in ascending order, and lists with the commonest first."""
    by_value: dict[str, list[Value]] = {}
    for value in values:
        if value.kind == kind:
            by_value.setdefault(value.value, []).append(value)
    return sorted(by_value.values(), key=lambda same: (same[0].version, -len(same), -len(same[0].codes)))


def most_similar(value: Value, others: Sequence[Value]) -> int | None:
    """The index of the list that shares most with this one, if any shares enough to be the same list drifted."""
    codes = set(value.codes)
    shares = [len(codes.intersection(other.codes)) / len(codes.union(other.codes)) for other in others if codes]
    return shares.index(max(shares)) if max(shares, default=0) >= 1 / 3 else None


def short_list(codes: Collection[Code]) -> str:
    """In CMake's spelling, where a bare 80 is the cubin and its PTX."""
    both = (code.arch if code._replace(ptx=not code.ptx) in codes else str(code) for code in sorted(codes))
    return ";".join(dict.fromkeys(both))


def difference(codes: Collection[Code], base: Collection[Code]) -> str:
    sides = {"adds": {*codes} - {*base}, "lacks": {*base} - {*codes}}
    return " and ".join(f"{verb} {short_list(side)}" for verb, side in sides.items() if side)
