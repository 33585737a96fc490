import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matrixgen.adopt.faults import findings_of
from matrixgen.adopt.scan import scan
from matrixgen.adopt.tree import our_policies_in
from matrixgen.adopt.values import NOUNS, Value, difference, groups, most_similar, short_list
from matrixgen.checks.findings import Finding, fails
from matrixgen.cli.annotations import SERVICES
from matrixgen.cli.findings import add_format, print_findings
from matrixgen.cli.output import counted, place_fields, printable
from matrixgen.cli.policies import load_all
from matrixgen.files.paths import shown
from matrixgen.policy.find import absolute

_LONGEST_TEXT = 80


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", nargs="?", default=".", metavar="DIR", help="the folder to read (default: this one)")
    policy = parser.add_mutually_exclusive_group()
    policy.add_argument("--policy", metavar="POLICY", help="compare with this policy (default: any from DIR upward)")
    policy.add_argument("--no-policy", action="store_true", help="compare with no policy")
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="PATTERN", help="skip these paths, written as in .gitignore"
    )
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    add_format(parser)


def run(args: argparse.Namespace) -> int:
    root = absolute(Path(args.dir))
    nearest = next(filter(None, map(our_policies_in, (root, *root.parents))), [])
    given = [] if args.no_policy else [args.policy] if args.policy else list(map(str, nearest))
    projects = load_all(given) if given else []
    found = scan(root, args.exclude, [*nearest, *(project.path for project in projects)])
    findings = findings_of(found.values, projects, root)
    for path, reason in found.unread:
        print(printable(f"not read: {path}: {reason}"), file=sys.stderr)
    if args.format == "text":
        for kind in NOUNS:
            _print_groups(groups(found.values, kind))
        print(f"{counted(len(found.values), 'value')} in {counted(found.files_read, 'file')} read", end="\n\n")
    if args.format in SERVICES:
        findings = [_from_here(finding, root) for finding in findings]
    print_findings(findings, args.format, values=list(map(_fields, found.values)))
    return int(fails(findings, args.strict))


def _from_here(finding: Finding, root: Path) -> Finding:
    """An annotation finds its file from the current directory, not from the folder that was scanned."""
    place = finding.place
    return replace(finding, place=place and replace(place, file=shown(root / place.file)))


def _fields(value: Value) -> dict[str, object]:
    return {
        **place_fields(value.place),
        "kind": value.kind,
        "text": value.text,
        "value": value.value,
        "name": value.name or None,
    }


def _print_groups(grouped: Sequence[Sequence[Value]]) -> None:
    firsts = [values[0] for values in grouped]
    for index, values in enumerate(grouped):
        first = values[0]
        print(f"List {index + 1}: {short_list(first.codes)}" if first.codes else f"{NOUNS[first.kind]} {first.value}")
        if (similar := most_similar(first, firsts[:index])) is not None:
            print(f"  (compared with list {similar + 1}, it {difference(first.codes, firsts[similar].codes)})")
        for value in values:
            text = f"{value.name} = {value.text}" if value.name else value.text
            print(printable(f"  {value.place}  {text[:_LONGEST_TEXT]}{' ...' * (len(text) > _LONGEST_TEXT)}"))
        print()
