"""Which GPUs and drivers a built file runs on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from matrixgen.binaries.contents import FatbinGroup, Library
from matrixgen.cuda import drivers
from matrixgen.cuda.catalog import Catalog
from matrixgen.cuda.codes import Capability, Code
from matrixgen.cuda.drivers import DriverNeed
from matrixgen.cuda.loading import Level, best_code, level
from matrixgen.cuda.versions import Version


@dataclass(frozen=True)
class Gap:
    """A library in which `lacking` of `total` fatbins have nothing for a GPU."""

    library: Library
    lacking: int
    total: int

    def __str__(self) -> str:
        return f"{self.library.path} ({self.lacking} of {self.total} fatbins)"


@dataclass(frozen=True)
class Support:
    level: Level
    code: Code | None = None  # What the driver loads from the weakest fatbin.
    gaps: tuple[Gap, ...] = ()
    driver: DriverNeed | None = None


def fatbin_groups(libraries: Iterable[Library]) -> list[tuple[Library, FatbinGroup]]:
    """The fatbins that must each serve a GPU.

    Loose cubin and PTX files are alternatives from which a program picks, so they count as one, and only when alone.
    """
    groups = [(library, group) for library in libraries for group in library.fatbins]
    if fatbins := [(library, group) for library, group in groups if library.format not in ("cubin", "ptx")]:
        return fatbins
    codes = tuple(sorted({code for _, group in groups for code in group.codes}))
    newest = max((library for library, _ in groups), key=lambda library: library.ptx_cuda or (), default=None)
    return [(newest, FatbinGroup(codes, 1))] if newest else []


def support(libraries: Sequence[Library], device: Capability, catalog: Catalog) -> Support:
    """The level of the weakest fatbin, or `partial` if only some have anything for the device."""
    rated = [
        (level(group.codes, device, catalog, library.cuda), library, group)
        for library, group in fatbin_groups(libraries)
    ]
    if not any(found for found, _, _ in rated):
        return Support(Level.NONE)
    weakest, library, group = min(rated, key=lambda row: row[0])
    if weakest is Level.NONE:
        lacking = Counter[Library]()
        for found, library, group in rated:
            lacking[library] += 0 if found else group.count
        gaps = (Gap(one, count, sum(group.count for group in one.fatbins)) for one, count in lacking.items() if count)
        return Support(Level.PARTIAL, gaps=tuple(gaps))
    compiled = [library.ptx_cuda for found, library, _ in rated if found is Level.JIT and library.ptx_cuda]
    needs = [lowest_driver(libraries), *(_for_ptx(cuda, catalog) for cuda in compiled)]
    return Support(weakest, best_code(group.codes, device, catalog, library.cuda), driver=_highest(needs))


def lowest_driver(libraries: Iterable[Library]) -> DriverNeed | None:
    """What the cubins need. A GPU that is served by PTX may need more."""
    needs: list[DriverNeed | None] = []
    for library in libraries:
        if library.cuda and library.cuda >= (11,):
            needs.append(drivers.for_major(library.cuda[0]))
        if "zstd" in library.compression:
            needs.append(drivers.for_compression("size"))
    return _highest(needs)


def _for_ptx(cuda: Version, catalog: Catalog) -> DriverNeed | None:
    known = [toolkit for toolkit in catalog.toolkits if toolkit.version <= cuda]
    return drivers.for_ptx(replace(known[-1], version=cuda)) if known else None


def _highest(needs: Iterable[DriverNeed | None]) -> DriverNeed | None:
    return max(filter(None, needs), key=lambda need: (need.branch, need.linux), default=None)
