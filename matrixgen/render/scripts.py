"""What the templates of one target are given. Every decision is made here, so that they only spell it."""

import zlib
from collections.abc import Iterable
from typing import Any

from matrixgen.cuda import cudnn, redist, torch
from matrixgen.cuda.catalog import read_data
from matrixgen.cuda.platforms import manylinuxes
from matrixgen.cuda.versions import dotted
from matrixgen.policy import machines, packages, toolchain
from matrixgen.policy.placeholders import Runtime, Text, command_line
from matrixgen.policy.project import Project, Target
from matrixgen.policy.variables import variables_of
from matrixgen.units import exact_size

LABEL_SCRIPT = "label_wheel.py"
_MICROMAMBA = "https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0"
# Heavy CUDA files take about this much to compile, so by default it is what each compiler gets.
_GIB_PER_COMPILER = 4


def up_to_root(folder: str) -> str:
    """The way from a folder of the project back to its root."""
    return "/".join(".." for part in folder.split("/") if part != ".") or "."


def _paths_in(texts: Iterable[Text]) -> list[str]:
    return sorted({part.value for text in texts for part in text if isinstance(part, Runtime)})


def _fingerprint(*facts: object) -> str:
    return f"{zlib.crc32(repr(facts).encode()):08x}"


def toolkit_key(target: Target) -> str:
    """Names what is installed, so that targets share it, and a changed pin never finds the old one."""
    source, pin = target.settings.toolchain.source, target.pins.get("cudnn")
    parts = toolchain.conda_specs(target) if source == "conda" else toolchain.components(target)
    return f"{source}-{target.platform.name}-{dotted(target.cuda)}-{_fingerprint(parts, pin and pin.version)}"


def _toolchain(target: Target) -> dict[str, Any]:
    settings, toolkit, pin = target.settings.toolchain, target.toolkit, target.pins.get("cudnn")
    lowest, highest = toolchain.gcc_range(target)
    image = manylinuxes()[target.settings.wheel.manylinux]
    torch_requirement, requirements = toolchain.torch_requirement(target), toolchain.python_requirements(target)
    on_pypi = target.platform.name == "linux-x86_64" and target.torch and torch.pypi_cuda(target.torch.release)
    key = toolkit_key(target)
    state = _fingerprint(key, lowest, highest, settings.msvc, torch_requirement, requirements)
    return {
        "source": settings.source,
        "key": key,
        "state": f"{target.id}-{state}",
        "mirror": (settings.mirror or "").rstrip("/")
        or (redist.BASE if settings.source == "redist" else "conda-forge"),
        "redist_platform": target.platform.redist,
        "components": toolchain.components(target),
        "conda_specs": toolchain.conda_specs(target) if settings.source == "conda" else (),
        "conda_targets": "sbsa-linux" if target.platform.cpu == "aarch64" else "x86_64-linux",
        "micromamba": f"{_MICROMAMBA}/micromamba-{target.platform.conda}",
        "nvcc_build": redist.component_versions(target.cuda).get("cuda_nvcc"),
        "cudnn": pin
        and {
            "release": dotted((*pin.release, 0)[:3]),
            "label": cudnn.redist_label(pin.release),
            "build": cudnn.redist_version(pin.release, target.cuda[0]),
        },
        "gcc": {"min": lowest, "max": highest, "toolset": _gcc_toolset(target, min(highest, max(lowest, image.gcc)))},
        "msvc": {
            "min": dotted((settings.msvc or toolkit.msvc_min or (14, 0))[:2]),
            "max": dotted((settings.msvc or toolkit.msvc_max)[:2]),
        },
        "requirements": requirements,
        "torch": torch_requirement,
        "torch_index": settings.torch_index,
        "torch_on_pypi": on_pypi == target.cuda[:2],
    }


def _gcc_toolset(target: Target, major: int) -> str:
    return f"{'devtoolset' if target.settings.wheel.manylinux == 'manylinux2014' else 'gcc-toolset'}-{major}"


def needs_gcc_toolset(target: Target) -> bool:
    """Whether the manylinux image's own GCC is unfit, so that the setup script has to install another."""
    lowest, highest = toolchain.gcc_range(target)
    fits = lowest <= manylinuxes()[target.settings.wheel.manylinux].gcc <= highest
    return target.platform.os == "linux" and not fits


def label_arguments(target: Target) -> list[str]:
    """For label_wheel.py; empty when the built wheel stays as it is."""
    if target.package != "wheel":
        return []
    name, local = packages.wheel_name(target), packages.local_version(target)
    asked = [pin for pin in target.pins.values() if pin.requires and not pin.bundle]
    return [
        *([f"--name={name}"] if name else []),
        *([f"--local={local}"] if local else []),
        *(f"--requires={pin.pypi}{pin.requires}" for pin in asked),
    ]


def _wheel(project: Project, target: Target) -> dict[str, Any]:
    wheel, os = target.settings.wheel, target.platform.os
    libraries = {pin: row.get(os, []) for pin, row in read_data("packaging")["libraries"].items()}
    bundled = [name for name, pin in target.pins.items() if pin.bundle]
    label = label_arguments(target)
    repair_tools = ["delvewheel>=1.10"] if os == "windows" else ["auditwheel>=6.4", "patchelf"]
    oldest = packages.pythons(target)[0]
    return {
        "repair": wheel.repair,
        "excluded": [pattern for pin, patterns in libraries.items() if pin not in bundled for pattern in patterns],
        # cuDNN loads its own parts by name at run time, so they must all come along, under those names.
        "included": libraries["cudnn"] if "cudnn" in bundled else [],
        "abi3": f"cp{oldest.replace('.', '')}" if wheel.abi3 and not oldest.endswith("t") else None,
        "isolated": not toolchain.torch_requirement(target),
        "label": label,
        "label_script": project.out_path(LABEL_SCRIPT),
        "tools": [*(repair_tools if wheel.repair else []), *(["wheel>=0.40"] if label else [])],
    }


def _nuget(project: Project, target: Target) -> dict[str, Any]:
    nuget, parent = target.settings.nuget, packages.nuget_id(project, target)
    source, text = packages.nuget_version(target)
    return {
        "id": f"{parent}.{target.platform.rid}",
        "parent": parent,
        "rid": target.platform.rid,
        "version": {"source": source, "text": text},
        "files": variables_of(target).command(nuget.files, "nuget", "files"),
        "authors": ", ".join(nuget.authors).strip() or project.policy.name,
        "license": nuget.license,
        "description": ((nuget.description or "").strip() and nuget.description) or f"Native libraries of {parent}.",
    }


def target_context(project: Project, target: Target) -> dict[str, Any]:
    variables, build = variables_of(target), target.settings.build
    folder = project.out_path(target.id)
    commands = {key: variables.commands(key) for key in ("before", "steps", "after")}
    nuget = _nuget(project, target) if packages.packs_nuget(target) else None
    artifacts = variables.command(build.artifacts, "build", "artifacts")
    cwd = variables.expand(build.cwd, "build", "cwd") if build.cwd else None
    arguments = [text for steps in commands.values() for step in steps for text in step]
    paths = _paths_in([*arguments, *variables.env.values(), *artifacts, *(nuget["files"] if nuget else ()), cwd or ()])
    is_late = {name: bool({*_paths_in([text])} - {"root", "dist"}) for name, text in variables.env.items()}
    setup = _toolchain(target)
    return {
        "id": target.id,
        "axes": dict(target.axes),
        "folder": folder,
        "root": up_to_root(folder),
        "pins": {name: pin.version for name, pin in target.pins.items()},
        "cuda": {"minor": dotted(target.cuda[:2]), "major": target.cuda[0], "tag": variables.fixed("{cuda_tag}")},
        "env": dict(variables.env),
        "env_paths": _paths_in(variables.env.values()),
        # Variables that name the toolkit's paths are set once it is found; the others may help to find it.
        "early_env": {name: text for name, text in variables.env.items() if not is_late[name]},
        "late_env": {name: text for name, text in variables.env.items() if is_late[name]},
        "cmake_defines": [(*name.partition(":")[::2], text) for name, text in variables.cmake_defines.items()],
        "cmake_paths": _paths_in(variables.cmake_defines.values()),
        "cmake_flags": variables.lists["{cmake_flags}"],
        "nvcc_flags": command_line(variables.lists["{nvcc_flags}"]),
        "needs_python": target.package == "wheel" or "python" in paths or bool(setup["requirements"]),
        "python": packages.pythons(target)[0],
        "jobs": build.jobs,
        "gib_per_job": _GIB_PER_COMPILER * machines.nvcc_threads(target),
        "cwd": cwd,
        **commands,
        "artifacts": artifacts,
        "extension": "whl" if target.package == "wheel" else "nupkg",
        "budget": target.budget and {"bytes": target.budget, "text": exact_size(target.budget)},
        "toolchain": setup,
        "wheel": _wheel(project, target) if target.package == "wheel" else None,
        "nuget": nuget,
    }
