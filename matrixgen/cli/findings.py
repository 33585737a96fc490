"""Printing findings."""

import argparse
from collections import Counter
from collections.abc import Sequence

from matrixgen.checks.findings import ERROR, WAIVED, WARNING, Finding
from matrixgen.cli.output import counted, diagnostic, place_fields, print_json

_MOST_TARGETS = 3


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print (default: text)")


def finding_fields(finding: Finding) -> dict[str, object]:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "subject": finding.subject,
        "targets": list(finding.targets),
        "message": finding.message,
        **place_fields(finding.place),
        "help": finding.help,
        "reason": finding.reason or None,
    }


def finding_text(finding: Finding) -> str:
    shown, rest = finding.targets[:_MOST_TARGETS], finding.targets[_MOST_TARGETS:]
    targets = ", ".join(shown) + (f" and {len(rest)} more" if rest else "")
    heading = f"{finding.severity}[{finding.rule}] {finding.place or ''}  {targets}".rstrip()
    if finding.severity == WAIVED:
        return diagnostic(heading, f"{finding.message} Waived: {' '.join(finding.reason.split())}", None, "")
    return diagnostic(heading, finding.message, finding.place, finding.help)


def summary(findings: Sequence[Finding]) -> str:
    count = Counter(finding.severity for finding in findings)
    waived = f", {count[WAIVED]} waived" * bool(count[WAIVED])
    return f"{counted(count[ERROR], 'error')}, {counted(count[WARNING], 'warning')}{waived}"


def print_findings(findings: Sequence[Finding], form: str, **more_json: object) -> None:
    if form == "json":
        print_json({"findings": list(map(finding_fields, findings)), **more_json})
        return
    for finding in findings:
        print(finding_text(finding), end="\n\n")
    print(summary(findings))
