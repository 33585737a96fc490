"""The list of codes that keeps a target's promises, when the policy gives none."""

from collections.abc import Iterable, Sequence

from matrixgen.cuda.catalog import Catalog
from matrixgen.cuda.codes import Capability, Code, conflicts
from matrixgen.cuda.loading import best_code, code_level, level
from matrixgen.cuda.spellings import as_built
from matrixgen.cuda.versions import Version


def derive_codes(
    devices: Iterable[Capability],
    needs: Iterable[Code],
    cubins: Sequence[Code],
    *,
    future: bool,
    dialect: str,
    catalog: Catalog,
    cuda: Version,
) -> tuple[Code, ...]:
    """`cubins` are those that both the toolkit and the dialect can build."""
    codes = set(as_built(tuple(needs), dialect))
    plain = [code for code in cubins if not code.suffix]
    # Torch builds a cubin with every PTX, which nvcc refuses beside an `f` cubin of that number.
    ptx = [code._replace(ptx=True) for code in plain if dialect == "cmake" or not conflicts((*codes, code))]
    for device in sorted(set(devices)):
        code = best_code([*plain, *ptx], device, catalog, cuda)
        # A kernel's 90a-real already serves an H100, and 90-real beside it would double the size.
        if code and code_level(code, device, catalog, cuda) > level(codes, device, catalog, cuda):
            codes.add(code)
    if future and codes:
        highest = max(codes).capability
        codes.update([code for code in sorted(ptx) if code.capability <= highest][-1:])
    return tuple(sorted(as_built(tuple(codes), dialect)))
