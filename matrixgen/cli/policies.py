"""Loading the policies that a command names, and gathering their findings from every layer."""

import argparse
from collections.abc import Iterable, Sequence

from matrixgen.checks.findings import Finding
from matrixgen.errors import BadValueError, suggest, try_all
from matrixgen.policy.find import find_policies
from matrixgen.policy.load import load_project
from matrixgen.policy.project import Project, Target
from matrixgen.render.findings import all_findings
from matrixgen.sizing.sizes_file import load_measurements

WHICH = "default: matrixgen.toml, else policies/*.toml, from here upward"


def add_policies(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="*", metavar="POLICY", help=f"policy files ({WHICH})")


def add_policy_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", metavar="POLICY", help=f"the policy file ({WHICH})")


def load_all(given: Sequence[str]) -> list[Project]:
    """Load every policy, and report the mistakes of all of them at once."""
    return try_all(load_project, find_policies(given))


def choose_targets(projects: Sequence[Project], name: str | None) -> dict[Project, list[Target]]:
    """Every target, or with `--target` only the policies that have that one."""
    if name is None:
        return {project: list(project.targets) for project in projects}
    wanted = name.strip().lower()
    chosen = {project: [target] for project in projects for target in project.targets if target.id == wanted}
    if not chosen:
        names = [target.id for project in projects for target in project.targets]
        raise BadValueError(f"there is no target {name!r}", suggest(name, names))
    return chosen


def load_targets(policy: str | None, name: str | None) -> dict[Project, list[Target]]:
    return choose_targets(load_all([policy] if policy else []), name)


def findings_of(project: Project, more: Iterable[Finding] = ()) -> list[Finding]:
    return all_findings(project, load_measurements(project), more)
