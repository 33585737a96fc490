"""Turn the wheel that the build backend made into the one to release: repaired, linked, named and tagged."""

from __future__ import annotations

import os
import re
import shutil
import zipfile
from pathlib import Path

from . import linking, native, programs, pythons
from .context import Context, empty_folder
from .plan import Wheel, file_patterns
from .programs import StopError, say, warn
from .pythons import Tools
from .wheels import UnpackedWheel

_FOR_ONE_PYTHON = re.compile(r"\.(cpython-\d+|cp\d+|pypy\d+)\w*-[\w-]+\.(so|pyd)$")


def stable_abi(context: Context, wheel: Wheel) -> str | None:
    """The tag to build for, such as cp310. Free-threaded Python has no stable ABI."""
    if not wheel.abi3:
        return None
    oldest, version = context.plan.python.default, pythons.version_for(context)
    if version.endswith("t"):
        return None
    if pythons.minor_of(version) < pythons.minor_of(oldest):
        raise StopError(f"wheel.abi3 needs Python {oldest} or later, and {context.python} is {version}")
    return wheel.abi3


def _repair_command(context: Context, wheel: Wheel, path: Path, folder: Path, tag: str) -> programs.Arguments:
    # Repair would rename NVIDIA's libraries, which open one another by name, so we bundle those ourselves.
    known = context.plan.libraries
    excluded = file_patterns([*known.driver, *known.nvidia], context.plan.windows)
    excluded += () if wheel.bundles_torch else known.torch
    if context.plan.windows:
        options = ["--ignore-existing", "--analyze-existing", "--exclude", os.pathsep.join(excluded)]
    else:
        options = ["--plat", tag, "--only-plat", *(f"--exclude={pattern}" for pattern in excluded)]
    tool = "delvewheel" if context.plan.windows else "auditwheel"
    return Tools(context).command(tool, "repair", path, "--wheel-dir", folder, *options)


def _repair(context: Context, wheel: Wheel, tools: Tools, path: Path) -> Path:
    folder, tag = empty_folder(context.work / "repaired"), wheel.platform_tag or "auto"
    say(f"repairing {path.name}")
    done = programs.attempt(_repair_command(context, wheel, path, folder, tag), tools.env)
    if done.returncode and "too-recent versioned symbols" in done.stderr:
        cause = f"{path.name} needs a newer glibc or libstdc++ than {tag} allows"
        advice = 'build it in the manylinux image or with toolchain.source = "conda", or raise wheel.manylinux'
        if wheel.tag_is_promised or os.environ.get("AUDITWHEEL_PLAT"):
            raise StopError(f"{cause}; {advice}. auditwheel said:{programs.output_tail(done)}")
        warn(f"{cause}, so it gets the oldest tag that it meets. For a release, {advice}.")
        done = programs.attempt(_repair_command(context, wheel, path, folder, "auto"), tools.env)
    repaired = next(folder.glob("*.whl"), None)
    if done.returncode or not repaired:
        raise StopError(f"cannot repair {path.name}:{programs.output_tail(done)}")
    say(programs.output_tail(done).lstrip("\n"))
    return repaired


def _is_for_one_python(binary: native.Binary, abi: str) -> bool:
    name = binary.path.name
    if _FOR_ONE_PYTHON.search(name) or any(
        re.match(r"python3\d+t?\.dll|libpython3\.", one.lower()) for one in binary.needs
    ):
        return True
    # Without a mark in its name, a Linux module may be built for either ABI, so only `none` is sure to be wrong.
    is_unmarked = name.endswith(".so") and ".abi3." not in name
    return abi == "none" and is_unmarked and native.mentions(binary.path, f"PyInit_{name.partition('.')[0]}\0")


def _retag(unpacked: UnpackedWheel, tag: str) -> None:
    python, abi = tag.split("-")
    for binary in native.binaries_in(unpacked.folder):
        if _is_for_one_python(binary, abi):
            name = binary.path.relative_to(unpacked.folder).as_posix()
            raise StopError(f"wheel.tag is {tag}, but {name} is a module for one Python; remove wheel.tag")
    unpacked.retag(python, abi, unpacked.parts["platform"])


def _unpacked_for_changes(context: Context, wheel: Wheel, path: Path) -> UnpackedWheel | None:
    """None for a wheel that stays as it is, byte for byte."""
    asked = any((wheel.name, wheel.local_version, wheel.requires, wheel.tag, wheel.cuda_libraries_set, wheel.bundled))
    if not (asked or zipfile.is_zipfile(path)):
        return None
    unpacked = UnpackedWheel(path, empty_folder(context.work / "unpacked"))
    if asked or wheel.cuda_libraries == "torch" or linking.has_work(context, native.binaries_in(unpacked.folder)):
        return unpacked
    shutil.rmtree(unpacked.folder)
    return None


def _with_platform(context: Context, wheel: Wheel, path: Path) -> Path:
    """A backend that only copies a library in takes its wheel for pure Python, which auditwheel refuses."""
    if not (wheel.tag and path.name.endswith("-any.whl")):
        return path
    unpacked = UnpackedWheel(path, empty_folder(context.work / "unpacked"))
    unpacked.retag(unpacked.parts["python"], unpacked.parts["abi"], context.plan.platform.wheel_tag)
    unpacked.tags.set_all("Root-Is-Purelib", ["false"])
    return unpacked.pack(empty_folder(context.work / "tagged"))


def finish(context: Context, wheel: Wheel, built: Path) -> None:
    """Replace `built`, which lies in dist/, with the finished wheel."""
    tools = Tools(context)
    path = _with_platform(context, wheel, built)
    if wheel.repair:
        path = _repair(context, wheel, tools, path)
    if unpacked := _unpacked_for_changes(context, wheel, path):
        requires = linking.link(context, wheel, unpacked, tools)
        for note in unpacked.info.glob("DELVEWHEEL"):  # After its version, it lists this machine's paths.
            note.write_bytes(note.read_bytes().splitlines(keepends=True)[0])
        unpacked.label(wheel.name, wheel.local_version, requires)
        if wheel.tag:
            _retag(unpacked, wheel.tag)
        path = unpacked.pack(empty_folder(context.work / "finished"))
        shutil.rmtree(unpacked.folder)
    if stable_abi(context, wheel) and not re.search("-(abi3|none)-", path.name):
        raise StopError(f"wheel.abi3 is set, but the build backend made {path.name}")
    if path != built:
        built.unlink()
        shutil.move(path, context.dist / path.name)


def describe(context: Context, wheel: Wheel) -> None:
    """For a dry run, which has no wheel to look into."""
    if wheel.repair:
        built, folder = context.dist / "*.whl", context.work / "repaired"
        context.call(_repair_command(context, wheel, built, folder, wheel.platform_tag or "auto"))
    changes = {
        "name": wheel.name,
        "local version": wheel.local_version,
        "tag": wheel.tag,
        "requirements": ", ".join(wheel.requires),
        "NVIDIA's libraries": wheel.cuda_libraries,
    }
    for what, value in changes.items():
        if value:
            say(f"{what}: {value}")
