"""The stage of test.sh and test.ps1: install a wheel or a NuGet package as a user would, and load its libraries."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

from . import loading, native, programs, pythons, toolkit
from .context import Context, State, apply_state, prepend
from .native import Binary
from .plan import Python, Wheel, has_stem
from .programs import DOTNET_ENV, StopError, folded, say, warn
from .wheels import FILE_NAME, UnpackedWheel

_PRINT_SITE = "import sysconfig; print(sysconfig.get_path('platlib'))"
_DLL_ERROR = re.compile("DLL load failed|Could not find module")
# Loads one library with every symbol bound, after importing some modules, and lists the files that this brought in.
_PROBE = """\
import ctypes, importlib, os, sys

library, *modules = sys.argv[1:]
for module in modules:
    importlib.import_module(module)
try:
    if library:
        ctypes.CDLL(library, mode=getattr(os, "RTLD_NOW", 0))
except OSError as error:
    sys.exit(str(error))
if os.path.exists("/proc/self/maps"):
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        print(maps.read(), flush=True)
"""
# A free-threaded Python prints this once, for the first module that does not say that it runs without the lock.
_GIL_WARNING = re.compile(r"\(GIL\) has been enabled to load module '([^']+)'")
_INSTALLED_FIRST = """\
import importlib.machinery, os, sys

class InstalledFirst:
    def find_spec(name, path=None, target=None):
        if name in {names!a}:
            return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(__file__)])

sys.meta_path.insert(0, InstalledFirst)
"""

_PROJECT = """\
<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup>
    <OutputType>Exe</OutputType>
    <TargetFramework>net$(BundledNETCoreAppTargetFrameworkVersion)</TargetFramework>
    <UseAppHost>false</UseAppHost>
    <NuGetAudit>false</NuGetAudit>
    <RestorePackagesPath>packages</RestorePackagesPath>
    <{sources}>{feed}</{sources}>
  </PropertyGroup>
  <ItemGroup>
    <PackageReference Include={id} Version={version} />
  </ItemGroup>
</Project>
"""
# By name and not by path, so that the library has to be where .NET looks for it.
_PROGRAM = """\
using System;
using System.IO;
using System.Runtime.InteropServices;

try
{
    NativeLibrary.Load(args[0], System.Reflection.Assembly.GetExecutingAssembly(), null);
}
catch (Exception error) when (error is DllNotFoundException or BadImageFormatException)
{
    Console.Error.WriteLine(error.Message);
    return 1;
}
if (OperatingSystem.IsLinux()) Console.WriteLine(File.ReadAllText("/proc/self/maps"));
return 0;
"""

# Of all that setup recorded, only where the toolkit is: a user has none of its compilers.
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDNN_HOME")


def _install(context: Context, path: Path, scratch: Path) -> Path:
    python = pythons.python_in(context, scratch / "venv")
    context.call([pythons.find(context), "-m", "venv", scratch / "venv"])
    if context.plan.python.torch:
        pythons.install_torch(context, python, context.plan.python.torch)
    # pip would otherwise replace a torch that the wheel does not admit, and the test would say nothing of that one.
    torch = [context.plan.python.torch or "torch"] if context.plan.test.torches else []
    context.call([python, "-I", "-m", "pip", "install", "--no-compile", path, *torch])
    return python


def _top_level_modules(unpacked: UnpackedWheel) -> list[str]:
    """The outermost packages, and modules outside any. A namespace's packages count by their full names."""
    places = list(filter(None, (unpacked.installed_at(path) for path in unpacked.folder.rglob("*") if path.is_file())))
    packages = {place.parent for place in places if place.name == "__init__.py"}
    names = {one.parts for one in packages if not packages.intersection(one.parents)}
    for place in (place for place in places if len(place.parts) == 1):
        name = place.name.partition(".")[0]
        is_extension = place.suffix == ".pyd" or (place.suffix == ".so" and not name.startswith("lib"))
        if place.suffix == ".py" or is_extension:
            names.add((name,))
    return sorted(".".join(parts) for parts in names if parts and all(map(str.isidentifier, parts)))


def _is_for_another_toolkit(context: Context, wheel: Wheel, binary: Binary) -> bool:
    """In a merged wheel. The user's torch or toolkit serves one CUDA major, and the other's own target tests it."""
    known = context.plan.libraries
    if wheel.merged and not context.plan.toolchain.cuda:
        return any(known.is_nvidia(name) or known.is_driver(name) for name in binary.needs)
    foreign = any(
        known.is_nvidia(name) and not any(has_stem(name, one.stems, one.number) for one in wheel.nvidia_wheels)
        for name in binary.needs
    )
    return foreign and bool(wheel.merged) and wheel.cuda_libraries not in ("pip", "bundle")


def _libraries(context: Context, wheel: Wheel, unpacked: UnpackedWheel, site: Path) -> dict[str, Binary]:
    libraries = {}
    for packed in native.binaries_in(unpacked.folder):
        place = unpacked.installed_at(packed.path)
        if not place or not packed.is_library:
            continue
        if _is_for_another_toolkit(context, wheel, packed):
            say(f"skipped {place}, which is another toolkit's")
        elif installed := native.read_binary(site / place):
            libraries[str(place)] = installed
    return libraries


def _probe(context: Context, python: Path, library: str | Path, *modules: str) -> subprocess.CompletedProcess[str]:
    first = ["torch"] if context.plan.python.torch else []
    return programs.attempt([python, "-I", "-X", "utf8", "-c", _PROBE, library, *first, *modules])


def _import(context: Context, machine: loading.Machine, python: Path, module: str, binaries: Sequence[Binary]) -> None:
    done = _probe(context, python, "", module)
    if done.returncode and _DLL_ERROR.search(done.stderr) and loading.absent_driver(context, binaries):
        say(f"not imported: {module}, since it needs the driver:{programs.output_tail(done)}")
        return
    if done.returncode:
        raise StopError(f"`import {module}` fails:{programs.output_tail(done)}")
    if borrowed := ", ".join(map(str, machine.borrowed(done.stdout))):
        raise StopError(
            f"`import {module}` loads files that a user does not have: {borrowed}\n"
            'If users are to install the toolkit themselves, set wheel.cuda_libraries = "system".'
        )
    say(f"imported {module}")


def _check_free_threading(context: Context, python: Path, libraries: Mapping[str, Binary]) -> None:
    """Import each extension module in a process of its own, since a package may import some only on demand."""
    causes: dict[str, None] = {}
    for path, binary in libraries.items():
        module = re.sub(r"\.[^/]*$", "", path).replace("/", ".")
        if native.mentions(binary.path, f"PyInit_{module.rpartition('.')[2]}\0"):
            causes.update(dict.fromkeys(_GIL_WARNING.findall(_probe(context, python, "", module).stderr)))
    for module in causes:
        warn(
            f"importing {module} turns the GIL back on for the whole process, though the wheel is free-threaded. "
            "If the module is safe without it, declare Py_MOD_GIL_NOT_USED, or your binding library's option for that."
        )


def _put_installed_first(site: Path, modules: Sequence[str]) -> None:
    """test.commands run in the project's folder, whose source must not hide what was installed."""
    names = sorted({module.partition(".")[0] for module in modules})
    (site / "_installed_first.py").write_text(_INSTALLED_FIRST.format(names=names), encoding="ascii")
    (site / "_installed_first.pth").write_text("import _installed_first\n", encoding="ascii")


def install_and_load(context: Context, wheel: Wheel, path: Path, scratch: Path) -> None:
    machine = loading.Machine(context, scratch, sees_toolkit=wheel.cuda_libraries == "system")
    unpacked = UnpackedWheel(path, scratch / "unpacked")
    with folded(f"Install {path.name}"):
        python = _install(context, path, scratch)
    site = Path(programs.output([python, "-I", "-X", "utf8", "-c", _PRINT_SITE], "cannot find site-packages"))
    libraries, modules = _libraries(context, wheel, unpacked, site), _top_level_modules(unpacked)
    machine.enter(list(libraries.values()))

    def load(binary: Binary) -> subprocess.CompletedProcess[str]:
        """Bare first. A package may load or announce what its library needs, so then with the package imported."""
        name = ".".join(binary.path.relative_to(site).parts)
        bare = _probe(context, python, binary.path)
        if not bare.returncode and not machine.borrowed(bare.stdout):
            return bare
        owners = [module for module in modules if name.startswith(f"{module}.")] or modules
        imported = _probe(context, python, binary.path, *owners)
        return bare if imported.returncode and not bare.returncode else imported

    patterns = ("*.libs", "torch/lib", "nvidia/*/bin", "nvidia/*/bin/*", "cutensor/bin")
    folders = [folder for pattern in patterns for folder in site.glob(pattern)]
    with folded("Load"):
        loading.load_each(context, machine, libraries, load, folders)
        imports = context.plan.test.imports
        for module in modules if imports is None else imports:
            _import(context, machine, python, module, list(libraries.values()))
    if pythons.version_of(str(python)).endswith("t"):
        _check_free_threading(context, python, libraries)
    _put_installed_first(site, modules)
    context.variables["mg_python"] = python.as_posix()
    prepend("PATH", python.parent)


def read_nuspec(package: Path) -> ElementTree.Element:
    with zipfile.ZipFile(package) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".nuspec") and "/" not in name):
            return ElementTree.fromstring(archive.read(name))
    raise StopError(f"{package.name} is not a NuGet package: it has no .nuspec file")


def _build_program(package: Path, folder: Path) -> None:
    nuspec = read_nuspec(package)
    # A package that depends on no other needs no feed but its own folder.
    sources = "RestoreSources" if nuspec.find(".//{*}dependency") is None else "RestoreAdditionalProjectSources"
    project = _PROJECT.format(
        sources=sources,
        feed=escape(str(package.parent)),
        id=quoteattr(nuspec.findtext(".//{*}id", "")),
        version=quoteattr(f"[{nuspec.findtext('.//{*}version')}]"),
    )
    folder.mkdir()
    (folder / "load.csproj").write_text(project, encoding="utf-8")
    (folder / "global.json").write_bytes(b"{}")  # So that none in a folder above asks for another SDK.
    (folder / "Program.cs").write_text(_PROGRAM, encoding="utf-8")
    command = ["dotnet", "build", "--disable-build-servers", "--output", "bin", "-p:DefaultItemExcludes=packages/**"]
    programs.output(command, f"cannot restore {package.name} into a .NET program", DOTNET_ENV, cwd=folder)


def _restored_libraries(context: Context, package: Path, scratch: Path) -> dict[str, Binary]:
    """The libraries that the package holds for this system, each where .NET has put it for the program."""
    with zipfile.ZipFile(package) as archive:
        archive.extractall(scratch / "unpacked")
    rid, libraries = context.plan.platform.rid, {}
    for binary in native.binaries_in(scratch / "unpacked"):
        name = binary.path.relative_to(scratch / "unpacked").as_posix()
        if binary.is_library and f"/{rid}/" in name:
            restored = scratch / "program/bin" / name
            if not name.startswith(f"runtimes/{rid}/") or not restored.exists():
                raise StopError(f"{name} is not in runtimes/{rid}/native/, which is where .NET looks")
            libraries[name] = native.read_binary(restored) or binary
    return libraries


def restore_and_load(context: Context, package: Path, scratch: Path) -> None:
    """A NuGet package has no way to ask for NVIDIA's libraries, so its users have the toolkit."""
    machine, folders = loading.Machine(context, scratch, sees_toolkit=True), toolkit.library_folders(context)
    with folded(f"Restore {package.name}"):
        _build_program(package, scratch / "program")
    libraries = _restored_libraries(context, package, scratch)
    if not libraries and context.plan.nuget:
        raise StopError(f"{package.name} has no native library for {context.plan.platform.rid}")
    machine.enter(list(libraries.values()))

    def load(binary: Binary) -> subprocess.CompletedProcess[str]:
        # .NET binds a function only at its first call.
        env = {**DOTNET_ENV, "LD_BIND_NOW": "1"} if os.name != "nt" else DOTNET_ENV
        return programs.attempt(["dotnet", scratch / "program/bin/load.dll", binary.path.name], env)

    with folded("Load"):
        loading.load_each(context, machine, libraries, load, folders)


def _find_toolkit(context: Context) -> None:
    state, before = State(context), dict(os.environ)
    if record := next(filter(Path.exists, (state.for_build, state.for_test)), None):
        apply_state(record)
    names = (*_TOOLKIT_VARIABLES, *(library.variable for library in context.plan.toolchain.pinned))
    homes = {name: os.environ[name] for name in names if name in os.environ}
    _reset_environment({**before, **homes})


def _reset_environment(env: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(env)


def _only_python(package: Path) -> str:
    """The one Python that a wheel installs on, as 3.12 or 3.13t. Empty for a package that serves several."""
    tags = re.search(r"-cp3(\d+)-(?:cp3\d+(t?)[a-z]*|none)-[^-]+\.whl$", package.name)
    return f"3.{tags[1]}{tags[2] or ''}" if tags else ""


def fits(package: Path, python: str) -> bool:
    parts = FILE_NAME.fullmatch(package.name)
    if not python or not parts:
        return True
    if parts["abi"] == "abi3" and (floor := re.match(r"cp3(\d+)", parts["python"])):
        return not python.endswith("t") and pythons.minor_of(python) >= int(floor[1])
    return _only_python(package) in ("", python)


def _packages(context: Context) -> list[Path]:
    """The merged wheel is the one that is published, so it is tested unless this target was built again since."""
    pattern, wheel, python = f"*.{context.plan.extension}", context.plan.wheel, context.options.python_version
    built = sorted(context.dist.glob(pattern))
    merged = sorted((context.root / "dist" / wheel.merged).glob(pattern)) if wheel and wheel.merged else []
    for path in (one for one in built if not fits(one, python)):
        say(f"passed over {path.name}, which is not for Python {python}")
    own, merged = ([path for path in paths if fits(path, python)] for paths in (built, merged))
    if merged and all(path.stat().st_mtime <= min(one.stat().st_mtime for one in merged) for path in own):
        return merged
    if not own:
        kind = f".{context.plan.extension} file{f' for Python {python}' if built else ''}"
        raise StopError(f"there is no {kind} in {context.dist}; run the build script first")
    return own


def _own_tests(context: Context, scratch: Path) -> None:
    test = context.plan.test
    if not test.commands or context.options.load_only:
        return
    with folded("The project's tests"):
        if not context.python:
            context.variables["mg_python"] = pythons.find(context)
            if test.requires:
                context.call([context.python, "-m", "venv", scratch / "venv"])
                context.variables["mg_python"] = pythons.python_in(context, scratch / "venv").as_posix()
        if test.requires:
            context.call(pythons.pip_install(context.python, "--quiet", *test.requires))
        context.call_all(test.commands)


def _choose_torch(context: Context) -> None:
    asked, known = context.options.torch, context.plan.test.torches
    if asked not in known:
        choice = f"choose from {', '.join(known)}" if known else "that needs wheel.torch_stable_abi"
        raise StopError(f"this target is not tested with torch {asked}; {choice}")
    context.plan = context.plan._replace(python=Python(**known[asked]))


def _test(context: Context) -> None:
    if context.options.torch:
        _choose_torch(context)
    original, options = dict(os.environ), context.options
    for package in _packages(context):
        context.options = replace(options, python_version=options.python_version or _only_python(package))
        _find_toolkit(context)
        # Outside the project, so that none of its files or settings can help the package to load.
        with tempfile.TemporaryDirectory(prefix="matrixgen-test-") as name:
            scratch = Path(name).resolve()
            if context.plan.wheel:
                install_and_load(context, context.plan.wheel, package, scratch)
            else:
                restore_and_load(context, package, scratch)
            _own_tests(context, scratch)
        context.variables.clear()
        _reset_environment(original)
        say(f"tested {package}")


STAGES = {"test": _test}
