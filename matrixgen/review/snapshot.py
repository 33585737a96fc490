"""A policy and its measurements at one moment: on disk, or in a git revision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from matrixgen.checks.findings import Finding
from matrixgen.errors import InputError, Problem
from matrixgen.files.paths import shown
from matrixgen.files.text import decode
from matrixgen.policy import document
from matrixgen.policy.load import load_project, parse_project
from matrixgen.policy.project import Project, Target
from matrixgen.render.findings import all_findings
from matrixgen.review.git import Commit
from matrixgen.sizing import sizes_file
from matrixgen.sizing.estimate import Estimate, estimate
from matrixgen.sizing.measurements import Measurement


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Without a project the policy does not exist there, or else `problems` says why it does not load."""

    name: str
    project: Project | None = None
    measurements: Sequence[Measurement] = ()
    problems: Sequence[Problem] = ()

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.project.targets if self.project else ()

    @property
    def state(self) -> str:
        return "loaded" if self.project else "invalid" if self.problems else "absent"

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return {target.id: size for target in self.targets if (size := estimate(target, self.measurements))}

    def size(self, target: Target) -> int | None:
        return self.estimates[target.id].bytes if target.id in self.estimates else None

    @cached_property
    def findings(self) -> list[Finding]:
        return all_findings(self.project, self.measurements) if self.project else []


def on_disk(path: Path) -> Snapshot:
    snapshot = Snapshot(shown(path))
    try:
        project = load_project(path)
        snapshot = replace(snapshot, project=project)
        return replace(snapshot, measurements=sizes_file.load_measurements(project))
    except InputError as error:
        return replace(snapshot, problems=error.problems)


def in_commit(commit: Commit, path: Path) -> Snapshot:
    snapshot = Snapshot(commit.label(path))
    if not commit.has(path):
        return snapshot
    sizes_path = sizes_file.sizes_path(path)
    try:
        text = decode(commit.read(path, document.MAX_BYTES), snapshot.name)
        snapshot = replace(snapshot, project=parse_project(text, path, snapshot.name))
        if not commit.has(sizes_path):
            return snapshot
        text = decode(commit.read(sizes_path, sizes_file.MAX_BYTES), commit.label(sizes_path))
        return replace(snapshot, measurements=sizes_file.parse_measurements(text, commit.label(sizes_path)))
    except InputError as error:
        return replace(snapshot, problems=error.problems)
