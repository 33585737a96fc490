"""What a repository says about its releases, each part with its weight."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matrixgen.adopt.builds import Build, builds_of, is_known
from matrixgen.adopt.labels import words_of
from matrixgen.adopt.pipelines import PACKAGE_WORDS, RELEASE_WORDS, Job, Weight, cuda_jobs, is_pipeline
from matrixgen.adopt.tree import is_program, is_test, is_vendored
from matrixgen.adopt.values import Value
from matrixgen.cuda.versions import Version

_ASIDE = re.compile(
    r"(?:^|/)\.?(?:examples?|samples?|demos?|tutorials?|bench\w*|devcontainer|experimental|contrib|[\w-]*[-_]tests)/"
    r"|/.*/setup\.py$",  # That of a package inside the package.
    re.IGNORECASE,
)


def _is_about_packages(path: str) -> bool:
    return bool(words_of(path) & (RELEASE_WORDS | PACKAGE_WORDS))


@dataclass(frozen=True)
class Evidence:
    root: Path
    found: Sequence[Value]
    all_paths: Sequence[str]

    @cached_property
    def paths(self) -> list[str]:
        """The project's own files, the shallowest first, without its tests and examples."""
        own = (path for path in self.all_paths if not (is_test(path) or is_vendored(path) or _ASIDE.search(path)))
        return sorted(own, key=lambda path: (path.count("/"), path))

    @cached_property
    def packaging_files(self) -> list[str]:
        """The scripts that the packaging jobs run, and then those whose paths speak of packages."""
        jobs = (job for job in self.jobs if job.weight >= Weight.PACKAGE_JOB)
        run = [script.file for job in jobs for script in job.named]
        named = [path for path in self.paths if _is_about_packages(path)]
        return [path for path in dict.fromkeys(run + named) if path.endswith((".sh", ".bash", ".bat", ".ps1"))]

    @cached_property
    def values(self) -> list[Value]:
        return [value for value in self.found if not is_test(value.place.file) and not is_vendored(value.place.file)]

    @cached_property
    def _all_jobs(self) -> list[Job]:
        return cuda_jobs(self.root, self.all_paths)

    @cached_property
    def toolkits(self) -> list[Value]:
        return [value for value in self.values if value.kind == "cuda" and is_known(value.version)]

    @cached_property
    def builds(self) -> list[Build]:
        """Those that make the packages, or else those nearest to it. The weightiest come first."""
        jobs = sorted((job for job in self._all_jobs if job.weight > Weight.ASIDE), key=lambda job: -job.weight)
        builds = [build for job in jobs for build in builds_of(job, jobs, self.toolkits)]
        builds = [build for build in builds if build.surely_uses_cuda] or builds
        # The jobs that pack may not tell the toolkit. Then those that compile count too.
        top = next((build.job.weight for build in builds if build.toolkits), None)
        least = min(top or (jobs[0].weight if jobs else Weight.BUILD_JOB), Weight.PACKAGE_JOB)
        return [build for build in builds if build.job.weight >= least]

    @cached_property
    def jobs(self) -> list[Job]:
        return list(dict.fromkeys(build.job for build in self.builds))

    @cached_property
    def _job_weights(self) -> dict[tuple[str, int], Weight]:
        """By file and line, where line 0 stands for the whole of a script."""
        weights: dict[tuple[str, int], Weight] = {}
        for job in sorted(self._all_jobs, key=lambda job: job.weight):
            weights |= {(job.source.file, line): job.weight for line in job.lines}
            if job.weight > Weight.BUILD_FILE:
                scripts = (*job.scripts, *job.planning_scripts)
                weights |= {(script.file, 0): job.weight for script in scripts if not is_pipeline(script.file)}
        return weights

    def weight(self, value: Value) -> Weight:
        file = value.place.file
        if value.in_docs:
            return Weight.DOCS
        if _ASIDE.search(file) or is_program(file):
            return Weight.ASIDE
        if by_job := self._job_weights.get((file, value.place.line)) or self._job_weights.get((file, 0)):
            return by_job
        if is_pipeline(file) and file.startswith(".github/"):
            return Weight.ASIDE
        return Weight.PACKAGE_FILE if _is_about_packages(file) else Weight.BUILD_FILE

    def is_for(self, value: Value, platform: str, cuda: Version) -> bool:
        """False for a value in a job that builds only other platforms or toolkits."""
        place = value.place
        around = [one for one in self.builds if one.job.source.file == place.file and place.line in one.job.own]
        return not around or any(build.covers(platform, cuda) for build in around)

    def weightiest(self, values: Iterable[Value]) -> list[Value]:
        listed = list(values)
        top = max(map(self.weight, listed), default=None)
        return [value for value in listed if self.weight(value) == top]
