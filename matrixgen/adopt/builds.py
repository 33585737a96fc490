"""What one CI job builds: on which platforms, and with which toolkits."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from matrixgen.adopt.draft import USUAL_CUDA
from matrixgen.adopt.job_matrix import Row, rows_of
from matrixgen.adopt.machines import ARM, LINUX, WINDOWS, platform_named, platform_of_row, platforms_of
from matrixgen.adopt.pipelines import Job
from matrixgen.adopt.scan import find_values
from matrixgen.adopt.values import Value
from matrixgen.cuda.catalog import builtin
from matrixgen.cuda.versions import Version
from matrixgen.errors import BadValueError, Place
from matrixgen.render.sync.sources import Source

# A flag or a variable that takes toolkits out of a matrix.
_LEAVES_OUT = re.compile(r"--(?:filter|exclude|skip)\b|^\W*(?:disabled|excluded|skipped|unsupported)_", re.IGNORECASE)
_LEGS = re.compile(r"matrix: *\n *cu[\w.-]+: *\n *\w+: ")


@dataclass(frozen=True)
class Build:
    job: Job
    platform: str | None  # None where another repository's workflow chooses.
    place: Place | None  # The line that names the machine.
    toolkits: Sequence[Value]  # Empty where the job does not tell.

    @property
    def surely_uses_cuda(self) -> bool:
        return self.job.asks_for_cuda or any(len(value.version) > 1 for value in self.toolkits)

    def covers(self, platform: str, cuda: Version) -> bool:
        has_toolkit = not self.toolkits or any(stands_for(value.version, cuda) for value in self.toolkits)
        return has_toolkit and self.platform in (None, platform)


def stands_for(version: Version, release: Version) -> bool:
    """A policy has one release of each minor, so 12, 12.8 and 12.8.0 all stand for its 12.8.1."""
    return release[: min(2, len(version))] == version[:2]


def is_known(version: Version) -> bool:
    if len(version) == 1:
        return version[0] in USUAL_CUDA
    with suppress(BadValueError):
        return bool(builtin().release(version)) and builtin().toolkit(version).known
    return False


def builds_of(job: Job, jobs: Sequence[Job], toolkits: Sequence[Value]) -> list[Build]:
    """`toolkits` are all that the repository names."""
    machines = platforms_of(job)
    if not machines:
        for called in (other for other in jobs if other.source in job.named and other.weight >= job.weight):
            machines = platforms_of(called) | machines
    if builds := list(_from_rows(job, machines)):
        return builds
    is_called = any(job.source in other.named for other in jobs if other.source != job.source)
    # A value in a branch for one toolkit says that it can be built, not that it is.
    stated = [value for value in toolkits if not value.branch.is_by_toolkit or _is_in_leg(job, value)]
    stated = [value for value in stated if not _LEAVES_OUT.search(value.place.text)]
    if is_called and "inputs." in job.own_text:  # Its own toolkits are defaults and special cases.
        stated = []
    platforms: list[str | None] = [*machines] or [None]
    return [Build(job, one, machines.get(one or ""), _stated_for(job, one, stated)) for one in platforms]


def _is_in_leg(job: Job, value: Value) -> bool:
    """Azure runs each leg of a matrix, and a leg is often named after its toolkit."""
    return value.place.file == job.source.file and bool(_LEGS.search(job.own_text)) and bool(value.name)


def _from_rows(job: Job, machines: dict[str, Place]) -> Iterator[Build]:
    """Nothing, unless the job's matrix names a toolkit."""

    @cache
    def in_setting(key: str, text: str) -> list[Value]:
        found = find_values(Source("row.yml", "yaml", f'{key}: "{text}"'))
        values = (value for value in found if value.kind == "cuda" and is_known(value.version))
        return [replace(value, place=_line_with(job, text)) for value in values]

    by_platform: dict[str | None, dict[Version, Value]] = {}
    for row in rows_of(job) or ():
        values = most_exact(value for key, text in row.items() for value in in_setting(key, text))
        for platform in _platforms_of_row(row, machines) if values else ():
            by_platform.setdefault(platform, {}).update({value.version: value for value in values})
    for platform, by_version in by_platform.items():
        place = machines.get(platform or "") or job.source.place(job.own[0])
        yield Build(job, platform, place, list(by_version.values()))


def _line_with(job: Job, text: str) -> Place:
    pattern = re.compile(rf"(?<![\w.]){re.escape(text.lower())}(?![\w.])")
    places = (place for place, line in job.numbered(job.own) if pattern.search(line))
    return next(places, job.source.place(job.own[0]))


def _platforms_of_row(row: Row, machines: dict[str, Place]) -> list[str | None]:
    if platform := platform_of_row(" ".join(row.values()).lower()):
        return [platform] if platform in (LINUX, ARM, WINDOWS) else []
    return [*machines] or [None]


def most_exact(values: Iterable[Value]) -> list[Value]:
    listed = list(values)
    return [value for value in listed if len(value.version) > 1] or listed


def _stated_for(job: Job, platform: str | None, toolkits: Sequence[Value]) -> list[Value]:
    """The toolkits of a job whose matrix cannot be read, from the surest place that names any."""
    fitting = [value for value in toolkits if platform is None or platform_named(value) in (None, platform)]

    def in_lines(lines: Iterable[int]) -> list[Value]:
        wanted = set(lines)
        return [value for value in toolkits if value.place.file == job.source.file and value.place.line in wanted]

    def in_files(sources: Iterable[Source]) -> list[Value]:
        files = {source.file for source in sources}
        return [value for value in fitting if value.place.file in files]

    planned = in_lines(line for planner in job.planners for line in planner.own) or in_files(job.planning_scripts)
    if values := planned or in_lines(job.own) or in_lines(job.head):
        # A variable says more than an address.
        return most_exact([value for value in values if value.name] or values)
    # A script that knows several toolkits does not say which of them this job asks for.
    for scripts in () if job.planners else (job.named, job.scripts):
        if values := most_exact(in_files(scripts)):
            return values if len({value.version[:2] for value in values}) == 1 else []
    return []
