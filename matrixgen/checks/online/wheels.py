"""Whether the files that an index lists hold a pin for a target."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from packaging import tags
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from matrixgen.binaries.metadata import manylinux_glibc, tag_platforms
from matrixgen.checks.online.lookups import ABSENT, PRESENT, UNCHECKED, Answer
from matrixgen.cuda import torch
from matrixgen.cuda.platforms import manylinuxes
from matrixgen.policy.packages import pythons
from matrixgen.policy.pins import Pin
from matrixgen.policy.project import Target

_ACCELERATOR = re.compile(r"cpu|cu\d+|rocm\d*|xpu")
_UPLOAD = "upload it, or pin a version that is there"


@dataclass(frozen=True)
class File:
    version: Version
    # Empty for a source archive.
    tags: frozenset[tags.Tag]
    yanked: bool


def _runs_on(platform_tag: str, target: Target) -> bool:
    cpu = target.platform.cpu
    if target.platform.os == "windows" or platform_tag == "any":
        return platform_tag in ("any", "win_amd64")
    if not (glibc := manylinux_glibc(platform_tag)):
        return platform_tag == f"linux_{cpu}"
    fits = glibc <= manylinuxes()[target.settings.wheel.manylinux].glibc
    return fits and tag_platforms([platform_tag]) == {target.platform.name}


@cache
def _python_tags(python: str) -> frozenset[tuple[str, str]]:
    version = (3, int(python.removesuffix("t").partition(".")[2]))
    abi = f"cp{python.replace('.', '')}"
    accepted = (
        *tags.cpython_tags(version, [abi], ["any"]),
        *tags.compatible_tags(version, abi.removesuffix("t"), ["any"]),
    )
    return frozenset((tag.interpreter, tag.abi) for tag in accepted)


def _is_variant_for(version: Version, target: Target) -> bool:
    """pip takes 2.9.0+cpu for ==2.9.0, but it is of no use to a CUDA 12.8 build."""
    accelerator = (version.local or "").partition(".")[0]
    return not _ACCELERATOR.fullmatch(accelerator) or accelerator == f"cu{target.cuda[0]}{target.cuda[1]}"


def _usable(files: Sequence[File], target: Target) -> list[File]:
    return [
        file
        for file in files
        if not file.yanked
        and _is_variant_for(file.version, target)
        and any(_runs_on(tag.platform, target) for tag in file.tags)
    ]


def judge(files: Sequence[File] | None, pin: Pin, target: Target) -> Answer:
    """`files` is None when the index has no such project."""
    if files is None:
        return Answer(ABSENT, f"it has no project {pin.pypi}", "upload it, or check the index's address")
    specifier, wanted = SpecifierSet(pin.specifier), Version(pin.version)
    listed = [file for file in files if specifier.contains(file.version, prereleases=wanted.is_prerelease)]
    if usable := _usable(listed, target):
        return _judge_usable(usable, pin, target)
    live = [file for file in listed if not file.yanked]
    if live and not any(file.tags for file in listed):
        cause = f"it has only a source archive of {pin.pypi}, which does not say what platforms it serves"
        return Answer(UNCHECKED, cause, f"set pins.{pin.name}.pypi to the package that holds the wheels, or waive this")
    others = sorted({file.version for file in _usable(files, target)})
    nearest = [*[one for one in others if one < wanted][-1:], *[one for one in others if one > wanted][:1]]
    advice = f"{_UPLOAD}: {' or '.join(map(str, nearest))}" if nearest else _UPLOAD
    return Answer(ABSENT, _why_absent(listed, pin, target), advice)


def _judge_usable(usable: Sequence[File], pin: Pin, target: Target) -> Answer:
    offered = {(tag.interpreter, tag.abi) for file in usable for tag in file.tags if _runs_on(tag.platform, target)}
    needed = pythons(target) if target.package == "wheel" else ()
    if lacking := [python for python in needed if not offered & _python_tags(python)]:
        cause = f"{pin.pypi} has no wheel of that version for Python {', '.join(lacking)}"
        return Answer(ABSENT, cause, "upload it, pin another version, or change wheel.python")
    # The plain torch wheel is for one CUDA on Linux x86_64, and elsewhere often for none.
    plain_cuda = torch.pypi_cuda(pin.release) if target.platform.name == "linux-x86_64" else None
    if pin.name == "torch" and plain_cuda != target.cuda[:2] and not any(file.version.local for file in usable):
        cause = f"its wheels name no CUDA, and are not known to be built for {target.toolkit}"
        return Answer(UNCHECKED, cause, "set toolchain.torch_index to the index that has this variant")
    return Answer(PRESENT)


def _why_absent(listed: Sequence[File], pin: Pin, target: Target) -> str:
    if not listed:
        return f"{pin.pypi} has no such version"
    fitting = [file for file in listed if any(_runs_on(tag.platform, target) for tag in file.tags)]
    if all(file.yanked for file in listed) or any(_is_variant_for(file.version, target) for file in fitting):
        return f"{pin.pypi} of that version is yanked"
    if fitting:
        variants = ", ".join(sorted({f"+{file.version.local}" for file in fitting}))
        return f"{pin.pypi} of that version is only there as {variants}, not for {target.toolkit}"
    platforms = ", ".join(sorted({tag.platform for file in listed if not file.yanked for tag in file.tags}))
    same_cpu = target.platform.os == "linux" and f"_{target.platform.cpu}" in platforms
    image = f", and the target is {target.settings.wheel.manylinux}" if same_cpu else ""
    return f"{pin.pypi} of that version has wheels only for {platforms or 'other platforms'}{image}"
