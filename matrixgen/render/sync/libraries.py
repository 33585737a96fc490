"""The names of the toolkit's libraries and of cuDNN's, which change with the major."""

import re
from collections.abc import Iterable, Iterator, Sequence

from matrixgen.cuda.versions import Version
from matrixgen.errors import Problem
from matrixgen.policy.project import Target
from matrixgen.render.sync.companions import moves_of
from matrixgen.render.sync.sites import Site, overlaps
from matrixgen.render.sync.sources import Source
from matrixgen.render.sync.stale import CHECK_BY_HAND

# All patterns are for lower case text. The number follows, as in libcudart.so.12, cudart64_12 and nvjitlink_120_0.
_SIGN = r"(?:\.so\.|64_|_(?=[0-9]{2}0_0))"
# The libraries whose number is the CUDA major.
WITH_MAJOR = rf"(?:cudart|cublas(?:lt)?|nv(?:blas|rtc|jitlink|fatbin|jpeg)|npp[a-z]{{1,4}}|cupti(?=\.so)){_SIGN}"
# The others' numbers, by CUDA major. cuRAND's is 10 in all three.
_OWN_NUMBERS = {
    "cufftw?": {11: 10, 12: 11, 13: 12},
    "cusolver(?:mg)?": {11: 11, 12: 11, 13: 12},
    "cusparse": {11: 11, 12: 12, 13: 12},
    "cupti(?=64)": {11: 20, 12: 20, 13: 13},  # On Windows it starts with a year, before CUDA 13.
}


def library_pattern(major: int) -> str:
    """A library of that CUDA major, up to the first two digits of its number."""
    own = (f"{stem}{_SIGN}{numbers.get(major, '[0-9]{2}')}" for stem, numbers in _OWN_NUMBERS.items())
    return "|".join([f"{WITH_MAJOR}{major}", *own])


def cudnn_releases(targets: Iterable[Target]) -> set[Version]:
    return {target.pins["cudnn"].release for target in targets if "cudnn" in target.pins}


def cudnn_pattern(major: int) -> str:
    """A library, a package or an image of that cuDNN major, as in libcudnn_ops.so.9, libcudnn9-dev and -cudnn8-."""
    return rf"cudnn(?:[a-z_]*{_SIGN})?{major}(?![0-9])"


def doubtful_libraries(
    source: Source, sites: Sequence[Site], departures: Iterable[tuple[int, int]]
) -> Iterator[Problem]:
    """For the file before it is written. `departures` are the moves of the CUDA majors that have left the policy."""
    moves = {(old[0], new[0]) for old, new in moves_of(sites)}
    for old, new in sorted(moves.union(departures)):
        if all(old != kept for _, kept in moves):
            yield from _kept_names(source, sites, library_pattern(old), "CUDA", new)


def doubtful_cudnn(source: Source, sites: Sequence[Site], departures: Iterable[tuple[int, int]]) -> Iterator[Problem]:
    """These never follow, because a new major renames them too: libcudnn_ops_infer.so.8 became libcudnn_ops.so.9."""
    for old, new in sorted(departures):
        yield from _kept_names(source, sites, cudnn_pattern(old), "cuDNN", new)


def _kept_names(source: Source, sites: Sequence[Site], pattern: str, product: str, major: int) -> Iterator[Problem]:
    written = [(edit.start, edit.end) for site in sites for edit in site.edits]
    by_line: dict[int, str] = {}
    for match in re.finditer(rf"(?:lib)?(?:{pattern})[0-9]*", source.lowered):
        if not overlaps(match.span(), written) and not _is_served(source, match[0], major):
            by_line.setdefault(source.line_at(match.start()), source.text[slice(*match.span())])
    for line, name in by_line.items():
        cause = f"this line keeps {name}, which may have another name in {product} {major}"
        yield Problem(cause, CHECK_BY_HAND, source.place(line))


def _is_served(source: Source, name: str, major: int) -> bool:
    """Whether the file also has that library by the name that it is known to have in that major."""
    stem = name.rstrip("0123456789")
    known = (numbers.get(major) for own, numbers in _OWN_NUMBERS.items() if re.search(own, stem))
    number = next(known, major)
    return number is not None and f"{stem}{number}" in source.lowered
