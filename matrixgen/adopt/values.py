"""What `scan` finds, and how equal values are put together."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from matrixgen.adopt.branches import Branch
from matrixgen.cuda.codes import Code
from matrixgen.cuda.spellings import cmake_list
from matrixgen.cuda.versions import Version, dotted
from matrixgen.errors import Place
from matrixgen.render.sync.lists import short_list

_NEAR = 3  # Lines.
CMAKE_NAMES = ("CMAKE_CUDA_ARCHITECTURES", "CUDA_ARCHITECTURES", "CUDAARCHS")
TORCH_NAME = "TORCH_CUDA_ARCH_LIST"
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
    column: int = 0  # Where a list starts in its line.
    in_table: bool = False
    appended: bool = False  # A list that is added to an earlier one.
    is_part: bool = False  # A list that is added to another, or that others are added to.
    for_tool: bool = False  # CMake or torch gets this very text, so it must be in their spelling.
    by_generation: bool = False  # As in Volta, Volta70 or `Pascal;7.5`.
    at_run_time: bool = False  # One GPU that a Python program compiles for, which is no part of a release's list.
    branch: Branch = field(default_factory=Branch)

    @property
    def is_flags(self) -> bool:
        """Whether the list is written as nvcc's own flags, or as MSBuild's pairs that stand for them."""
        return bool(re.match(r"arch=|code=|-|compute_\w+,sm_", self.text))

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


def continues(part: Value, earlier: Value) -> bool:
    """Whether an appended list is added to that earlier one of the same file. nvcc's flags have no name."""
    if part.is_flags or earlier.is_flags:
        return part.is_flags and earlier.is_flags
    return part.name == earlier.name or not (part.name and earlier.name)


def toolkit_near(value: Value, in_file: Iterable[Value]) -> Version:
    """The CUDA minor that a list or a cuDNN goes with: the one set just above it, or else its file's only one."""
    toolkits = [one for one in in_file if one.kind == "cuda" and len(one.version) > 1 and not one.in_docs]
    above = [one for one in toolkits if 0 <= value.place.line - one.place.line <= _NEAR]
    nearest = [one for one in above if one.place.line == above[-1].place.line]
    minors = {one.version[:2] for one in nearest or toolkits}
    return minors.pop() if len(minors) == 1 else ()


def most_similar(value: Value, others: Sequence[Value]) -> int | None:
    """The index of the list that shares most with this one, if any shares enough to be the same list drifted."""
    codes = set(value.codes)
    shares = [len(codes.intersection(other.codes)) / len(codes.union(other.codes)) for other in others if codes]
    return shares.index(max(shares)) if max(shares, default=0) >= 1 / 3 else None


def difference(codes: Collection[Code], base: Collection[Code]) -> str:
    sides = {"adds": {*codes} - {*base}, "lacks": {*base} - {*codes}}
    return " and ".join(f"{verb} {short_list(side)}" for verb, side in sides.items() if side)
