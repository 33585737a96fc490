"""Which target of the new policy continues which target of the old one."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from matrixgen.policy.project import Target


class Pairing(NamedTuple):
    pairs: list[tuple[Target, Target]]
    removed: list[Target]
    added: list[Target]


def product(target: Target) -> tuple[str, str]:
    """Targets that share this can stand in for each other on a user's machine."""
    return target.package, target.platform.name


def free_axes(target: Target) -> dict[str, str]:
    return dict(sorted(item for item in target.axes.items() if item[0] not in ("package", "platform", "cuda")))


def _free(target: Target) -> tuple[tuple[str, str], ...]:
    return tuple((name, value.lower()) for name, value in free_axes(target).items())


def _minor(target: Target) -> int:
    major, minor = map(int, target.axes["cuda"].split(".")[:2])
    return major * 100 + minor


# From the closest likeness to the loosest: the same cell, another toolkit, another value on a free axis, or both.
_LIKENESS: tuple[Callable[[Target], object], ...] = (
    lambda target: (_minor(target), _free(target)),
    _free,
    _minor,
    lambda _: None,
)


def pair_targets(old: Sequence[Target], new: Sequence[Target]) -> Pairing:
    before: dict[Target, Target] = {}
    for likeness in _LIKENESS:
        groups: dict[object, tuple[list[Target], list[Target]]] = {}
        taken = {*before, *before.values()}
        for side, targets in enumerate((old, new)):
            for target in sorted((target for target in targets if target not in taken), key=_order):
                groups.setdefault((product(target), likeness(target)), ([], []))[side].append(target)
        for olds, news in groups.values():
            before |= {after: earlier for earlier, after in _aligned(olds, news)}
    continued = set(before.values())
    return Pairing(
        [(before[target], target) for target in new if target in before],
        [target for target in old if target not in continued],
        [target for target in new if target not in before],
    )


def _order(target: Target) -> tuple[object, ...]:
    """Numbers are padded, so that torch 2.10 follows 2.9."""
    return _minor(target), [re.sub(r"\d+", lambda number: number[0].zfill(9), value) for _, value in _free(target)]


def _aligned(old: list[Target], new: list[Target]) -> list[tuple[Target, Target]]:
    """Slide the shorter list along the longer, to where the toolkits are closest."""
    spare = len(old) - len(new)
    choices = (
        list(zip(old[shift * (spare > 0) :], new[shift * (spare < 0) :], strict=False))
        for shift in range(abs(spare) + 1)
    )
    return min(choices, key=lambda pairs: sum(abs(_minor(one) - _minor(other)) for one, other in pairs))
