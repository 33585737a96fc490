"""What is known about the size of one build."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from matrixgen.cuda.codes import Code
from matrixgen.cuda.versions import Version
from matrixgen.policy.project import Target


@dataclass(frozen=True, eq=False)
class Measurement:
    """One build. `packed` has the bytes of each code in the package; a bare total has none."""

    target: str
    package: str
    platform: str
    cuda: Version
    compress: str
    kernels: Mapping[str, bool]
    codes: frozenset[Code]
    bytes: int
    packed: Mapping[Code, int] = field(default_factory=dict)
    file: str = ""
    # The toolkit that the file shows, where that is not `cuda`.
    built_with: Version = ()

    @property
    def rest(self) -> int:
        return self.bytes - sum(self.packed.values())

    @property
    def kernels_on(self) -> frozenset[str]:
        return frozenset(name for name, enabled in self.kernels.items() if enabled)

    @property
    def build(self) -> tuple[Any, ...]:
        """What tells one build from another. A toolkit's patch releases count as one."""
        return self.target, self.cuda[:2], self.compress, tuple(sorted(self.kernels_on)), tuple(sorted(self.codes))


def bare_total(target: Target, size: int) -> Measurement:
    """A build with the target's present settings."""
    return Measurement(
        target.id,
        target.package,
        target.platform.name,
        target.cuda,
        target.settings.nvcc.compress or "default",
        {name: kernel.enabled for name, kernel in target.settings.kernels.items()},
        frozenset(target.codes),
        size,
    )


def in_order(measurements: Iterable[Measurement]) -> tuple[Measurement, ...]:
    """The order of the file, which also settles ties. A bare total beside a file's entry is the newer of the two."""
    return tuple(sorted(measurements, key=lambda one: (one.build, bool(one.packed), -one.bytes, one.file)))
