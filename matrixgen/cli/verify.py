"""`matrixgen verify`: built packages against their targets."""

import argparse
from pathlib import Path

from matrixgen.binaries.arguments import named_paths, with_packages
from matrixgen.binaries.contents import Contents
from matrixgen.checks.built import budget_of, check_file, unit_remark
from matrixgen.checks.findings import fails, merged
from matrixgen.checks.matching import Match, match_files
from matrixgen.checks.waivers import apply_waivers
from matrixgen.cli.findings import add_format, print_findings
from matrixgen.cli.output import printable
from matrixgen.cli.policies import add_policy_option, load_targets
from matrixgen.cli.reading import add_limit, read_files
from matrixgen.errors import InputError, Place
from matrixgen.files.paths import shown
from matrixgen.policy.project import Target
from matrixgen.units import exact_size, format_size


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a package, a library, a folder or a pattern")
    add_policy_option(parser)
    parser.add_argument("--target", metavar="ID", help="the target of every file (default: found from each file)")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    add_limit(parser)
    add_format(parser)


def run(args: argparse.Namespace) -> int:
    projects = list(load_targets(args.policy, args.target))
    files = read_files(with_packages(named_paths(args.files)), args.max_expanded)
    matches = match_files(projects, files, args.target)
    if (
        args.target
        and not any(match.target for match in matches)
        and not all(Path(name).is_file() for name in args.files)
    ):
        cause = f"there is no package for {args.target} here, only the parent NuGet package"
        raise InputError.at(Place(args.files[0]), cause, "check that the build made one")

    findings = merged(
        finding
        for contents, project, target in matches
        if target
        for finding in apply_waivers(project, check_file(target, contents))
    )
    if args.format not in ("json", "markdown"):
        for contents, _, target in matches:
            for line in (_heading(contents, target), *(f"  note: {note}" for note in _notes(contents, target))):
                print(printable(line))
        print()
    print_findings(findings, args.format, files=list(map(_file_fields, matches)))
    return int(fails(findings, args.strict))


def _heading(contents: Contents, target: Target | None) -> str:
    budget = target and budget_of(target, contents)
    size = format_size(contents.bytes) + (f" of {exact_size(budget)}" if budget else "")
    return f"{shown(contents.path)}  {target.id if target else 'parent package, no binaries'}  {size}"


def _notes(contents: Contents, target: Target | None) -> list[str]:
    """Over the budget, the remark on units is part of the finding."""
    remark = target and contents.bytes <= (target.budget or 0) and unit_remark(target, contents)
    return [*contents.notes, *([remark] if remark else [])]


def _file_fields(match: Match) -> dict[str, object]:
    contents, project, target = match
    return {
        "path": shown(contents.path),
        "policy": project.document.name,
        "target": target and target.id,
        "bytes": contents.bytes,
        "budget_bytes": target and budget_of(target, contents),
        "notes": _notes(contents, target),
    }
