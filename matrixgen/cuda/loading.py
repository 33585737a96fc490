"""Which code runs on which device."""

from collections.abc import Iterable
from enum import IntEnum

from matrixgen.cuda.catalog import Catalog
from matrixgen.cuda.codes import Capability, Code
from matrixgen.cuda.versions import Version


class Level(IntEnum):
    """How well a device is served, worst first."""

    NONE = 0
    PARTIAL = 1  # Built files only: some of their fatbins have nothing for the device.
    JIT = 2
    COMPATIBLE = 3
    EXACT = 4

    def __str__(self) -> str:
        return self.name.lower()


def code_level(code: Code, device: Capability, catalog: Catalog, cuda: Version | None = None) -> Level:
    """How one code serves a device. `cuda` is the toolkit that built it, where that is known."""
    device = catalog.device(device)
    if catalog.device(code.capability) == device:
        return Level.JIT if code.ptx else Level.EXACT
    if code.reaches_future:
        return Level.JIT if code.capability <= device else Level.NONE
    if code.suffix == "a" or not _runs_upward(code.capability, device, catalog, cuda):
        return Level.NONE
    return Level.JIT if code.ptx else Level.COMPATIBLE


def _runs_upward(built: Capability, device: Capability, catalog: Catalog, cuda: Version | None) -> bool:
    """Cubins and `f` targets serve the higher minors of their major, but neither from nor on a Jetson."""
    if built.major != device.major or built > device or built in catalog.jetsons:
        return False
    if device in catalog.jetsons:
        since = catalog.takes_desktop_cubins.get(device)
        return since is not None and cuda is not None and cuda >= since
    return True


def level(codes: Iterable[Code], device: Capability, catalog: Catalog, cuda: Version | None = None) -> Level:
    return max((code_level(code, device, catalog, cuda) for code in codes), default=Level.NONE)


def best_code(codes: Iterable[Code], device: Capability, catalog: Catalog, cuda: Version | None = None) -> Code | None:
    """The code that the driver would load: the best level, then the nearest capability."""
    ranked = [(code_level(code, device, catalog, cuda), code) for code in codes]
    best = max(ranked, default=None)
    return best[1] if best and best[0] else None
