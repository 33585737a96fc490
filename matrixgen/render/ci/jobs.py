"""The jobs of a release, before either service's syntax."""

import posixpath
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from matrixgen.errors import InputError, Place
from matrixgen.policy import machines, packages
from matrixgen.policy.project import Project, Target
from matrixgen.policy.values import ci_would_evaluate
from matrixgen.render import quoting
from matrixgen.render.scripts import needs_gcc_toolset, toolkit_key
from matrixgen.sizing.sizes_file import sizes_path

MAX_ROWS = 256
# matrixgen itself needs 3.11 or later, whatever the wheel is built for.
TOOL_PYTHON = "3.12"
DOTNET = "10.0.x"
DOWNLOADS = ".toolchain/downloads"
UNUSED_FOLDERS = ("/usr/local/lib/android", "/usr/local/.ghcup")


class Publication(NamedTuple):
    """One registry that packages go to."""

    id: str
    package: str
    url: str | None
    environment: str | None
    trusted: bool


class Job(NamedTuple):
    """Rows that share a machine and their steps. `model` is one of their targets, and speaks for all."""

    id: str
    model: Target
    publication: Publication | None
    rows: tuple[tuple[Target, str], ...]

    @property
    def shell(self) -> str:
        return "pwsh" if self.model.platform.os == "windows" else "bash"

    @property
    def caches(self) -> bool:
        return self.model.settings.toolchain.source == "redist"

    @property
    def artifact_prefix(self) -> str:
        return self.publication.id if self.publication else "build"


class Pipeline(NamedTuple):
    project: Project
    jobs: tuple[Job, ...]
    publications: tuple[Publication, ...]

    def matrixgen(self, *arguments: str) -> str:
        return " ".join(["bash", *map(quoting.bash, (self.project.out_path("ci/matrixgen.sh"), *arguments))])

    def script(self, job: Job, name: str, target: str, python: str) -> str:
        """The command for a row's setup or build script; `target` and `python` are the service's own variables."""
        folder = f"./{self.project.out_dir}"
        if job.shell == "pwsh":
            # The variables hold only letters, digits and punctuation that quoting leaves alone.
            path = quoting.powershell(f"{folder}/*/{name}.ps1")
            return f"& {target.join(path.rsplit('*', 1))} '{python}'"
        return f"bash {quoting.bash(folder)}/{target}/{name}.sh {python}"

    @property
    def diff(self) -> str:
        """A pull request is checked out as a merge commit, whose first parent is the base."""
        return self.matrixgen("diff", "--base", "HEAD^1", "--format", "markdown", "--policy", self.policy)

    @property
    def free_disk(self) -> str:
        return f"bash {quoting.bash(self.project.out_path('ci/free-disk.sh'))}"

    def verify(self, target: str, form: str) -> str:
        return f"{self.matrixgen('verify', '--format', form, '--policy', self.policy)} --target {target} dist/{target}"

    @property
    def policy(self) -> str:
        return "./" * self.project.policy_path.startswith("-") + self.project.policy_path

    @property
    def tags(self) -> list[str]:
        """Patterns of the tags that start a release."""
        versions = [target.settings.nuget.version for target in self.project.targets]
        return sorted({f"{version[1]}*" for version in versions if version and version[0] == "tag"}) or ["v*"]

    def watched(self, own_path: str) -> list[str]:
        """The files whose change in a pull request is worth a drift check and a diff."""
        policy, output = self.project.policy, self.project.policy.output
        folders = [f"{folder}/**" for folder in (self.project.out_dir, output.templates) if folder]
        sizes = sizes_path(Path(self.project.policy_path)).as_posix()
        moved = [] if own_path.startswith(f"{self.project.out_dir}/") else [own_path]
        paths = [self.project.policy_path, sizes, *folders, *moved, *(entry.path for entry in policy.sync)]
        return list(dict.fromkeys(map(posixpath.normpath, paths)))


def numbered(name: str, seen: Counter[str]) -> str:
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}-{seen[name]}"


def row_fields(target: Target, python: str, job: Job) -> dict[str, str]:
    return {"target": target.id, "python": python, **({"toolkit": toolkit_key(target)} if job.caches else {})}


def nuget_push(publication: Publication) -> str:
    """Pushes the packages under dist/ with $NUGET_API_KEY: each platform's first, so no parent lacks its children."""
    configured = "$(dotnet nuget list source --format short | awk '/^E/ { print $2; exit }')"
    return f"""\
set -euo pipefail
# A lone artifact may be downloaded without its own folder.
shopt -s nullglob globstar
packages=(dist/**/nuget-*-cu*/*.nupkg)
if ((${{#packages[@]}} == 0)); then echo "error: no package was downloaded" >&2; exit 1; fi
source={quoting.bash(publication.url) if publication.url else configured}
mkdir -p parents
for package in dist/**/nuget-parent/*.nupkg; do cp "$package" parents/; done
for package in "${{packages[@]}}" parents/*.nupkg; do
  dotnet nuget push "$package" --source "$source" --api-key "$NUGET_API_KEY"
done
"""


@lru_cache(maxsize=4)
def pipeline_of(project: Project) -> Pipeline:
    if ci_would_evaluate(project.policy_path):
        cause = "the CI services would evaluate part of this file's name"
        raise InputError.at(Place(project.document.name), cause, "rename it without $")
    seen: Counter[str] = Counter()
    publications: dict[object, Publication] = {}
    groups: dict[object, tuple[Publication | None, list[tuple[Target, str]]]] = {}
    for target in project.targets:
        registry, publication = target.registry, None
        if registry.enabled:
            where = (target.package, registry.url, registry.environment, machines.is_trusted(target))
            if where not in publications:
                publications[where] = Publication(
                    numbered("pypi" if target.package == "wheel" else "nuget", seen), *where
                )
            publication = publications[where]
        machine = (machines.runner(target), *machines.pool(target).items(), machines.container(target))
        steps = (target.settings.toolchain.source == "redist", packages.packs_nuget(target), publication)
        key = (target.package, target.platform, machine, target.settings.ci.timeout_minutes, steps)
        groups.setdefault(key, (publication, []))[1].extend((target, python) for python in packages.pythons(target))
    jobs = []
    for publication, rows in groups.values():
        for start in range(0, len(rows), MAX_ROWS):
            part = tuple(rows[start : start + MAX_ROWS])
            model = max((target for target, _ in part), key=needs_gcc_toolset)
            jobs.append(Job(numbered(f"{model.package}-{model.platform.name}", seen), model, publication, part))
    return Pipeline(project, tuple(jobs), tuple(publications.values()))
