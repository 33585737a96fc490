"""The `over-budget` rule, before anything is built."""

from collections.abc import Iterator, Sequence

from matrixgen.checks.findings import Finding, finding
from matrixgen.policy.project import Project, Target
from matrixgen.sizing.estimate import estimate
from matrixgen.sizing.measurements import Measurement
from matrixgen.units import exact_size, format_size


def size_limit(target: Target) -> int | None:
    """The largest estimate that passes: the budget less its margin."""
    return None if target.budget is None else target.budget - target.settings.budget.margin


def budget_words(target: Target) -> str:
    margin = target.settings.budget.margin
    less = f" less its margin of {exact_size(margin)}" if margin else ""
    return f"the budget of {exact_size(target.budget or 0)}{less}"


def check_budgets(project: Project, measurements: Sequence[Measurement]) -> Iterator[Finding]:
    for target in project.targets:
        limit = size_limit(target)
        if limit is None or not (size := estimate(target, measurements)) or size.bytes <= limit:
            continue
        over = f"{format_size(size.bytes - limit)} over {budget_words(target)}"
        yield finding(
            "over-budget",
            target,
            target.place("budget", target.package),
            f"The estimate is {size}, which is {over}. It rests on {size.basis}.",
            f"run `matrixgen fit --target {target.id}` for ways to get under it",
            error=not size.guess,
        )
