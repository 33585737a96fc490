"""What PyTorch's Python parser of TORCH_CUDA_ARCH_LIST takes, and which CUDA its PyPI wheels use."""

from functools import cache

from matrixgen.cuda.catalog import read_data
from matrixgen.cuda.codes import Code
from matrixgen.cuda.spellings import parse_list
from matrixgen.cuda.versions import Version, VersionRange, dotted, parse_version


@cache
def _newest() -> tuple[Code, ...]:
    return parse_list(read_data("torch")["archs"])


@cache
def _ranges() -> dict[Code, VersionRange]:
    only_in = read_data("torch")["only_in"]
    return {code: VersionRange.parse(releases) for archs, releases in only_in.items() for code in parse_list(archs)}


def accepts(code: Code, torch: Version | None) -> bool:
    """Without a release, the newest known one answers."""
    if torch and code.cubin in _ranges():
        return torch in _ranges()[code.cubin]
    return code.cubin in _newest()


def surely_refuses(code: Code) -> bool:
    """The newest known parser refuses it, and it is not merely newer than that parser."""
    return not accepts(code, None) and (code.suffix == "f" or code.capability < max(_newest()).capability)


def pypi_cuda(torch: Version) -> Version | None:
    cuda = read_data("torch")["pypi_cuda"].get(dotted(torch[:2]))
    return parse_version(cuda) if cuda else None
