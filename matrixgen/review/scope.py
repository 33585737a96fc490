"""A set of targets in a few words: "CUDA 13 on Linux" rather than a list of names."""

from collections.abc import Collection, Sequence

from matrixgen.policy.project import Target
from matrixgen.review.pairing import free_axes

WORDS = {"wheel": "wheels", "nuget": "NuGet", "linux": "Linux", "windows": "Windows"}
_Cell = dict[str, str]
# Facets hold a space, so that no free axis has their name.
_PACKAGE, _MAJOR, _MINOR, _OS, _CPU = "the package", "the major", "the minor", "the os", "the cpu"


def listing(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


class Scopes:
    def __init__(self, targets: Sequence[Target]) -> None:
        axes = sorted({name for target in targets for name in free_axes(target)})
        self._cells = {target.id: _cell(target, axes) for target in targets}

    def name(self, ids: Collection[str]) -> str:
        return self._phrase([cell for name, cell in self._cells.items() if name in ids]) if ids else ""

    def _phrase(self, cells: list[_Cell]) -> str:
        chosen = {facet: list(dict.fromkeys(cell[facet] for cell in cells)) for facet in cells[0]}
        if self._count(chosen) != len(cells):
            facet = next(facet for facet in (_PACKAGE, _OS, *chosen) if len(chosen[facet]) > 1)
            return "; ".join(self._phrase([cell for cell in cells if cell[facet] == value]) for value in chosen[facet])
        # The finest facets are the first to go, so that "CUDA 12" wins over "CUDA 12.6 and 12.8".
        for facet in reversed(list(chosen)):
            fewer = {name: values for name, values in chosen.items() if name != facet}
            if self._count(fewer) == len(cells):
                chosen = fewer
        return _worded({facet: listing(values) for facet, values in chosen.items()})

    def _count(self, chosen: dict[str, list[str]]) -> int:
        return sum(all(cell[facet] in values for facet, values in chosen.items()) for cell in self._cells.values())


def _cell(target: Target, axes: Sequence[str]) -> _Cell:
    major, minor = target.axes["cuda"].split(".")[:2]
    return {
        _PACKAGE: WORDS[target.package],
        _OS: WORDS[target.platform.os],
        _MAJOR: major,
        _CPU: target.platform.cpu,
        **{name: target.axes.get(name, "unset") for name in axes},
        _MINOR: f"{major}.{minor}",
    }


def _worded(words: dict[str, str]) -> str:
    cuda = words.get(_MINOR, words.get(_MAJOR))
    what = " for ".join(filter(None, (words.get(_PACKAGE), cuda and f"CUDA {cuda}")))
    where = " ".join(filter(None, (words.get(_OS), words.get(_CPU))))
    free = [f"{name} {value}" for name, value in words.items() if " " not in name]
    return ", ".join(filter(None, (" on ".join(filter(None, (what, where))), *free))) or "every target"
