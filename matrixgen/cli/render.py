import argparse
from collections.abc import Sequence

from matrixgen.checks.findings import WAIVED, Finding, fails
from matrixgen.cli.drift import print_drift, print_refusals, print_written
from matrixgen.cli.findings import add_format, print_findings
from matrixgen.cli.policies import add_policies, findings_of, load_all
from matrixgen.files.paths import shown
from matrixgen.render.plan import Entry
from matrixgen.render.run import compare, write


def configure(parser: argparse.ArgumentParser) -> None:
    add_policies(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing, and show what is out of date")
    mode.add_argument("--force", action="store_true", help="also overwrite files that were edited by hand")
    add_format(parser)


def _report(findings: Sequence[Finding], changes: Sequence[Entry], form: str) -> None:
    if form == "json":
        print_findings(findings, form, files=[{"path": shown(entry.path), "status": entry.status} for entry in changes])
    elif open_findings := [finding for finding in findings if finding.severity != WAIVED]:
        print_findings(open_findings, form)


def run(args: argparse.Namespace) -> int:
    projects = load_all(args.policies)
    findings = [finding for project in projects for finding in findings_of(project)]
    if fails(findings):
        _report(findings, [], args.format)
        return 1
    plans = compare(projects) if args.check else write(projects, args.force)
    changes = [entry for plan in plans for entry in plan.changes]
    _report(findings, changes, args.format)
    if args.check:
        if args.format != "json":
            print_drift(changes, args.format)
        return int(bool(changes))
    if not args.force and (blocked := [entry for plan in plans for entry in plan.blocked]):
        print_refusals(blocked)
        return 1
    if args.format != "json":
        print_written(projects, plans)
    return 0
