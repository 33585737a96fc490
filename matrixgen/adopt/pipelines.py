"""The CI jobs that build with CUDA: how near each is to a release, and which files it runs."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from matrixgen.adopt.inputs import read_source
from matrixgen.adopt.labels import words_of
from matrixgen.adopt.tree import is_test, is_vendored
from matrixgen.errors import Place
from matrixgen.render.sync.sources import Source, syntax_of


class Weight(IntEnum):
    """How much a place says about what is released, least first."""

    DOCS = 0
    ASIDE = 1  # Examples, benchmarks, and CI that only tests.
    BUILD_FILE = 2
    PACKAGE_FILE = 3  # A build file whose path speaks of packages or releases.
    BUILD_JOB = 4
    RELEASE_BUILD_JOB = 5  # It builds for a release, but not a wheel or a NuGet package.
    PACKAGE_JOB = 6
    RELEASE_JOB = 7


RELEASE_WORDS = {"release", "releases", "publish", "deploy", "pypi", "nuget"}
PACKAGE_WORDS = {"wheel", "wheels", "packaging"}
_OTHER_HARDWARE = {"rocm", "hip", "cpu", "sycl", "xpu", "tpu", "npu", "vulkan", "metal"}
_OTHER_HARDWARE |= {"macos", "osx", "android", "ios"}
_OTHER_PRODUCTS = {"docker", "image", "images", "conda", "rust", "java", "jvm", "npm", "sdist", "tarball"}
_CHECKING = {"test", "tests", "pytest", "check", "validate", "verify", "lint", "linters", "tidy", "format", "codeql"}
_CHECKING |= {"coverage", "docs", "doc", "benchmark", "benchmarks", "bench", "bump", "changed", "changes"}

_WORKFLOW = re.compile(r"\.github/workflows/[^/]*\.ya?ml")
_PIPELINE = re.compile(
    rf"{_WORKFLOW.pattern}|(?:\.?(?:azure[^/]*|pipelines|circleci|buildkite)/.*|.*azure-pipelines[^/]*"
    r"|\.gitlab-ci|\.?appveyor)\.ya?ml|Jenkinsfile"
)
_USES_CUDA = re.compile(r"cuda(?![\w-]*[:=] *[\"']?(?:disable|off|false|0\b))|nvcc|cublas|(?<![a-z])cu1[0-9]{2}")
_REFUSES_CUDA = re.compile(r"with-cuda: *[\"']?disable")  # The switch of PyTorch's shared workflows.
_PACKAGES = re.compile(r"cibuildwheel|bdist_wheel|pip wheel|-m build|uv build|auditwheel|(?:nuget|dotnet) pack|maturin")
_RUNS_CIBUILDWHEEL = re.compile(r"pypa/cibuildwheel|(?:-m|run:?|uvx) cibuildwheel")
_BUILDS_WHEELS = re.compile(r"build[\w-]{0,40}wheel|wheels?[-_]build")
_PUBLISHES = re.compile(r"pypi-publish|twine upload|nuget push|gh release|gh-release|uv publish")
_FILE_NAME = re.compile(r"[\w./\\-]*(?:\.(?:sh|bash|bat|cmd|ps1|py|ya?ml|json)\b|dockerfile[\w.-]*|actions/[\w-]+)")
_EXCLUDED = re.compile(r"^( *)exclude: *\n(?:(?:\1[ -].*| *)\n)*", re.MULTILINE)
_NEEDS = re.compile(r"^ *needs:(?:\s*\[[^\]]*\]|(?: *\n *- [\w-]+)+|.*)", re.MULTILINE)
# A job's strategy, or another line that speaks of a matrix.
_ABOUT_MATRIX = re.compile(r"^( *)strategy: *\n(?:\1 .*\n| *\n)*|^(?! *if:).*matri.*", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Job:
    source: Source
    name: str
    own: Sequence[int]  # Its lines, without what the matrix excludes.
    head: Sequence[int]  # The lines that all jobs of its workflow share.
    named: tuple[Source, ...] = ()  # The files that it names, itself or through a workflow that it calls.
    scripts: tuple[Source, ...] = ()  # Those, and the files that they name.
    planners: tuple["Job", ...] = ()  # The jobs that write its matrix.
    weight: Weight = Weight.ASIDE

    def numbered(self, lines: Iterable[int]) -> Iterator[tuple[Place, str]]:
        """Lines of its file in lower case, without comments."""
        return ((self.source.place(line), self.source.lowered_line(line)) for line in lines)

    @cached_property
    def lines(self) -> frozenset[int]:
        return frozenset([*self.head, *self.own, *(line for planner in self.planners for line in planner.own)])

    @cached_property
    def _body(self) -> str:
        return "\n".join(map(self.source.lowered_line, self.own))

    @cached_property
    def own_text(self) -> str:
        """Without the names of the jobs that it waits for."""
        return _NEEDS.sub("", self._body)

    @property
    def needs(self) -> set[str]:
        return {name for listed in _NEEDS.findall(self._body) for name in re.findall(r"[\w-]+", listed)}

    @property
    def text(self) -> str:
        """With that of its scripts."""
        return "\n".join([self.own_text, *(script.lowered for script in self.scripts)])

    @property
    def planning_scripts(self) -> list[Source]:
        return [script for planner in self.planners for script in planner.named]

    @cached_property
    def asks_for_cuda(self) -> bool:
        """Whether the job itself does. A script that mentions CUDA may serve the CPU's jobs too."""
        texts = [self.source.file, *(job.own_text for job in (self, *self.planners))]
        texts += [script.lowered for script in self.planning_scripts]
        return "gpu" in words_of(self.name) or any(map(_USES_CUDA.search, texts))


def is_pipeline(path: str) -> bool:
    return bool(_PIPELINE.fullmatch(path))


def cuda_jobs(root: Path, paths: Sequence[str]) -> list[Job]:
    by_name: dict[str, list[str]] = {}
    for path in paths:
        if syntax_of(path) and not is_test(path) and not is_vendored(path):
            by_name.setdefault(path.rpartition("/")[2].lower(), []).append(path)

    @cache
    def read(path: str) -> Source | None:
        with suppress(OSError):
            return read_source(root, path)
        return None

    @cache
    def named_in(text: str) -> list[Source]:
        names = {name.replace("\\", "/").lstrip("./") for name in _FILE_NAME.findall(text)}
        names |= {f"{name}/action.yml" for name in names}
        found = filter(None, (_meant_by(name, by_name.get(name.rpartition("/")[2], ())) for name in sorted(names)))
        meant = [*found, "pyproject.toml"] if _RUNS_CIBUILDWHEEL.search(text) else found  # It has the settings.
        # A filter of changed paths names workflows too.
        run = (path for path in meant if not _WORKFLOW.fullmatch(path) or f"uses: ./{path.lower()}" in text)
        return [source for source in map(read, run) if source and not _is_for_other_hardware(source.file)]

    sources = filter(None, map(read, filter(is_pipeline, paths)))
    jobs = [job for source in sources for job in _jobs_of(source, named_in) if _uses_cuda(job)]
    return [_as_called(job, jobs) for job in jobs]


def _jobs_of(source: Source, named_in: Callable[[str], list[Source]]) -> list[Job]:
    """Without the jobs that only write the matrix of another."""
    by_name = {}
    for job in _split(source):
        named = named_in(job.own_text)
        named = [*named, *(one for called in named if is_pipeline(called.file) for one in named_in(called.lowered))]
        scripts = tuple(dict.fromkeys([*named, *(one for script in named for one in named_in(script.lowered))]))
        by_name[job.name.lower()] = replace(job, named=tuple(named), scripts=scripts)
    jobs = [replace(job, planners=_planners(job, by_name), weight=_weight(job)) for job in by_name.values()]
    planners = {planner.name for job in jobs for planner in job.planners}
    return [_as_supplier(job, jobs) for job in jobs if job.name not in planners]


def _planners(job: Job, by_name: dict[str, Job]) -> tuple[Job, ...]:
    chain = [job]
    for reader in chain:  # It grows, since one job may filter the matrix that another wrote.
        about_matrix = "\n".join(match[0] for match in _ABOUT_MATRIX.finditer(f"{reader.own_text}\n"))
        names = dict.fromkeys(re.findall(r"needs\.([\w-]+)\.outputs", about_matrix))
        chain += [by_name[name] for name in names if name in by_name and by_name[name] not in chain]
    return tuple(chain[1:])


def _uses_cuda(job: Job) -> bool:
    if _is_for_other_hardware(job.source.file, job.name):
        return False
    if any(_REFUSES_CUDA.search(one.own_text) for one in (job, *job.planners)):
        return False
    # An action serves many jobs, and mentions CUDA for those that ask for it.
    scripts = (script for script in job.named if not script.file.endswith("/action.yml"))
    return job.asks_for_cuda or any(_USES_CUDA.search(script.lowered) for script in scripts)


def _as_supplier(job: Job, jobs: Sequence[Job]) -> Job:
    """A job whose files another one packs is part of that package."""
    packers = (other for other in jobs if other.weight >= Weight.PACKAGE_JOB and "download-artifact" in other.own_text)
    return _raised(job, (packer for packer in packers if job.name.lower() in packer.needs))


def _as_called(job: Job, jobs: Sequence[Job]) -> Job:
    """A workflow that a release calls is part of that release."""
    return _raised(job, (other for other in jobs if job.source in other.scripts))


def _raised(job: Job, users: Iterable[Job]) -> Job:
    if job.weight == Weight.ASIDE:
        return job
    return replace(job, weight=max(one.weight for one in (job, *users)))


def _meant_by(name: str, paths: Iterable[str]) -> str | None:
    """A script's folder is often in a variable, so its name may have more or fewer folders than its path."""
    fitting = (path for path in paths if path.lower().endswith(name) or name.endswith(path.lower()))
    return min(fitting, key=len, default=None)


def _is_for_other_hardware(file: str, job: str = "") -> bool:
    names = [words_of(file.rpartition("/")[2]), words_of(job)]
    return any(words & _OTHER_HARDWARE for words in names) and not any("cuda" in words for words in names)


def _split(source: Source) -> Iterator[Job]:
    """Only GitHub's files are split."""
    excluded = {
        line
        for match in _EXCLUDED.finditer(source.code)
        for line in range(source.line_at(match.start()), source.line_at(match.end()))
    }
    lines = [line for line in range(1, len(source.lines) + 1) if line not in excluded]
    top = re.search(r"^jobs:\s*\n( +)", source.code, re.MULTILINE) if source.file.startswith(".github/") else None
    if not top:
        yield Job(source, "", lines, [])
        return
    heads = re.compile(rf"^{top[1]}([\w-]+):", re.MULTILINE).finditer(source.code, top.start())
    starts = [(source.line_at(match.start()), match[1]) for match in heads]
    for (first, name), (end, _) in pairwise([*starts, (len(source.lines) + 1, "")]):
        yield Job(source, name, [first, *(line for line in lines if first < line < end)], range(1, starts[0][0]))


def _weight(job: Job) -> Weight:
    file, name = words_of(job.source.file.rpartition("/")[2]), words_of(job.name)
    builds_packages = bool(name & PACKAGE_WORDS or (file & PACKAGE_WORDS and "build" in name))
    has_command = bool(_PACKAGES.search(job.text) or _BUILDS_WHEELS.search(job.own_text))
    if name & _CHECKING and "build" not in name:
        return Weight.ASIDE
    if file & _CHECKING and not file & {"build", *RELEASE_WORDS} and not builds_packages:
        return Weight.ASIDE
    only_uploads = name & {"upload", *RELEASE_WORDS} and "download-artifact" in job.own_text and not has_command
    if only_uploads and "build" not in name:
        return Weight.ASIDE
    if (file | name) & _OTHER_PRODUCTS and not name & PACKAGE_WORDS:
        return Weight.BUILD_JOB
    releases = "nightly" not in file and (file & RELEASE_WORDS or _PUBLISHES.search(job.source.lowered))
    if builds_packages or has_command:
        return Weight.RELEASE_JOB if releases else Weight.PACKAGE_JOB
    return Weight.RELEASE_BUILD_JOB if releases else Weight.BUILD_JOB
