"""A capability (8.6) names a kind of device. A code (90a-real) names one cubin or PTX that nvcc emits."""

from typing import NamedTuple


class Capability(NamedTuple):
    major: int
    minor: int

    @classmethod
    def from_number(cls, number: int) -> "Capability":
        return cls(*divmod(number, 10))

    @property
    def number(self) -> int:
        return self.major * 10 + self.minor

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Code(NamedTuple):
    """Sorts by capability, then plain before `a` before `f`, then cubin before PTX."""

    capability: Capability
    suffix: str = ""
    ptx: bool = False

    @property
    def arch(self) -> str:
        """The nvcc target, which a cubin shares with its PTX: `90a`."""
        return f"{self.capability.number}{self.suffix}"

    @property
    def cubin(self) -> "Code":
        return self._replace(ptx=False)

    @property
    def reaches_future(self) -> bool:
        """Only plain PTX runs on GPUs that are not yet released."""
        return self.ptx and not self.suffix

    def __str__(self) -> str:
        return f"{self.arch}-{'virtual' if self.ptx else 'real'}"


def conflicts(codes: tuple[Code, ...]) -> list[Code]:
    """The `f` cubins that nvcc refuses because the plain cubin of the same number is there too."""
    return [code for code in codes if code.suffix == "f" and not code.ptx and Code(code.capability) in codes]
