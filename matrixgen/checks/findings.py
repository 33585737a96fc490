"""A finding, and how the findings of many targets become one report."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from matrixgen.errors import Place
from matrixgen.policy.project import Target

ERROR, WARNING, WAIVED = "error", "warning", "waived"


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str
    message: str
    help: str
    place: Place | None
    subject: str | None = None
    targets: tuple[str, ...] = ()
    # The waiver's, once the finding is waived.
    reason: str = ""


def finding(
    rule: str,
    target: Target,
    place: Place,
    message: str,
    advice: str,
    subject: str | None = None,
    *,
    error: bool = True,
) -> Finding:
    return Finding(rule, ERROR if error else WARNING, message, advice, place, subject, (target.id,))


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """The same finding on many targets is reported once. Errors come first, then by line."""
    targets: dict[Finding, dict[str, None]] = {}
    for one in findings:
        targets.setdefault(replace(one, targets=()), {}).update(dict.fromkeys(one.targets))
    return sorted(
        (replace(one, targets=tuple(ids)) for one, ids in targets.items()),
        key=lambda one: ((ERROR, WARNING, WAIVED).index(one.severity), one.place or Place("")),
    )


def fails(findings: Iterable[Finding], strict: bool = False) -> bool:
    return any(one.severity == ERROR or (strict and one.severity == WARNING) for one in findings)
