"""Install a toolkit from NVIDIA's archives or from conda, or check the machine's own, and find its libraries."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import programs
from .context import Context, State, search_path
from .download import download
from .programs import StopError, say, warn

SYSTEM_HOME = Path("/usr")
RENAMED = {"cccl": "cuda_cccl", "cuda_cccl": "cccl"}


def archive_of(manifest: dict[str, Any], name: str, platform: str, variant: str, build: str) -> tuple[str, str] | None:
    """A component's path and SHA-256. Only cuDNN has a variant for each CUDA major, and a build to insist on."""
    entry = (manifest.get(name) or manifest.get(RENAMED.get(name, name)) or {}).get(platform, {})
    if variant:
        entry = entry.get(variant, {})
    if entry.get("sha256") and build in entry.get("relative_path", ""):
        return entry["relative_path"], entry["sha256"].lower()
    return None


def mirror(context: Context) -> str:
    return (os.environ.get("MATRIXGEN_MIRROR") or context.plan.toolchain.mirror).rstrip("/")


def _archives(
    context: Context, product: str, release: str, names: Sequence[str], variant: str = "", build: str = ""
) -> Iterator[tuple[str, str]]:
    base, path = f"{mirror(context)}/{product}/redist", context.work / f"redistrib_{release}.json"
    say(f"reading {path.name}; toolchain.source and toolchain.mirror choose where from")
    download(f"{base}/{path.name}", path)
    try:
        manifest = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise StopError(f"{path.name} is not a manifest: {error}") from None
    platform = context.plan.platform.redist
    for name in names:
        if not (archive := archive_of(manifest, name, platform, variant, build)):
            raise StopError(f"{path.name} has no {' '.join(filter(None, [name, build, variant]))} for {platform}")
        yield f"{base}/{archive[0]}", archive[1]


def _windows_place(name: str, platform_folder: str) -> str:
    """Where the installer puts a file. Older archives keep libraries straight in lib, where no tool looks."""
    if name.startswith("visual_studio"):
        return f"extras/{name}"
    if library := re.fullmatch(r"lib/([^/]+\.(lib|dll))", name):
        return f"bin/{library[1]}" if library[2] == "dll" else f"lib/{platform_folder}/{library[1]}"
    return name


def _unpack(archive: Path, folder: Path, platform_folder: str) -> None:
    """Each archive has one top folder, which is dropped."""
    if archive.suffix != ".zip":
        command = ["tar", "--extract", "--no-same-owner", "--strip-components=1", f"--directory={folder}"]
        programs.output([*command, f"--file={archive}"], f"cannot unpack {archive.name}")
        return
    with zipfile.ZipFile(archive) as files:
        for member in files.infolist():
            if name := member.filename.partition("/")[2]:
                member.filename = _windows_place(name, platform_folder)
                files.extract(member, folder)


def install_archive(context: Context, url: str, sha256: str | None, downloads: Path, folder: Path) -> None:
    archive = downloads / url.rpartition("/")[2]
    say(f"installing {archive.name}")
    download(url, archive, sha256)
    _unpack(archive, folder, context.plan.platform.toolkit_folder)


def _install_into(context: Context, folder: Path) -> None:
    pins = context.plan.toolchain
    archives = list(_archives(context, "cuda", pins.cuda, pins.components))
    if pins.cudnn_manifest:
        variant = f"cuda{pins.cuda.partition('.')[0]}"
        archives += _archives(context, "cudnn", pins.cudnn_manifest, ["cudnn"], variant, pins.cudnn_build or "")
    for url, sha256 in archives:
        install_archive(context, url, sha256, context.toolchain / "downloads", folder)
    # The archives unpack to lib, and nvcc links from lib64.
    if not context.plan.windows and not (folder / "lib64").exists():
        (folder / "lib64").symlink_to("lib")


def install_from_archives(context: Context) -> Path:
    home = context.toolchain / context.plan.toolchain.key
    if not home.is_dir():
        # The folder gets its name only once it is whole.
        partial = Path(tempfile.mkdtemp(prefix="partial.", dir=context.toolchain))
        try:
            (partial / "cuda").mkdir()
            _install_into(context, partial / "cuda")
            if not home.is_dir():  # Another target's setup may have been quicker.
                (partial / "cuda").rename(home)
        finally:
            shutil.rmtree(partial)
    state = State(context)
    state.remember("CUDA_HOME", home)
    state.remember("CUDNN_HOME", home)
    if context.plan.windows:
        state.prepend("PATH", home / "bin", home / "bin" / context.plan.platform.toolkit_folder)
    else:
        state.prepend("PATH", home / "bin")
        state.prepend("LD_LIBRARY_PATH", home / "lib")
    return home


def _client(context: Context) -> str:
    if found := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        return found
    program = context.toolchain / ("micromamba.exe" if context.plan.windows else "micromamba")
    url = os.environ.get("MATRIXGEN_MICROMAMBA") or context.plan.toolchain.micromamba
    download(f"{url}.sha256", context.work / "sha256")
    download(url, program, (context.work / "sha256").read_text("ascii", "replace")[:64].lower())
    program.chmod(0o755)
    return str(program)


def conda_create(context: Context, prefix: Path, specs: Sequence[str], problem: str) -> None:
    """An environment cannot be moved, so it is made in place and removed again on failure."""
    if (prefix / "complete").exists():
        return
    pins = context.plan.toolchain
    command = [_client(context), "create", "--yes", "--prefix", str(prefix), "--override-channels"]
    shutil.rmtree(prefix, ignore_errors=True)
    say(f"installing {' '.join(specs)}")
    try:
        # CONDA_OVERRIDE_CUDA stands in for the driver, which a build machine lacks.
        programs.output(
            [*command, "--channel", pins.channel, *specs], problem, {"CONDA_OVERRIDE_CUDA": pins.cuda_minor}
        )
    except BaseException:
        shutil.rmtree(prefix, ignore_errors=True)
        raise
    (prefix / "complete").touch()


def prefix_of(context: Context) -> Path:
    """conda's GCC cannot link from a path with spaces, so such a project's toolkit goes to the user's cache."""
    prefix = context.toolchain / context.plan.toolchain.key
    if context.plan.windows or not re.search(r"\s", str(prefix)):
        return prefix
    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "matrixgen", prefix.name)
    if re.search(r"\s", str(prefix)):
        raise StopError("set MATRIXGEN_TOOLCHAIN to a folder without spaces, which conda's GCC needs")
    return prefix


def install_from_conda(context: Context) -> Path:
    prefix, state, folder = prefix_of(context), State(context), context.plan.platform.toolkit_folder
    conda_create(context, prefix, context.plan.toolchain.conda_specs, "conda could not install the toolchain")
    home = prefix / "Library" if context.plan.windows else prefix
    state.remember("CUDA_HOME", home)
    state.remember("CUDNN_HOME", home)
    if context.plan.windows:
        state.prepend("PATH", home / "bin", home / "bin" / folder)
    else:
        state.prepend("PATH", home / "bin")
        state.prepend("CPATH", home / "targets" / folder / "include")
        state.prepend("LIBRARY_PATH", home / "targets" / folder / "lib")
    return prefix


def add_folders_for_msvc(context: Context) -> None:
    """Those that activating the environment would add. They go after Visual Studio's own."""
    home, state, folder = prefix_of(context) / "Library", State(context), context.plan.platform.toolkit_folder
    state.append(
        "INCLUDE", home / "include", home / "include/targets" / folder, home / f"include/targets/{folder}/cccl"
    )
    state.append("LIB", home / "lib", home / "lib" / folder)


class Nvcc(NamedTuple):
    path: Path
    home: Path
    banner: str


def _given_home(context: Context) -> str | None:
    return os.environ.get("CUDA_HOME") or (os.environ.get("CUDA_PATH") if context.plan.windows else None)


def find_home(context: Context) -> Path | None:
    if given := _given_home(context):
        return Path(given)
    if not (nvcc := shutil.which("nvcc")):
        return None
    home = Path(nvcc).resolve().parent.parent
    if (home / "bin/nvcc.profile").exists() or (home / "include/cuda_runtime.h").exists():
        return home
    # It is a script that starts the real nvcc, which knows where it lies.
    told = re.search(r"_HERE_=(.+)", programs.attempt([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]).stderr)
    return Path(told[1]).resolve().parent if told else home


def checked_nvcc(context: Context, advice: str) -> Nvcc:
    home, given = find_home(context), _given_home(context)
    path = shutil.which("nvcc", path=str(Path(given, "bin")) if given else None)
    if not path or not home:
        raise StopError(f"found no nvcc{f' in {given}' if given else ''}; {advice}")
    banner = programs.output([path, "--version"], f"cannot run {path}; {advice}")
    release, pinned = re.search(r"release (\d+\.\d+)", banner), context.plan.toolchain.cuda_minor
    if not release or release[1] != pinned:
        found = release[1] if release else "of an unknown version"
        raise StopError(f"{path} is CUDA {found}, but the policy pins {pinned}; {advice}")
    return Nvcc(Path(path), home, banner)


def _checked_cudnn(cuda_home: Path, pinned: str) -> Path:
    given = os.environ.get("CUDNN_HOME")
    homes = [Path(given)] if given else [cuda_home, SYSTEM_HOME]
    patterns = ("include/cudnn_version*.h", "include/*/cudnn_version*.h")
    headers = [(home, path) for home in homes for pattern in patterns for path in sorted(home.glob(pattern))]
    for home, header in headers:
        numbers = re.findall(r"#define +CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) +(\d+)", header.read_text("utf-8", "replace"))
        if numbers != [*pinned.split("."), "0"][:3]:
            raise StopError(f"{header} is cuDNN {'.'.join(numbers)}, but the policy pins {pinned}")
        return home
    raise StopError(f"found no cudnn_version.h; install cuDNN {pinned}, or set CUDNN_HOME")


def check_system(context: Context) -> Path:
    pins, state = context.plan.toolchain, State(context)
    nvcc = checked_nvcc(context, "use an image that has it, or set CUDA_HOME")
    state.remember("CUDA_HOME", nvcc.home)
    if pins.nvcc_build and f"V{pins.nvcc_build}" not in nvcc.banner:
        warn(f"{nvcc.path} is not from the pinned patch release: CUDA {pins.cuda} has nvcc {pins.nvcc_build}")
    if pins.cudnn:
        state.remember("CUDNN_HOME", _checked_cudnn(nvcc.home, pins.cudnn))
    return nvcc.home


def _home_behind_launcher(home: Path | None) -> str | None:
    """The nvcc on PATH may be a script that starts the real one, which can tell where it lives."""
    nvcc = shutil.which("nvcc", path=str(home / "bin")) if home else None
    steps = programs.attempt([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]).stderr if nvcc else ""
    top = re.search(r"^#\$ TOP=(.+)$", steps, re.MULTILINE)
    return os.path.normpath(top[1].strip()) if top else None


def library_folders(context: Context) -> list[Path]:
    """Where NVIDIA's shared libraries may lie on this machine, the folders of the pins first."""
    found = find_home(context)
    separate = (os.environ.get(library.variable) for library in context.plan.toolchain.pinned)
    homes = [Path(home) for home in separate if home and Path(home) != SYSTEM_HOME]
    homes += [Path(home) for home in (found, _home_behind_launcher(found), os.environ.get("CUDNN_HOME")) if home]
    inner = context.plan.platform.toolkit_folder
    if context.plan.windows:
        below = ["bin", f"bin/{inner}", "bin/*", "bin/*/*", "extras/CUPTI/lib64"]
        others = search_path("PATH")
    else:
        below = [f"targets/{inner}/lib", "lib64", "lib", "lib/*-linux-gnu", "extras/CUPTI/lib64", "nvvm/lib64"]
        others = [*search_path("LD_LIBRARY_PATH"), "/usr/lib64", *map(str, Path("/usr/lib").glob("*-linux-gnu"))]
    folders = [
        *(path for home in homes for pattern in below for path in sorted(home.glob(pattern))),
        *map(Path, others),
    ]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
