import argparse

from matrixgen.checks.findings import fails
from matrixgen.cli.findings import add_format, print_findings
from matrixgen.cli.policies import add_policies, findings_of, load_all


def configure(parser: argparse.ArgumentParser) -> None:
    add_policies(parser)
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    add_format(parser)


def run(args: argparse.Namespace) -> int:
    findings = [finding for project in load_all(args.policies) for finding in findings_of(project)]
    print_findings(findings, args.format)
    return int(fails(findings, args.strict))
