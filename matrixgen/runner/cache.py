"""Put the launcher in the build's way, for the cache and for the kernels. Say what it reused, and compile a shard.

A shard runs the build with every compile faked, which lists them all. It then runs its own share of that list.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import compilers, kernels, launcher, programs, pythons, toolkit
from .context import Context, empty_folder, fingerprint
from .programs import StopError, folded, say, warn

_SPEC = "ccache=4.14"
_MOST_NAMED = 20
# An x64 COFF file with no section and no symbol.
_EMPTY_COFF = b"\x64\x86" + bytes(18)

_LAUNCHER_MAIN = """\
import sys
from program.launcher import main

sys.exit(main(sys.path[0], sys.argv[1:]))
"""

Record = dict[str, Any]


def _prefix(context: Context) -> Path:
    return context.toolchain / _SPEC.replace("=", "-")


def _program(context: Context) -> str | None:
    own = _prefix(context) / ("Library/bin" if context.plan.windows else "bin")
    return shutil.which("ccache", path=str(own)) or shutil.which("ccache")


def install(context: Context) -> None:
    toolkit.conda_create(context, _prefix(context), [_SPEC], "conda could not install ccache, which build.cache needs")


def _folder(context: Context) -> Path:
    return context.work / "launcher"


def _launcher(context: Context) -> list[str]:
    return [Path(sys.executable).as_posix(), "-IS", _folder(context).as_posix()]


def _write_launcher(folder: Path) -> None:
    """As files of its own, whose bytecode Python keeps from one compile to the next."""
    (folder / "__main__.py").write_text(_LAUNCHER_MAIN, encoding="utf-8")
    (folder / "program").mkdir()
    for name, module in (("launcher", launcher), ("kernels", kernels)):
        source = vars(module)["__loader__"].get_source(module.__name__)
        (folder / f"program/{name}.py").write_text(source, encoding="utf-8")


def _host_compiler(context: Context) -> str | None:
    return None if context.plan.windows else shutil.which(os.environ.get("CXX") or "g++")


def _take_in_shards(context: Context, cache: Path) -> None:
    """CI leaves each shard's cache in a folder of its own. An entry's name is a hash of what it was made from."""
    arrived = context.toolchain / "shards"
    # An entry lies two folders deep, as a/b/NAME. A lone shard's cache arrives without a folder around it.
    for path in [path for path in arrived.rglob("?/?/*") if path.is_file() and path.name != "stats"]:
        goal = cache.joinpath(*path.parts[-3:])
        goal.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, goal)
    shutil.rmtree(arrived, ignore_errors=True)


def _marks(context: Context) -> Path:
    """Unlike the launcher's folder, it lasts as long as the objects do that a resumed build will not compile again."""
    return context.work / "kernels"


def _write_settings(context: Context, ccache: str | None) -> None:
    folder = empty_folder(_folder(context))
    folder.chmod(0o700)  # A listed command comes with its environment, which may hold a secret.
    _write_launcher(folder)
    for name in (launcher.LINKS, launcher.LISTED, launcher.RESULTS) if ccache else ():
        (folder / name).mkdir()
    _marks(context).mkdir(exist_ok=True)
    # ccache hashes the program that it starts, but that may be a script, which an upgrade leaves as it is.
    used = filter(None, (os.environ.get("CUDACXX"), os.environ.get("NVCC_CCBIN") or _host_compiler(context)))
    versions = [programs.attempt([program, "--version"]).stdout for program in used if shutil.which(program)]
    root, backend = str(context.root.resolve()), str(context.backend_folder.resolve())
    toolchain = fingerprint(context.plan.toolchain.key, versions)
    users = [word for word in os.environ.get("CMAKE_CUDA_COMPILER_LAUNCHER", "").split(";") if word]
    flags = shlex.split(pythons.build_flags(context.python)) if ccache and context.plan.python.torch else []
    marks = str(_marks(context))
    settings = launcher.Settings(ccache, toolchain, root, backend, context.plan.kernels, marks, users, flags)
    (folder / launcher.SETTINGS).write_text(json.dumps(settings), encoding="ascii")


def _set_up_ccache(context: Context) -> str | None:
    """Return the program, or None if it is missing."""
    ccache = _program(context) or ("ccache" if context.options.dry_run else None)
    if not ccache:
        if context.options.shard:
            raise StopError(
                "a shard compiles into ccache, and there is none; set build.shards, and run the setup script"
            )
        warn("build.cache is set, but there is no ccache, so nothing is cached; run the setup script first")
        return None
    defaults = {
        "CCACHE_DIR": str(context.toolchain / "cache"),
        # Each CI run installs the compilers anew, and may check the project out in another place.
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_BASEDIR": str(context.root),
        "CCACHE_NOHASHDIR": "1",
        # Preprocessing shows ccache the code of one architecture only, so it would miss an edit to another's.
        "CCACHE_DEPEND": "1",
    }
    context.export({name: value for name, value in defaults.items() if name not in os.environ})
    if not context.options.dry_run:
        _take_in_shards(context, Path(os.environ["CCACHE_DIR"]))
    return ccache


def turn_on(context: Context) -> None:
    """The cache needs the launcher before every compiler, and the kernels only before nvcc."""
    plan, command = context.plan, _launcher(context)
    ccache = _set_up_ccache(context) if plan.toolchain.cache or context.options.shard else None
    if not (ccache or plan.kernels):
        return
    if not context.options.dry_run:
        _write_settings(context, ccache)
    languages = ("C", "CXX", "CUDA") if ccache else ("CUDA",)
    context.export({f"CMAKE_{language}_COMPILER_LAUNCHER": ";".join(command) for language in languages})
    if plan.toolchain.cuda and (plan.python.torch or plan.kernels):
        # torch pastes PYTORCH_NVCC into a command line, but takes CXX for the name of one program.
        context.export({"PYTORCH_NVCC": programs.spelled([*command, os.environ["CUDACXX"]])})
    if plan.python.torch and ccache:
        # It would put any ccache on PATH before the launcher, which would then keep a shard's empty objects.
        context.export({"TORCH_NO_COMPILER_WRAPPER": "1"})
        if (cxx := _host_compiler(context)) and not context.options.dry_run:
            compilers.write_launcher(_folder(context) / "g++", *command, cxx)
            context.export({"CXX": str(_folder(context) / "g++")})


def check_kernels(context: Context) -> None:
    try:
        kernels.check_marks(context.plan.kernels, _marks(context))
    except kernels.RefusalError as error:
        raise StopError(str(error)) from None


def _records(folder: Path) -> list[Record]:
    return [json.loads(path.read_bytes()) for path in folder.glob("*.json")]


def _name(context: Context, record: Record) -> str:
    path = Path(record["source"]).resolve()
    root = context.root.resolve()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _why_compiled(record: Record) -> str:
    if record["way_to_python"]:
        return f"compiled for this Python alone, since it includes {' -> '.join(record['way_to_python'])}"
    if "cache_miss" in record["counters"] or "recache" in record["counters"]:
        return "compiled, since the cache had nothing for this source, these headers and these flags"
    return f"compiled, since ccache cannot keep it ({', '.join(record['counters']).replace('_', ' ')})"


def report(context: Context) -> None:
    """How many files this build reused, and why it compiled the others."""
    records = _records(_folder(context) / launcher.RESULTS)
    if not records:
        if (_folder(context) / launcher.RESULTS).exists() and not context.options.shard:
            advice = "the build must use CMake's or torch's launcher, and set none of its own"
            warn(f"no compile went through the cache; {advice}")
        return
    by_reason: dict[str, list[str]] = {}
    for record in records:
        if not launcher.is_hit(record["counters"]):
            by_reason.setdefault(_why_compiled(record), []).append(_name(context, record))
    say(f"reused {len(records) - sum(map(len, by_reason.values()))} of {len(records)} files from the cache")
    for reason, names in sorted(by_reason.items()):
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        say(f"{reason}: {', '.join(sorted(names)[:_MOST_NAMED])}{more}")


def _set_scratch(context: Context, scratch: str | None) -> str | None:
    """Turn the listing on or off, and return what the folder was before."""
    path = _folder(context) / launcher.SETTINGS
    settings = launcher.Settings(*json.loads(path.read_bytes()))
    path.write_text(json.dumps(settings._replace(scratch=scratch)), encoding="ascii")
    return settings.scratch


def begin_listing(context: Context) -> None:
    empty = _folder(context) / launcher.EMPTY_OBJECT
    if context.plan.windows:
        empty.write_bytes(_EMPTY_COFF)
    else:
        command: programs.Arguments = [os.environ.get("CC") or "gcc", "-c", "-x", "c", os.devnull, "-o", empty]
        programs.output(command, "cannot compile an empty file")
    scratch = str(Path(tempfile.mkdtemp(prefix="matrixgen-shard-")).resolve())
    _set_scratch(context, scratch)
    # The share is compiled after pip has ended, and may read headers from its environment. A link may fail on the way.
    context.export({"TMPDIR": scratch, "PIP_NO_CLEAN": "1", "MAKEFLAGS": f"{os.environ.get('MAKEFLAGS', '')} -k"})


def _list_past_failures(listed: Iterable[Record]) -> None:
    """Ninja stops at a failed link, with whichever compiles it had reached. Every shard must get the same list."""
    for cwd, env in {record["cwd"]: record["env"] for record in listed}.items():
        if (settings := Path(cwd, "CMakeCache.txt")).exists() and Path(cwd, "build.ninja").exists():
            ninja = re.findall(r"(?m)^CMAKE_MAKE_PROGRAM:\w+=(.+)", settings.read_text("utf-8", "replace"))
            programs.attempt([*ninja[:1], "-k", "0"], env, Path(cwd))


def share_of(sources: Iterable[tuple[bool, str]], number: int, count: int) -> list[str]:
    """Deal out the CUDA files, and then the others. Neighbours by name tend to cost the same, so they part."""
    return [name for _, name in sorted(set(sources), key=lambda one: (not one[0], one[1]))][number - 1 :: count]


def _serves_one_python(record: Record) -> bool:
    """Whether a host file reads Python's headers. The other Pythons' jobs would only wait for it."""
    job = launcher.Compile(record["words"], record["source"], record["output"])
    if job.is_cuda or not any(Path(re.sub("^[-/]I", "", word), "Python.h").exists() for word in job.words):
        return False
    if job.is_msvc:
        return True
    dropped = {index + step for index, word in enumerate(job.words) if word in ("-o", "-MF") for step in (0, 1)}
    words = [word for index, word in enumerate(job.words) if index not in dropped and word != "-MD"]
    rules = programs.attempt([*words, "-M"], record["env"], Path(record["cwd"])).stdout
    return "Python.h" in (Path(name).name for name in launcher.headers_in(rules))


def _compile(context: Context, record: Record) -> bool:
    if context.plan.python.several and _serves_one_python(record):
        say(f"left {_name(context, record)} to each Python's build, since it reads Python's headers")
        return True
    done = programs.attempt([*_launcher(context), *record["words"]], record["env"], Path(record["cwd"]))
    say(f"{'failed' if done.returncode else 'finished'} {_name(context, record)}{programs.output_tail(done)}")
    return not done.returncode


def compile_share(context: Context) -> None:
    assert context.options.shard
    (number, count), folder = context.options.shard, _folder(context) / launcher.LISTED
    if not context.packages():
        _list_past_failures(_records(folder))
    scratch, listed = _set_scratch(context, None), _records(folder)
    names = set(share_of(((one["is_cuda"], _name(context, one)) for one in listed), number, count))
    own = sorted((one for one in listed if _name(context, one) in names), key=lambda one: not one["is_cuda"])
    try:
        if not listed:
            raise StopError("the build reached no compile that a shard can take; its log above says how far it got")
        title = f"Shard {number} of {count}: {len(own)} of {len(listed)} files"
        with folded(title), ThreadPoolExecutor(int(os.environ["MAX_JOBS"])) as pool:
            failures = list(pool.map(lambda record: _compile(context, record), own)).count(False)
    finally:
        for record in listed:
            Path(record["output"]).unlink(missing_ok=True)
        for made in (folder, Path(scratch or folder), context.backend_folder):
            shutil.rmtree(made, ignore_errors=True)
        empty_folder(context.dist)
    if failures:
        raise StopError(f"{failures} of this shard's {len(own)} files did not compile")
    report(context)
