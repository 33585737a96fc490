"""`matrixgen verify`: built packages against their targets."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from matrixgen.binaries.arguments import named_paths, with_packages
from matrixgen.binaries.contents import Contents
from matrixgen.checks.built import budget_of, check_file, unit_remark
from matrixgen.checks.findings import fails, merged
from matrixgen.checks.matching import is_parent, match_target
from matrixgen.checks.waivers import apply_waivers
from matrixgen.cli.findings import add_format, print_findings
from matrixgen.cli.output import printable
from matrixgen.cli.policies import add_policy_option, load_one
from matrixgen.cli.reading import add_limit, read_files
from matrixgen.errors import InputError, Place, Problem
from matrixgen.files.paths import shown
from matrixgen.policy.project import Project, Target
from matrixgen.units import format_size

Match = tuple[Contents, Target | None]  # A parent NuGet package has no target.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a package, a library, a folder or a pattern")
    add_policy_option(parser)
    parser.add_argument("--target", metavar="ID", help="the target of every file (default: found from each file)")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    add_limit(parser)
    add_format(parser)


def run(args: argparse.Namespace) -> int:
    project = load_one(args.policy)
    wanted = None if args.target is None else project.target(args.target).id
    matches = _match(project, read_files(with_packages(named_paths(args.files)), args.max_expanded), wanted)
    if wanted and not any(target for _, target in matches) and not all(Path(name).is_file() for name in args.files):
        cause = f"there is no package for {wanted} here, only the parent NuGet package"
        raise InputError.at(Place(args.files[0]), cause, "check that the build made one")

    found = [finding for contents, target in matches if target for finding in check_file(target, contents)]
    findings = merged(apply_waivers(project, found))
    if args.format not in ("json", "markdown"):
        for contents, target in matches:
            for line in (_heading(contents, target), *(f"  note: {note}" for note in _notes(contents, target))):
                print(printable(line))
        print()
    print_findings(findings, args.format, files=[_file_fields(*match) for match in matches])
    return int(fails(findings, args.strict))


def _match(project: Project, files: Sequence[Contents], wanted: str | None) -> list[Match]:
    matches: list[Match] = []
    problems: list[Problem] = []
    for contents in files:
        try:
            if contents.kind == "folder" and not contents.libraries:
                cause = "there is no package or library in this folder"
                raise InputError.at(Place(shown(contents.path)), cause, "check that the build left a .whl or .nupkg")
            parent = is_parent(project, contents)
            matches.append((contents, None if parent else match_target(project, contents, wanted)))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return matches


def _heading(contents: Contents, target: Target | None) -> str:
    budget = target and budget_of(target, contents)
    size = format_size(contents.bytes) + (f" of {format_size(budget)}" if budget else "")
    return f"{shown(contents.path)}  {target.id if target else 'parent package, no binaries'}  {size}"


def _notes(contents: Contents, target: Target | None) -> list[str]:
    """Over the budget, the remark on units is part of the finding."""
    remark = target and contents.bytes <= (target.budget or 0) and unit_remark(target, contents)
    return [*contents.notes, *([remark] if remark else [])]


def _file_fields(contents: Contents, target: Target | None) -> dict[str, object]:
    return {
        "path": shown(contents.path),
        "target": target and target.id,
        "bytes": contents.bytes,
        "budget_bytes": target and budget_of(target, contents),
        "notes": _notes(contents, target),
    }
