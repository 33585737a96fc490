"""Each target's plan.json. Every decision is made here, so that the runner only carries it out."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

from matrixgen.check.pins import all_pins, torch_range
from matrixgen.cuda import cudnn, libraries, torch
from matrixgen.cuda.catalog import read_data
from matrixgen.cuda.codes import Code
from matrixgen.cuda.libraries import NvidiaWheel, driver_stems, nvidia_wheels, parts, torch_files
from matrixgen.cuda.platforms import Platform, manylinuxes, platforms
from matrixgen.cuda.versions import dotted
from matrixgen.policy import packages, toolchain
from matrixgen.policy.kernels import codes_of
from matrixgen.policy.placeholders import Runtime, Text, is_fixed, names_in, plain
from matrixgen.policy.project import Project, Target
from matrixgen.policy.toolchain import cuda_libraries
from matrixgen.policy.values import Pin
from matrixgen.policy.variables import variables_of
from matrixgen.runner import plan
from matrixgen.runner.kernels import Kernel
from matrixgen.runner.plan import Libraries
from matrixgen.units import exact_size


@cache
def outside_libraries(os: str) -> Libraries:
    return Libraries(
        driver=driver_stems(),
        nvidia=[stem for part in parts().values() for stem in part.stems],
        by_name=[[f"{part.stems[0]}*", *part.by_name] for part in parts().values() if part.by_name],
        torch=torch_files(os),
    )


def bundled(target: Target) -> list[str]:
    """With "bundle", everything but the libraries of a pin that the wheel requires instead."""

    def is_carried(name: str) -> bool:
        pin = target.pins.get(name, Pin(name, ""))
        return pin.bundle or (target.settings.wheel.cuda_libraries == "bundle" and not pin.requires)

    return [stem for part in parts().values() if is_carried(part.pin) for stem in part.stems]


def pin_requirements(target: Target) -> list[str]:
    """Lock tools read one wheel's metadata for all platforms, so a wheel that only Linux has needs a marker."""
    major = target.cuda_major
    linux_only = {one.pin for one in nvidia_wheels(major, "linux")} - {
        one.pin for one in nvidia_wheels(major, "windows")
    }
    return [
        f"{pin.pypi}{pin.requires}" + ('; sys_platform == "linux"' if pin.name in linux_only else "")
        for pin in target.pins.values()
        if pin.requires and not pin.bundle
    ]


def _takes_nvidia_wheels(target: Target) -> bool:
    """torch does not bring every library, so an extension may take some too."""
    return target.package == "wheel" and cuda_libraries(target) in ("pip", "torch")


@lru_cache(maxsize=8)
def _pip_platforms(project: Project) -> dict[int, list[Platform]]:
    """By CUDA major, the platforms whose wheels take NVIDIA's."""
    pairs = {(one.cuda[0], one.platform) for one in project.gpu_targets if _takes_nvidia_wheels(one)}
    return {major: [one for one in platforms().values() if (major, one) in pairs] for major, _ in pairs}


def _requirement(project: Project, target: Target, wheel: NvidiaWheel) -> str:
    """From the version that it was built with, to the next major. The marker is the same in each platform's wheel."""
    major, pin = target.cuda[0], target.pins.get(wheel.pin)
    floor = libraries.first_version(wheel.part, target.cuda) if wheel.pin == "cuda" else pin.release[:3] if pin else ()
    markers = [
        platform.marker
        for platform in _pip_platforms(project)[major]
        if any(one.part == wheel.part for one in nvidia_wheels(major, platform.os))
    ]
    marker = markers[0] if len(markers) == 1 else " or ".join(f"({one})" for one in markers)
    return f"{wheel.pypi}{f'>={dotted(floor)},<{floor[0] + 1}' if floor else ''}; {marker}"


def nvidia_wheels_of(project: Project, target: Target) -> list[plan.NvidiaWheel]:
    return [
        plan.NvidiaWheel(
            part=one.part,
            requirement=_requirement(project, target, one) if _takes_nvidia_wheels(target) else one.pypi,
            extra=one.extra,
            folders=one.folders,
            stems=one.stems,
            number=one.number,
            needs=[*one.needs, *parts()[one.part].linked_parts],
            comes_with_torch=one.comes_with_torch,
            links=[f"lib{stem}.so.{target.cuda[0]}" for stem in parts()[one.part].links],
        )
        for one in (nvidia_wheels(target.cuda[0], target.platform.os) if target.cuda else ())
    ]


_FIRST_TOOLKIT_WHEEL = (11, 8)
_MICROMAMBA = "https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0"
# Heavy CUDA files take about this much to compile, so by default it is what each compiler gets.
_GIB_PER_COMPILER = 4


def up_to_root(folder: str) -> str:
    """The way from a folder of the project back to its root."""
    return "/".join(".." for part in folder.split("/") if part != ".") or "."


def paths_in(texts: Iterable[Text]) -> list[str]:
    return sorted({part.value for text in texts for part in text if isinstance(part, Runtime)})


def split_env(target: Target) -> tuple[dict[str, Text], dict[str, Text]]:
    """Variables that name the toolkit's paths are set once it is found. The others may help to find it."""
    env = variables_of(target).env
    late = {name: text for name, text in env.items() if {*paths_in([text])} - {"root", "dist"}}
    return {name: text for name, text in env.items() if name not in late}, late


def _text(text: Text) -> plan.Text:
    return plain(text) if is_fixed(text) else [one if isinstance(one, str) else {"path": one.value} for one in text]


def _commands(commands: Iterable[Iterable[Text]]) -> list[plan.Command]:
    return [list(map(_text, command)) for command in commands]


def _fingerprint(*facts: object) -> str:
    return f"{zlib.crc32(repr(facts).encode()):08x}"


def toolkit_key(target: Target) -> str:
    """Names what is installed, so that targets share it, and a changed pin never finds the old one."""
    source, pin = target.settings.toolchain.source, target.pins.get("cudnn")
    parts = toolchain.conda_specs(target) if source == "conda" else toolchain.components(target)
    return f"{source}-{target.platform.name}-{dotted(target.cuda) or 'cpu'}-{_fingerprint(parts, pin and pin.version)}"


def _for_pip(pin: Pin) -> str:
    """NVIDIA's archives give some libraries a fourth number, as 0.8.0.4 or 2.27.5-1, which their wheels leave out."""
    is_separate = any(part.pin == pin.name and part.wheels for part in libraries.separate_parts("linux"))
    is_longer = len(pin.release) > 3 or "-" in pin.version
    return f"{pin.pypi}=={dotted(pin.release[:3])}" if is_separate and is_longer else f"{pin.pypi}{pin.specifier}"


def constraints(target: Target) -> dict[str, str]:
    """By pin, the line that holds pip to it."""
    pins = all_pins(target).values()
    named = [pin for pin in pins if pin.pypi and (pin.name != "cuda" or target.cuda >= _FIRST_TOOLKIT_WHEEL)]
    return {pin.name: _for_pip(pin) for pin in named}


def _build_constraints(target: Target) -> list[str]:
    """torch requires NVIDIA's wheels at exact versions of its own, so beside it ours would stop every install."""
    with_torch = toolchain.torch_requirement(target) or target.named_torch
    left_to_torch = {part.pin for part in parts().values() if part.torch and part.wheels} if with_torch else ()
    return [line for name, line in constraints(target).items() if name not in left_to_torch]


def _pinned(target: Target) -> list[plan.Pinned]:
    return [
        plan.Pinned(
            name=pin.name,
            version=pin.version,
            header=part.header,
            requirement=_for_pip(pin) if part.wheels else "",
            archive="" if part.wheels else libraries.tensorrt_archive(pin.release, target.cuda[0], target.platform),
        )
        for part in libraries.separate_parts(target.platform.os)
        if (pin := target.pins.get(part.pin))
    ]


def _toolchain(target: Target, compiler: plan.Compiler, python: plan.Python) -> plan.Toolchain:
    settings, pin, key = target.settings.toolchain, target.pins.get("cudnn"), toolkit_key(target)
    mirror, from_conda = (settings.mirror or "").rstrip("/"), settings.source == "conda"
    recorded = _fingerprint(key, compiler, python.torch, python.torch_cuda, python.requirements, constraints(target))
    return plan.Toolchain(
        source=settings.source,
        key=key,
        state=f"{target.id}-{recorded}",
        cuda=dotted(target.cuda),
        nvcc_build=libraries.component_versions(target.cuda).get("cuda_nvcc"),
        cudnn=pin.version if pin else None,
        cudnn_manifest=cudnn.redist_label(pin.release) if pin else None,
        cudnn_build=cudnn.redist_version(pin.release, target.cuda[0]) if pin else None,
        mirror=libraries.BASE if from_conda or not mirror else mirror,
        components=toolchain.components(target),
        channel=mirror if from_conda and mirror else "conda-forge",
        micromamba=f"{_MICROMAMBA}/micromamba-{target.platform.conda}",
        conda_specs=toolchain.conda_specs(target) if from_conda else (),
        cache=target.settings.build.is_cached,
        pinned=_pinned(target),
        constraints=_build_constraints(target),
    )


def _compiler(target: Target) -> plan.Compiler:
    glibc = dotted(manylinuxes()[target.settings.wheel.manylinux].glibc)
    if target.platform.os == "windows":
        pinned = target.settings.toolchain.msvc
        oldest, newest = map(dotted, toolchain.msvc_range(target))
        return plan.Compiler(oldest, newest, dotted(pinned[:2]) if pinned else None, None, "", static_libstdcxx=False)
    oldest, newest = map(str, toolchain.gcc_range(target))
    # An extension hands C++ streams and exceptions to torch, so both need the same libstdc++.
    static = not toolchain.torch_requirement(target)
    return plan.Compiler(oldest, newest, None, toolchain.gcc_package(target), glibc, static)


def _python(target: Target, texts: Iterable[Text]) -> plan.Python:
    requirements = toolchain.python_requirements(target)
    on_pypi = target.platform.name == "linux-x86_64" and target.torch and torch.pypi_cuda(target.torch.release)
    return plan.Python(
        needed=target.package == "wheel" or "python" in paths_in(texts) or bool(requirements),
        default=packages.pythons(target)[0],
        several=len(packages.pythons(target)) > 1,
        requirements=requirements,
        torch=toolchain.torch_requirement(target),
        torch_cuda=dotted(toolchain.torch_variant(target)),
        torch_index=target.settings.toolchain.torch_index,
        torch_on_pypi=on_pypi == target.torch_cuda,
    )


def _tools(*names: str) -> list[str]:
    return list(dict.fromkeys(pin for name in names for pin in read_data("packaging")["tools"][name]))


def _wheel(project: Project, target: Target) -> plan.Wheel:
    wheel, on_linux = target.settings.wheel, target.platform.os == "linux"
    oldest = packages.pythons(target)[0]
    sdist = packages.sdist_target(project) is target
    tools = {
        "auditwheel" if on_linux else "delvewheel": wheel.repair,
        "patchelf": on_linux,
        "build": sdist or bool(toolchain.torch_requirement(target)),
    }
    return plan.Wheel(
        repair=wheel.repair,
        tools=_tools(*(name for name, is_needed in tools.items() if is_needed)),
        platform_tag=f"{wheel.manylinux}_{target.platform.cpu}" if on_linux else None,
        tag_is_promised=bool(target.origin("wheel", "manylinux")),
        abi3=f"cp{oldest.replace('.', '')}" if wheel.abi3 and not oldest.endswith("t") else None,
        tag=wheel.tag,
        name=packages.wheel_name(target),
        local_version=packages.local_version(target),
        requires=pin_requirements(target),
        cuda_libraries=toolchain.cuda_libraries(target),
        cuda_libraries_set=bool(wheel.cuda_libraries),
        nvidia_wheels=nvidia_wheels_of(project, target),
        bundled=bundled(target),
        bundles_torch="torch" in target.pins and target.pins["torch"].bundle,
        torch_range=torch_range(target),
        sdist=sdist,
        merged=packages.merged_id(target),
    )


def _nuget(project: Project, target: Target, files: Iterable[Text]) -> plan.Nuget:
    source, text = packages.nuget_version(target)
    tools = _tools("patchelf") if target.platform.os == "linux" else []
    metadata = target.settings.nuget.metadata
    documents = list(filter(None, (metadata.readme, metadata.icon)))
    return plan.Nuget(packages.platform_id(project, target), source, text, list(map(_text, files)), tools, documents)


def _kernel_codes(target: Target, name: str) -> tuple[Code, ...]:
    """A kernel that is off gets no device code, but nvcc still checks its sources against an architecture."""
    kernel = target.settings.kernels[name]
    if target.is_on(name):
        return codes_of(target, name) if kernel.gpus else ()
    its_own = [*kernel.needs, *(Code(gpu.capability) for gpu in kernel.gpus)]
    if not its_own:
        return target.codes[:1]
    return (next(filter(target.toolkit.builds, its_own), Code(max(target.toolkit.archs).capability)),)


def _kernels(project: Project, target: Target) -> Iterator[Kernel]:
    build = target.settings.build
    synced = [text for entry in project.policy.sync for text in (entry.line, entry.value, entry.block)]
    arguments = [text for step in (*build.before, *build.steps) for text in step]
    texts = [*arguments, *build.cmake.values(), *build.env.values(), *synced]
    passed_on = {name for text in texts if isinstance(text, str) for name in names_in(text)}
    for name, kernel in target.settings.kernels.items():
        if target.cuda and kernel.sources and (kernel.gpus or kernel.flags):
            codes = [f"{'compute' if code.ptx else 'sm'}_{code.arch}" for code in _kernel_codes(target, name)]
            must_be_seen = bool(kernel.flags) or f"kernels.{name}.archs" not in passed_on
            yield Kernel(name, kernel.sources, target.is_on(name), codes, kernel.flags, must_be_seen)


def plan_of(project: Project, target: Target) -> plan.Plan:
    variables, platform = variables_of(target), target.platform
    build, test = target.settings.build, target.settings.test
    before, steps, after = (variables.commands(key) for key in ("before", "steps", "after"))
    artifacts = variables.command(build.artifacts, "build", "artifacts")
    files = variables.command(target.settings.nuget.files, "nuget", "files") if packages.packs_nuget(target) else ()
    cwd = variables.expand(build.cwd or "", "build", "cwd")
    arguments = [text for command in (*before, *steps, *after) for text in command]
    python = _python(target, [*arguments, *variables.env.values(), *artifacts, *files, cwd])
    compiler = _compiler(target)
    early_env, late_env = ({name: _text(text) for name, text in env.items()} for env in split_env(target))
    torches = {pin.version: _python(cell, ()) for pin, cell in target.tested_torches}
    is_waived = any(one.rule == "no-device-code" and target.matches(one.when) for one in target.waivers)
    is_default_cmake = packages.packs_nuget(target) and not steps
    return plan.Plan(
        target=target.id,
        package=target.package,
        root=up_to_root(project.out_path(target.id)),
        platform=plan.Platform(
            os=platform.os,
            rid=platform.rid,
            redist=platform.redist,
            toolkit_folder=platform.toolkit_folder,
            msvc=platform.msvc,
            wheel_tag=platform.wheel_tag,
        ),
        toolchain=_toolchain(target, compiler, python),
        compiler=compiler,
        python=python,
        build=plan.Build(
            jobs=build.jobs,
            gib_per_job=_GIB_PER_COMPILER * toolchain.nvcc_threads(target),
            early_env=early_env,
            late_env=late_env,
            cwd=_text(cwd) or None,
            before=_commands(before),
            steps=_commands(steps),
            after=_commands(after),
            cmake_flags=list(map(_text, variables.lists["{cmake_flags}"])) if is_default_cmake else [],
            artifacts=list(map(_text, artifacts)),
            budget_bytes=target.budget,
            budget=exact_size(target.budget) if target.budget else None,
            needs_gpu_code=bool(target.cuda) and not is_waived,
        ),
        test=plan.Test(test.imports, test.skip, test.requires, _commands(variables.test_commands()), torches),
        wheel=_wheel(project, target) if target.package == "wheel" else None,
        nuget=_nuget(project, target, files) if packages.packs_nuget(target) else None,
        libraries=outside_libraries(platform.os),
        kernels=list(_kernels(project, target)),
    )


def _as_data(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    return _as_data(value._asdict()) if hasattr(value, "_asdict") else value


def _entry(name: str, value: Any) -> str:
    if not (value and isinstance(value, dict)):
        return f"  {json.dumps(name)}: {json.dumps(value)}"
    lines = (f"    {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
    return f"  {json.dumps(name)}: {{\n" + ",\n".join(lines) + "\n  }"


def json_text(banner: str, fields: Mapping[str, Any]) -> str:
    """JSON that is short enough to review: each key of the second level has one line."""
    entries = (_entry(name, value) for name, value in _as_data({"comment": banner, **fields}).items())
    return "{\n" + ",\n".join(entries) + "\n}\n"
