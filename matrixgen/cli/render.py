import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from matrixgen.checks.findings import WAIVED, Finding, fails
from matrixgen.cli.findings import add_format, print_findings
from matrixgen.cli.output import counted, diagnostic, printable
from matrixgen.cli.policies import add_policies, findings_of, load_all
from matrixgen.errors import InputError, Place
from matrixgen.files.atomic import locked
from matrixgen.files.paths import shown
from matrixgen.policy.project import Project
from matrixgen.render.manifest import as_checked_in
from matrixgen.render.outputs import render_files
from matrixgen.render.plan import CURRENT, EDITED, FOREIGN, KEPT, MISSING, OBSOLETE, OUTDATED, Entry, Plan, make_plan
from matrixgen.render.shadows import read_shadows
from matrixgen.render.writer import apply_plan

_MOST_DIFF_LINES = 12
_MOST_DIFFS = 10
_DRIFT = {
    MISSING: "is missing",
    OUTDATED: "is out of date",
    EDITED: "was edited by hand",
    FOREIGN: "was not written by matrixgen",
    OBSOLETE: "is no longer generated",
    KEPT: "is no longer generated, and was edited by hand",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_policies(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing, and show what is out of date")
    mode.add_argument("--force", action="store_true", help="also overwrite files that were edited by hand")
    add_format(parser)


def _edits(rendered: dict[Project, dict[str, str]]) -> dict[Project, dict[str, bytes]]:
    if not any(project.policy.sync for project in rendered):
        return {}
    from matrixgen.render.sync.edits import read_edits

    return read_edits(rendered)


def _plans(rendered: dict[Project, dict[str, str]], force: bool) -> list[Plan]:
    edits = _edits(rendered)
    plans = [make_plan(project, files, edits.get(project, {}), force) for project, files in rendered.items()]
    owners: dict[Path, Project] = {}
    for project, plan in zip(rendered, plans, strict=True):
        for entry in (*plan.entries, plan.manifest):
            if entry.new and entry.status != KEPT and entry.path in owners:
                cause = f"both {owners[entry.path].document.name} and {project.document.name} write this file"
                raise InputError.at(Place(shown(entry.path)), cause, "give each output a path of its own")
            if entry.new:
                owners[entry.path] = project
    return plans


def _diff(entry: Entry) -> list[str]:
    import difflib

    old, new = (as_checked_in(data).splitlines() for data in (entry.old, entry.new))
    lines = [line for line in list(difflib.unified_diff(old, new, n=0))[2:] if not line.startswith("@@")]
    more = [f"... and {len(lines) - _MOST_DIFF_LINES} more lines"] * (len(lines) > _MOST_DIFF_LINES)
    return [printable(f"    {line[:200]}") for line in lines[:_MOST_DIFF_LINES] + more]


def _print_drift(changes: Sequence[Entry], plans: Sequence[Plan]) -> None:
    manifests = {plan.manifest.path for plan in plans}
    for index, entry in enumerate(changes):
        print(printable(f"drift: {shown(entry.path)} {_DRIFT[entry.status]}"))
        if entry.old and entry.new and index < _MOST_DIFFS and entry.path not in manifests:
            print(*_diff(entry), sep="\n")
    print(f"{counted(len(changes), 'file')} would change; run `matrixgen render`" if changes else "no drift")


def _print_refusals(blocked: Sequence[Entry]) -> None:
    advice = "move the change into the policy or a template; `render --check` shows it, and --force overwrites it"
    for entry in blocked:
        cause = f"This file {_DRIFT[entry.status]}, so nothing was written."
        print(diagnostic(f"error {shown(entry.path)}", cause, None, advice), end="\n\n", file=sys.stderr)


def _print_written(projects: Sequence[Project], plans: Sequence[Plan]) -> None:
    for project, plan in zip(projects, plans, strict=True):
        statuses = [entry.status for entry in plan.entries]
        for entry in plan.entries:
            if entry.status == KEPT:
                print(printable(f"kept {shown(entry.path)}, which {_DRIFT[KEPT]}"))
        written = sum(status not in (CURRENT, OBSOLETE, KEPT) for status in statuses)
        removed = f", {statuses.count(OBSOLETE)} removed" * (OBSOLETE in statuses)
        counts = f"{counted(written, 'file')} written, {statuses.count(CURRENT)} unchanged{removed}"
        print(printable(f"{project.document.name}: {counts}"))
        ci = project.policy.ci
        if (ci.github.path or ci.azure.path) and not ci.matrixgen and written:
            print(
                "  note: set ci.matrixgen, or the CI variable MATRIXGEN_REQUIREMENT, so that CI can install matrixgen"
            )


def _report(findings: Sequence[Finding], changes: Sequence[Entry], form: str) -> None:
    files = [{"path": shown(entry.path), "status": entry.status} for entry in changes]
    if form == "json":
        print_findings(findings, form, files=files)
    elif any(finding.severity != WAIVED for finding in findings):
        print_findings([finding for finding in findings if finding.severity != WAIVED], form)


def run(args: argparse.Namespace) -> int:
    projects = load_all(args.policies)
    findings = [finding for project in projects for finding in findings_of(project)]
    if fails(findings):
        _report(findings, [], args.format)
        return 1
    rendered = {project: render_files(project, read_shadows(project)) for project in projects}
    plans = _plans(rendered, args.force)
    with ExitStack() as locks:
        if not args.check and any(plan.changes for plan in plans):
            for root in sorted({project.root.resolve() for project in projects}):
                locks.enter_context(locked(root))
            plans = _plans(rendered, args.force)  # Another run may have written in the meantime.
        changes = [entry for plan in plans for entry in plan.changes]
        blocked = [entry for entry in changes if entry.status in (EDITED, FOREIGN) and not args.force]
        if not (args.check or blocked):
            for plan in plans:
                apply_plan(plan)
    _report(findings, changes, args.format)
    if blocked and not args.check:
        _print_refusals(blocked)
    elif args.format != "json":
        _print_drift(changes, plans) if args.check else _print_written(projects, plans)
    return int(bool(changes if args.check else blocked))
