"""The program that CMake and torch's builder start in place of a compiler.

It gives a kernel's sources their own list and flags, and sends a compile through ccache in a form that is the same for
every Python. In a shard's first pass it only lists the compile. It starts once for each file, so it imports little.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import kernels

SETTINGS, LINKS, LISTED, RESULTS, EMPTY_OBJECT = "settings.json", "links", "listed", "results", "empty.o"
_IS_INSIDE = "MATRIXGEN_LAUNCHED"
# The compilers read these themselves, so ccache never sees them among the arguments.
_HIDDEN_INPUTS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "PTXAS_FLAGS", "INCLUDES", "CL", "_CL_")
_COMPILE_FLAGS = {"-c", "/c", "--compile", "-dc", "--device-c"}
_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|cu)", re.IGNORECASE)
_INCLUDE_FLAG = re.compile(r"(-I|-isystem|--include-path|--system-include)(?!-)=?(.*)")
# The word after one of these is neither a source nor a flag of this compiler.
_TAKES_A_WORD = {"-Xcompiler", "--compiler-options", "-Xptxas", "-Xcudafe", "-Xfatbin", "-include", "-MT", "-MF", "-o"}
_SPELLINGS = {
    # With -MMD, a header in a system folder could change without ccache knowing.
    "-MMD": "-MD",
    "--generate-dependencies-with-compile": "-MD",
    "--dependency-output": "-MF",
    "--output-file": "-o",
}
# Python 3.10, 3.11 and 3.12 differ in these, and debug information would name the folders of another job.
_UNEVEN_FLAGS = {"-g", "-fwrapv", "-fno-strict-overflow", "-Wno-unused-result"}
_EVEN_FLAGS = ("-fno-strict-overflow", "-Wno-unused-result")
_PACKAGES = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_PYTHON_FOLDER = re.compile(r"[/\\]python3\.\d+t?[/\\]")
_OF_PYTHON = ("Python.h", "pyconfig.h", "patchlevel.h")
_INCLUDE_LINE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)', re.MULTILINE)


class Settings(NamedTuple):
    ccache: str | None
    toolchain: str  # A fingerprint of the compilers.
    root: str
    backend_folder: str
    kernels: Sequence[Sequence[Any]]
    marks: str  # The folder that tells which of the kernels' globs have matched.
    users_launcher: Sequence[str]  # It takes ccache's place when the cache is off.
    python_flags: Sequence[str]  # Those that Python was built with, which torch's builder gives to every host file.
    # Set only while a shard lists the compiles: the temporary folder, in which nothing is the project's.
    scratch: str | None = None


class Compile(NamedTuple):
    """A command that makes one object from one source."""

    words: list[str]
    source: str
    output: str

    @property
    def is_msvc(self) -> bool:
        return Path(self.words[0]).stem.lower() in ("cl", "clang-cl")

    @property
    def is_cuda(self) -> bool:
        return Path(self.words[0]).stem.lower() == "nvcc"

    @property
    def is_probe(self) -> bool:
        """Whether CMake only tries the compiler out."""
        return "cmTC_" in self.output


def _with_option_files(words: Sequence[str]) -> Iterator[str]:
    """CMake's Makefiles hand nvcc the include folders in a file."""
    rest = iter(words)
    for word in rest:
        if word in ("--options-file", "-optf") and os.name != "nt":
            yield from shlex.split(Path(next(rest)).read_text("utf-8"))
        else:
            yield word


def _own_words(words: Sequence[str]) -> Iterator[tuple[int, str]]:
    return ((index, word) for index, word in enumerate(words) if index and words[index - 1] not in _TAKES_A_WORD)


def _value_of(words: Sequence[str], flag: str) -> str | None:
    return next((words[index + 1] for index, word in _own_words(words[:-1]) if word == flag), None)


def parse(command: Sequence[str]) -> Compile | None:
    """None for a link, a question to the compiler, and anything else that is not one plain compile."""
    words = list(_with_option_files(command))
    for index, word in list(_own_words(words)):
        words[index] = _SPELLINGS.get(word, word)
    own = [word for _, word in _own_words(words)]
    sources = [word for word in own if _SOURCE.fullmatch(word) and Path(word).is_file()]
    output = _value_of(words, "-o") or next((word[3:] for word in own if word.startswith(("/Fo", "-Fo"))), None)
    is_plain = len(sources) == 1 and not _COMPILE_FLAGS.isdisjoint(own)
    return Compile(words, sources[0], output) if is_plain and output else None


def _link_name(folder: Path) -> str | None:
    """A name that is the same for every Python, if the folder belongs to one."""
    if (folder / "Python.h").exists():
        return "python"
    if (folder.parent / "pyvenv.cfg").exists():
        return "environment"
    _, *below = _PACKAGES.split(f"{folder}/")
    return re.sub(r"\W+", "-", f"package-{below[-1]}") if below else None


def _through_link(folder: str, links: Path) -> str:
    """ccache then sees one command for all Pythons, and tells them apart only by the headers that a file reads."""
    real = Path(folder).absolute()
    if not (name := _link_name(real)):
        return folder
    with suppress(OSError):  # Another compile has made it, or this system has no links and so shares less.
        if os.name == "nt":
            __import__("_winapi").CreateJunction(str(real), str(links / name))
        else:
            (links / name).symlink_to(real)
    return str(links / name) if (links / name).resolve() == real.resolve() else folder


def _for_every_python(words: Sequence[str], links: Path) -> Iterator[str]:
    rest = iter(words)
    for word in rest:
        if flag := _INCLUDE_FLAG.fullmatch(word):
            yield from (flag[1], _through_link(flag[2] or next(rest), links))
        else:
            yield from (word, next(rest, "")) if word in _TAKES_A_WORD else (word,)


def with_even_flags(words: list[str], python_flags: Sequence[str]) -> list[str]:
    """Give a host file the same flags under every Python. Those that the project adds stay as they are."""
    count = len(python_flags)
    for start in range(len(words)) if count else ():
        if words[start : start + count] == list(python_flags):
            kept = (flag for flag in python_flags if flag not in _UNEVEN_FLAGS)
            return [*words[:start], *kept, *_EVEN_FLAGS, *words[start + count :]]
    return words


def headers_in(rules: str) -> list[str]:
    """The files that a dependency file lists."""
    listed = rules.replace("\\\n", " ").partition(": ")[2]
    return [re.sub(r"\\([ #])", r"\1", name) for name in re.findall(r"(?:\\ |\S)+", listed)]


def _way_to_python(source: str, headers: Sequence[str], root: str) -> list[str]:
    """The includes by which a source reaches Python's headers, up to the first one that is not the project's."""
    by_name: dict[str, list[Path]] = {}
    for header in map(Path, headers):
        by_name.setdefault(header.name, []).append(header)
    queue, seen = deque([(Path(source), list[str](), True)]), set[Path]()
    while queue:
        path, way, is_own = queue.popleft()
        for name in map(os.fsdecode, _INCLUDE_LINE.findall(path.read_bytes())):
            longer = [*way, name] if is_own else way
            for header in by_name.get(Path(name).name, ()):
                if header not in seen and header.as_posix().endswith(name.rpartition("./")[2]):
                    if header.name in _OF_PYTHON:
                        return longer
                    real = str(header.resolve())
                    seen.add(header)
                    queue.append((header, longer, is_own and real.startswith(root) and not _PACKAGES.search(real)))
    return ["Python.h"]


def _record(folder: Path, job: Compile, facts: dict[str, object]) -> None:
    source, output = (os.path.normpath(Path(path).absolute()) for path in (job.source, job.output))
    name = f"{Path(output).name}-{zlib.crc32(os.fsencode(output)):08x}.json"
    (folder / name).write_text(json.dumps({"source": source, "output": output, **facts}), encoding="ascii")


def _escapes_links(header: str) -> bool:
    """GCC may list a system header by its real path. A hit then says nothing of this Python's copy."""
    is_of_python = _PACKAGES.search(header) or _PYTHON_FOLDER.search(header) or header.endswith(_OF_PYTHON)
    return bool(is_of_python) and LINKS not in Path(header).parts


def _run_cached(job: Compile, ccache: str, settings: Settings, folder: Path) -> int:
    words, rules, log = job.words, None, Path(f"{job.output}.ccache").absolute()
    if not job.is_msvc:
        rules = _value_of(words, "-MF") or f"{job.output}.d"
        added = [] if _value_of(words, "-MF") else ["-MD", "-MF", rules]
        words = [*_for_every_python(with_even_flags(words, settings.python_flags), folder / LINKS), *added]
    hidden = json.dumps([os.environ.get(name) for name in _HIDDEN_INPUTS])
    os.environ.update(CCACHE_NAMESPACE=f"{settings.toolchain} {hidden}", CCACHE_STATSLOG=str(log))

    def attempt(**more: str) -> tuple[int, list[str], list[str]]:
        status = subprocess.call([ccache, *words], env={**os.environ, **more})
        counters = re.findall(r"(?m)^\w+$", log.read_text("utf-8", "replace")) if log.exists() else []
        log.unlink(missing_ok=True)
        has_rules = rules and not status and Path(rules).exists()
        return status, counters, headers_in(os.fsdecode(Path(str(rules)).read_bytes())) if has_rules else []

    status, counters, headers = attempt()
    if is_hit(counters) and any(map(_escapes_links, headers)):
        status, counters, headers = attempt(CCACHE_RECACHE="1")
    if not status and not job.is_probe:
        is_blamed = not is_hit(counters) and any(Path(name).name in _OF_PYTHON for name in headers)
        way = _way_to_python(job.source, headers, settings.root) if is_blamed else []
        _record(folder / RESULTS, job, {"counters": counters, "way_to_python": way})
    return status


def is_hit(counters: Sequence[str]) -> bool:
    return any(name.endswith("_cache_hit") for name in counters)


def _is_being_configured(folder: Path) -> bool:
    made = folder / "CMakeFiles"
    return any(made.glob("*/CMakeSystem.cmake")) and not (made / "TargetDirectories.txt").exists()


def _may_be_faked(job: Compile, settings: Settings) -> bool:
    """Only a step of the project's own build. A probe must get its true answer, and pip would keep a dependency."""
    cwd, output = Path.cwd().resolve(), Path(job.output).as_posix()
    # ccache sets this for the compiler that it starts. So the project has put one before us, which would keep a fake.
    if not settings.scratch or cwd.is_relative_to(settings.scratch) or "CCACHE_DISABLE" in os.environ:
        return False
    if re.search(r"CMakeFiles/[^/]+\.dir/", output):
        return not job.is_probe and not any(map(_is_being_configured, (cwd, *cwd.parents)))
    return cwd.is_relative_to(settings.backend_folder) and (cwd / "build.ninja").exists()


def _list(job: Compile, folder: Path) -> None:
    """Leave an empty object, so that the build goes on. It is older than any source, so no build takes it for done."""
    facts = {"words": job.words, "is_cuda": job.is_cuda, "cwd": str(Path.cwd()), "env": dict(os.environ)}
    _record(folder / LISTED, job, facts)
    Path(job.output).write_bytes((folder / EMPTY_OBJECT).read_bytes())
    os.utime(job.output, (1, 1))
    if rules := _value_of(job.words, "-MF"):
        Path(rules).write_bytes(
            os.fsencode("{}: {}\n".format(*(one.replace(" ", "\\ ") for one in (job.output, job.source))))
        )


def main(own_folder: str, command: Sequence[str]) -> int:
    folder = Path(own_folder)
    job = None if _IS_INSIDE in os.environ else parse(command)
    if not job:
        return subprocess.call(command)
    settings = Settings(*json.loads((folder / SETTINGS).read_bytes()))
    if _may_be_faked(job, settings):
        _list(job, folder)
        return 0
    os.environ[_IS_INSIDE] = "1"  # CMake may take our wrapper of the host compiler for the compiler itself.
    # Of the probes, only CMake's own look at each compiler is slow and the same in every job.
    if job.is_probe and "CompilerABI" not in job.source:
        return subprocess.call(command)
    if job.is_cuda and settings.kernels:
        declared = [kernels.Kernel(*row) for row in settings.kernels]
        try:
            words = kernels.applied(declared, job.words, job.source, job.output, settings.root, Path(settings.marks))
        except kernels.RefusalError as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        job = job._replace(words=words)
    if not settings.ccache:
        return subprocess.call([*settings.users_launcher, *job.words])
    return _run_cached(job, settings.ccache, settings, folder)
