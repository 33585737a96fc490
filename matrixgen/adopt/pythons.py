"""The Pythons that a repository's jobs and scripts build wheels for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from matrixgen.adopt.job_matrix import rows_of
from matrixgen.adopt.pipelines import Job
from matrixgen.cuda.versions import parse_version
from matrixgen.errors import BadValueError, Place
from matrixgen.policy.values import python_version
from matrixgen.render.sync.sources import Source

_PYTHON = re.compile(r"(?<![\w.])(?:3\.|cp3)[0-9]{1,2}t?(?![0-9])")
_NAME = r"(?<![\w-])(?:(?:release|build|supported)_)?py(?:thon)?3?(?:s|[-_]?ver\w*|[-_](?:tag|minor)[\w-]*)?"
# A list in YAML, JSON, Python or a shell, or what a shell's loop goes over.
_LIST = re.compile(
    rf"""{_NAME}["']?(?: *[:=](?:\s*\{{\s*"\w+":)?\s*[\[(][^\])]*|:(?: *\n *- .*)+| in [^;\n]*)"""
    rf"""|def {_NAME}\(.*(?:\n(?! *def ).*)*"""
)
_CIBUILDWHEEL = re.compile(r"(?m)^ *(?:cibw_)?build *[:=] *(?:\[[^\]]*\]|.*)")


class Listed(NamedTuple):
    versions: list[str]  # Those that a policy can name, in order.
    place: Place

    @classmethod
    def of(cls, text: str, place: Place) -> "Listed":
        pythons = set()
        for name in _PYTHON.findall(_without_braces(text)):
            with suppress(BadValueError):
                pythons.add(python_version(name))
        return cls(sorted(pythons, key=lambda python: (parse_version(python.removesuffix("t")), python)), place)


def _without_braces(text: str) -> str:
    """cibuildwheel's cp3{11,12} stands for two."""
    return re.sub(r"(cp3?)\{([\w,]+)\}", lambda group: " ".join(group[1] + one for one in group[2].split(",")), text)


def of_jobs(jobs: Sequence[Job]) -> Iterator[Listed]:
    """For each weight, the weightiest first, all that the jobs build for."""
    for weight in dict.fromkeys(job.weight for job in jobs):
        same = (job for job in jobs if job.weight == weight)
        firsts = (next((one for one in _of_job(job) if one.versions), None) for job in same)
        if lists := [one for one in firsts if one]:
            longest = max(lists, key=lambda one: len(one.versions))
            yield Listed.of(" ".join(python for one in lists for python in one.versions), longest.place)


def _of_job(job: Job) -> Iterator[Listed]:
    yield from _matches(_CIBUILDWHEEL, job.source, job.lines)
    rows = rows_of(job) or ()
    for place, text in job.numbered(job.own):
        if key := re.search(rf"({_NAME})[\"']?:", text):
            values = {value for row in rows for name, value in row.items() if name.lower().endswith(key[1])}
            # Some projects list only the minor.
            yield Listed.of(" ".join(f"3.{one}" if "minor" in key[1] else one for one in values), place)
    planned = frozenset(line for planner in job.planners for line in planner.own)
    yield from _matches(_LIST, job.source, planned or job.lines)
    yield from of_scripts(job.planning_scripts)


def of_scripts(scripts: Iterable[Source]) -> Iterator[Listed]:
    return (listed for script in scripts for listed in _matches(_LIST, script))


def of_settings(jobs: Sequence[Job]) -> Iterator[Listed]:
    """A variable that holds one Python, which may also be the one that runs the tools."""
    for place, text in (line for job in jobs for line in job.numbered(sorted(job.lines))):
        if re.match(r"\s*python_version *[=:]", text):
            yield Listed.of(text, place)


def _matches(pattern: re.Pattern[str], source: Source, lines: frozenset[int] | None = None) -> Iterator[Listed]:
    for match in pattern.finditer(source.lowered):
        if lines is None or source.line_at(match.start()) in lines:
            yield Listed.of(match[0], source.place_at(match.start()))
