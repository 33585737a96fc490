"""The platforms that a package can be built for, and the names that other tools give them."""

from functools import cache
from typing import NamedTuple

from matrixgen.cuda.catalog import read_data
from matrixgen.cuda.versions import Version, parse_version


class Platform(NamedTuple):
    name: str
    rid: str
    redist: str
    conda: str
    runner: str

    @property
    def os(self) -> str:
        return self.name.partition("-")[0]

    @property
    def cpu(self) -> str:
        return self.name.partition("-")[2]


class Manylinux(NamedTuple):
    name: str
    glibc: Version
    gcc: int
    tag: str
    arm_only: bool = False

    def image(self, cpu: str) -> str:
        return f"quay.io/pypa/{self.name}_{cpu}:{self.tag}"


@cache
def platforms() -> dict[str, Platform]:
    return {name: Platform(name, **row) for name, row in read_data("packaging")["platform"].items()}


@cache
def manylinuxes() -> dict[str, Manylinux]:
    rows = read_data("packaging")["manylinux"]
    return {name: Manylinux(name, **row | {"glibc": parse_version(row["glibc"])}) for name, row in rows.items()}


def pypi_names(cuda_major: int) -> dict[str, str]:
    """The pins that the catalog knows, each with its name on PyPI."""
    return {pin: name.format(major=cuda_major) for pin, name in read_data("packaging")["pypi_name"].items()}
