"""Whether the toolkit and the dialect can build the list, and whether the kernels have their codes."""

from collections.abc import Iterator

from matrixgen.checks.findings import Finding, finding
from matrixgen.cuda import torch
from matrixgen.cuda.codes import Code, conflicts
from matrixgen.cuda.spellings import torch_list
from matrixgen.errors import Place
from matrixgen.policy.project import Target


def _place(target: Target, code: Code) -> Place:
    """Where the code was listed, or else the kernel that brought it into a derived list."""
    if not target.origin("gpus", "archs", code):
        for name, kernel in target.settings.kernels.items():
            if kernel.enabled and code in kernel.needs:
                return target.place("kernels", name, "needs")
    return target.place("gpus", "archs", code)


def check_buildable(target: Target) -> Iterator[Finding]:
    # A cubin and its PTX are one mistake.
    first_of_arch = {code.cubin: code for code in reversed(target.asked_codes)}
    for code in reversed(first_of_arch.values()):
        if not target.toolkit.builds(code):
            yield _not_in_toolkit(target, code)
        elif not target.dialect_takes(code):
            release = f"torch {target.torch.version}" if target.torch else "torch"
            plain = torch_list([Code(code.capability)])
            yield finding(
                "arch-not-in-dialect",
                target,
                _place(target, code),
                f"The Python parser of {release} refuses {torch_list([code.cubin])}.",
                f"{f'write {plain} or {plain}a' if code.suffix == 'f' else 'remove it'}, "
                'or set gpus.dialect = "torch-cmake" if CMake reads the list',
                str(code),
                error=torch.surely_refuses(code),
            )


def _not_in_toolkit(target: Target, code: Code) -> Finding:
    toolkit, catalog = target.toolkit, target.catalog
    able = [other for other in catalog.toolkits if other.builds(code)]
    dropped = bool(able) and able[-1].version < toolkit.version
    same_device = [
        other
        for other in toolkit.archs
        if other.suffix == code.suffix and catalog.device(other.capability) == catalog.device(code.capability)
    ]
    if same_device:
        advice = f"{toolkit} calls it {same_device[0].arch}"
    elif able:
        advice = f"it ends with {able[-1]}" if dropped else f"it starts with {able[0]}"
        advice += "; give this toolkit its own list in an override"
    else:
        advice = f"{toolkit} builds {' '.join(other.arch for other in toolkit.archs)}"
    message = f"{toolkit} has no target {code.arch}."
    # No toolkit has brought a dropped target back, so that much holds even where the list itself is assumed.
    sure = dropped or "archs" not in toolkit.unverified
    return finding("arch-not-in-toolkit", target, _place(target, code), message, advice, str(code), error=sure)


def check_conflicts(target: Target) -> Iterator[Finding]:
    for code in conflicts(target.codes):
        if target.toolkit.builds(code) and target.dialect_takes(code):
            plain = Code(code.capability)
            message = f"nvcc refuses {plain} and {code} in one build."
            advice = "keep one of them" if plain in target.asked_codes else f"torch adds {plain}; move the PTX"
            yield finding("arch-conflict", target, _place(target, code), message, advice, str(code))


def check_added_cubins(target: Target) -> Iterator[Finding]:
    for code in target.asked_codes:
        if code.cubin in target.codes and code.cubin not in target.asked_codes:
            message = f"Torch cannot build {code} alone, so it will build {code.cubin} as well."
            advice = f"list {code.cubin} too, or move the PTX to a capability that has a cubin"
            yield finding(
                "dialect-adds-cubin", target, _place(target, code), message, advice, str(code.cubin), error=False
            )


def check_kernels(target: Target) -> Iterator[Finding]:
    for name, kernel in target.settings.kernels.items():
        for code in kernel.needs if kernel.enabled else ():
            if code not in target.codes:
                message = f"The kernel {name} is enabled and needs {code}, which is not in the list."
                advice = f"add {code} to gpus.archs, or set kernels.{name}.enabled = false"
                place = target.place("kernels", name, "needs")
                yield finding("kernel-needs-arch", target, place, message, advice, str(code))
