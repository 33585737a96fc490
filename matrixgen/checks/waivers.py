"""Waivers are narrow: a finding that has a subject is only waived by name."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from matrixgen.checks.findings import WAIVED, WARNING, Finding
from matrixgen.cuda.names import find_gpu
from matrixgen.cuda.spellings import parse_list
from matrixgen.errors import BadValueError
from matrixgen.policy.model import Waiver
from matrixgen.policy.project import Project
from matrixgen.policy.rules import rules


def _subjects(project: Project, waiver: Waiver) -> set[str | None]:
    """What a waiver names, however it is spelled: `a100` is the A100, and `9.0a` is 90a-real."""
    if waiver.subject is None:
        return {None}
    kind = rules()[waiver.rule].subject
    with suppress(BadValueError):
        if kind == "gpu":
            return {find_gpu(waiver.subject, project.catalog).name.casefold()}
        if kind == "code":
            return set(map(str, parse_list(waiver.subject)))
    return {waiver.subject.casefold()}


def _matches(project: Project, findings: Iterable[Finding]) -> Iterator[tuple[Finding, list[int]]]:
    """Each finding, one target at a time, with the waivers that cover it."""
    axes = {target.id: target.axes for target in project.targets}
    waivers = [(index, waiver, _subjects(project, waiver)) for index, waiver in enumerate(project.policy.waive)]
    for finding in findings:
        subject = finding.subject and finding.subject.casefold()
        named = [(index, one) for index, one, subjects in waivers if one.rule == finding.rule and subject in subjects]
        singles: list[tuple[str, ...]] = [(name,) for name in finding.targets]
        for ids in singles or [()]:
            covering = [index for index, one in named if all(one.when.matches(axes[name]) for name in ids)]
            yield replace(finding, targets=ids), covering


def apply_waivers(project: Project, findings: Iterable[Finding]) -> list[Finding]:
    return [
        replace(finding, severity=WAIVED, reason=project.policy.waive[covering[0]].reason) if covering else finding
        for finding, covering in _matches(project, findings)
    ]


def unused_waivers(project: Project, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Leaves out the waivers that only `verify` or `check --online` could use."""
    used = {index for _, covering in _matches(project, findings) for index in covering}
    for index, waiver in enumerate(project.policy.waive):
        judged_here = "check" in rules()[waiver.rule].commands and waiver.rule not in ("over-budget", "unused-waiver")
        if index in used or not judged_here:
            continue
        subjects = dict.fromkeys(one.subject for one in findings if one.rule == waiver.rule and one.subject)
        advice = f"its subject and `when` must match; the findings are about {', '.join(subjects)}"
        message = f"This waiver of {waiver.rule} matches no finding."
        place = project.document.place("waive", index, "rule")
        yield Finding("unused-waiver", WARNING, message, advice if subjects else "remove it", place)
