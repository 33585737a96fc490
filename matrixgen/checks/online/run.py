"""Send every request at once, and turn the answers into findings."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from matrixgen.checks.findings import Finding, finding
from matrixgen.checks.online import conda, indexes, manifests
from matrixgen.checks.online.lookups import ABSENT, PRESENT, Answer, CouldNotAskError, Lookup
from matrixgen.checks.pins import pin_place
from matrixgen.policy.project import Project

_PARALLEL_REQUESTS = 8

Outcome = tuple[Lookup, Answer]


def _lookups(project: Project) -> Iterator[Lookup]:
    for target in project.targets:
        yield from indexes.lookups(project, target)
        if target.settings.toolchain.source == "redist":
            yield from manifests.lookups(target)
        elif target.settings.toolchain.source == "conda":
            yield from conda.lookups(target)


def ask(projects: Sequence[Project], timeout: float) -> list[list[Outcome]]:
    """The outcomes of each project."""
    lookups = [list(_lookups(project)) for project in projects]
    # Solves take turns, since they share the client's cache and each holds a whole channel in memory.
    pages, solves = ThreadPoolExecutor(_PARALLEL_REQUESTS), ThreadPoolExecutor(1)
    replies = {
        request: (solves if isinstance(request, conda.Solve) else pages).submit(request.send, timeout)
        for request in dict.fromkeys(lookup.request for group in lookups for lookup in group)
    }

    def answer(lookup: Lookup) -> Answer:
        try:
            return lookup.judge(replies[lookup.request].result())
        except CouldNotAskError as error:
            return error.answer

    try:
        return [[(lookup, answer(lookup)) for lookup in group] for group in lookups]
    finally:
        for pool in (pages, solves):
            pool.shutdown(wait=False, cancel_futures=True)


def findings_in(outcomes: Iterable[Outcome]) -> Iterator[Finding]:
    for lookup, answer in outcomes:
        if answer.result == PRESENT:
            continue
        pin, target, absent = lookup.pin, lookup.target, answer.result == ABSENT
        if absent:
            message = f"{pin.name} {pin.version} for {target.platform.name} is missing from {lookup.source}"
        else:
            message = f"{pin.name} {pin.version} could not be checked against {lookup.source}"
        rule = "pin-unavailable" if absent else "pin-unchecked"
        place = pin_place(target, pin.name)
        yield finding(rule, target, place, f"{message}: {answer.cause}.", answer.advice, pin.name, error=absent)
