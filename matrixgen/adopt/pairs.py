"""Which platforms and toolkits a repository releases, and which of them go together."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from matrixgen.adopt.builds import is_known, most_exact, stands_for
from matrixgen.adopt.draft import USUAL_CUDA
from matrixgen.adopt.evidence import Evidence
from matrixgen.adopt.machines import ARM, LINUX, WINDOWS, platform_named
from matrixgen.adopt.pipelines import Weight, is_pipeline
from matrixgen.adopt.values import Value
from matrixgen.cuda.catalog import builtin
from matrixgen.cuda.versions import Version, parse_version
from matrixgen.errors import Place

Lowest = tuple[Version, Place] | None  # The oldest toolkit that the build accepts.

_MANY_FILES = 3


@dataclass(frozen=True)
class Pairs:
    """Each platform and each release has a note that says where it came from."""

    platforms: dict[str, str]
    releases: dict[Version, str]
    built: list[tuple[str, Version]]


def released_pairs(evidence: Evidence, lowest: Lowest) -> Pairs:
    platforms = _platforms(evidence)
    told = {platform: _told_by_jobs(evidence, platform) for platform in platforms}
    everywhere = [value for values in told.values() for value in values] or _told_by_files(evidence)
    releases = _releases(evidence, everywhere, lowest) or _usual_release(evidence)
    built = []
    for platform, values in told.items():
        hints = values
        if not hints and any(told.values()):  # Its own jobs do not tell, but a file for this platform may.
            hints = [value for value in evidence.toolkits if platform_named(value) == platform]
        own = [release for release in releases if any(stands_for(hint.version, release) for hint in hints)]
        built += [(platform, release) for release in own or releases]
    return Pairs(platforms, releases, built)


def _platforms(evidence: Evidence) -> dict[str, str]:
    places = {build.platform: build.place for build in reversed(evidence.builds) if build.platform}
    from_jobs = bool(places)
    for build in evidence.builds:
        if build.toolkits and not build.platform:
            places.setdefault(LINUX, build.toolkits[0].place)
    for value in evidence.values:
        if evidence.weight(value) < Weight.BUILD_FILE or is_pipeline(value.place.file):
            continue
        named = platform_named(value) or (WINDOWS if re.search(r"win-x64|\.dll\b", value.place.text) else None)
        if named == WINDOWS and not re.search("(?i)arm64", value.place.file + value.place.text):
            places.setdefault(named, value.place)
        # Many projects have a file for a Jetson, and release nothing for it.
        elif not from_jobs and re.search("aarch64|sbsa", value.place.file):
            places.setdefault(ARM, value.place)
        elif not named and re.search(r"(?i)dockerfile|\.(ba)?sh$|makefile", value.place.file):
            places.setdefault(LINUX, value.place)
    notes = {platform: f"from {places[platform]}" for platform in sorted(places)}
    if not notes:
        return {LINUX: f"the others are {ARM} and {WINDOWS}"}
    return notes if from_jobs or LINUX in notes else {LINUX: "by default", **notes}


def _told_by_jobs(evidence: Evidence, platform: str) -> list[Value]:
    """The toolkits of the weightiest jobs that tell any for this platform."""
    builds = [build for build in evidence.builds if build.toolkits and build.platform in (platform, None)]
    top = max((build.job.weight for build in builds), default=None)
    return [value for build in builds if build.job.weight == top for value in build.toolkits]


def _told_by_files(evidence: Evidence) -> list[Value]:
    """The commonest toolkit and those listed beside it, and the commonest of each newer major that many files name."""
    stated = [value for value in evidence.toolkits if not value.branch.is_by_toolkit]
    top = most_exact(evidence.weightiest(stated or evidence.toolkits))
    minors = Counter(value.version[:2] for value in top)
    on_line = Counter(value.place for value in top)
    files = Counter(minor for minor, _ in {(value.version[:2], value.place.file) for value in top})
    chosen: list[Value] = []
    for value in sorted(
        top, key=lambda value: (minors[value.version[:2]], on_line[value.place], value.version), reverse=True
    ):
        is_newer = all(value.version[0] > one.version[0] for one in chosen)
        if not chosen or value.place == chosen[0].place or (is_newer and files[value.version[:2]] >= _MANY_FILES):
            chosen.append(value)
    return chosen


def _releases(evidence: Evidence, values: Sequence[Value], lowest: Lowest) -> dict[Version, str]:
    """One for each minor."""
    releases: dict[Version, str] = {}
    for value in sorted(values, key=lambda value: -len(value.version)):
        if not any(stands_for(value.version, release) for release in releases):
            release, place = _exact_release(evidence, value, lowest)
            releases[release] = f"from {value.place}" + (f" and {place}" if place else "")
    return dict(sorted(releases.items()))


def _exact_release(evidence: Evidence, value: Value, lowest: Lowest) -> tuple[Version, Place | None]:
    """The release that a 12 or a 12.8 stands for, and the other place that tells so."""
    version, place = value.version, None
    toolkits = [one for one in evidence.toolkits if not lowest or one.version >= lowest[0]]
    while len(version) < 3:
        longer = [one for one in toolkits if len(one.version) > len(version) and stands_for(version, one.version)]
        if not longer:
            break
        best = _commonest(evidence.weightiest(longer))
        version, place = best.version, best.place
    if len(version) == 1:
        version = parse_version(USUAL_CUDA[version[0]])
        if lowest and lowest[0][0] == version[0] and lowest[0] > version and is_known(lowest[0]):
            version, place = lowest
    return builtin().release(version), place


def _commonest(values: Sequence[Value]) -> Value:
    counts = Counter(value.version for value in values)
    return max(values, key=lambda value: (counts[value.version], value.version))


def _usual_release(evidence: Evidence) -> dict[Version, str]:
    codes = {code for value in evidence.values for code in value.codes}
    choices = [parse_version(USUAL_CUDA[major]) for major in (12, 13, 11)]
    best = max(choices, key=lambda release: sum(map(builtin().toolkit(release).builds, codes)))
    return {best: "no file names a toolkit's release"}
