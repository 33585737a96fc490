"""Loading the policies that a command names, and gathering their findings from every layer."""

import argparse
from collections.abc import Iterable, Sequence

from matrixgen.checks.findings import Finding
from matrixgen.errors import InputError, Problem
from matrixgen.files.paths import shown
from matrixgen.policy.find import find_policies
from matrixgen.policy.load import load_project
from matrixgen.policy.project import Project
from matrixgen.render.findings import all_findings
from matrixgen.sizing.measurements import load_measurements

WHICH = "default: matrixgen.toml, else policies/*.toml, from here upward"


def add_policies(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="*", metavar="POLICY", help=f"policy files ({WHICH})")


def add_policy_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--policy", metavar="POLICY", help=f"the policy file ({WHICH})")


def load_all(given: Sequence[str]) -> list[Project]:
    """Load every policy, and report the mistakes of all of them at once."""
    projects = []
    problems: list[Problem] = []
    for path in find_policies(given):
        try:
            projects.append(load_project(path))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return projects


def load_one(given: str | None) -> Project:
    paths = find_policies([given] if given else [])
    if len(paths) > 1:
        raise InputError.at(None, "this command takes one policy", f"name one of {', '.join(map(shown, paths))}")
    return load_project(paths[0])


def findings_of(project: Project, more: Iterable[Finding] = ()) -> list[Finding]:
    return all_findings(project, load_measurements(project), more)
