"""Printing what render found on disk, and what it did about it."""

import sys
from collections.abc import Sequence

from matrixgen.cli.annotations import SERVICES
from matrixgen.cli.output import counted, diagnostic, print_annotation, printable
from matrixgen.errors import Place
from matrixgen.files.paths import shown
from matrixgen.files.text import decode_loosely
from matrixgen.policy.project import Project
from matrixgen.render.banner import has_banner
from matrixgen.render.leftovers import earlier_folders
from matrixgen.render.manifest import MANIFEST, as_checked_in
from matrixgen.render.plan import CURRENT, EDITED, FOREIGN, KEPT, MISSING, OBSOLETE, OUTDATED, Entry, Plan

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


def _is_unlisted(entry: Entry) -> bool:
    """Whether a foreign file says that it is ours, which only the manifest could confirm."""
    return entry.status == FOREIGN and has_banner(as_checked_in(entry.old))


def _state(entry: Entry) -> str:
    return "has matrixgen's banner but is not in the manifest" if _is_unlisted(entry) else _DRIFT[entry.status]


def _diff(entry: Entry) -> list[str]:
    import difflib

    old, new = (decode_loosely(data).splitlines() for data in (entry.old, entry.new))
    lines = [line for line in list(difflib.unified_diff(old, new, n=0))[2:] if not line.startswith("@@")]
    more = [f"... and {len(lines) - _MOST_DIFF_LINES} more lines"] * (len(lines) > _MOST_DIFF_LINES)
    return [f"    {line[:200]}" for line in lines[:_MOST_DIFF_LINES] + more]


def print_drift(changes: Sequence[Entry], form: str) -> None:
    verdict = f"{counted(len(changes), 'file')} would change; run `matrixgen render`" if changes else "no drift"
    if form == "markdown":
        from matrixgen.cli.markdown import code, item, print_markdown

        print_markdown([*(item("drift", [code(shown(one.path))], _state(one)) for one in changes), "", verdict])
        return
    for index, entry in enumerate(changes):
        in_full = entry.old and entry.new and index < _MOST_DIFFS and entry.path.name != MANIFEST
        lines = [f"drift: {shown(entry.path)} {_state(entry)}", *(_diff(entry) if in_full else ())]
        text = "\n".join(map(printable, lines))
        if form in SERVICES:
            print_annotation(form, "error", "drift", Place(shown(entry.path)), text)
        else:
            print(text)
    print(verdict)


def print_refusals(blocked: Sequence[Entry]) -> None:
    for entry in blocked:
        reason = "move the change into the policy or a template"
        if _is_unlisted(entry):
            reason = "output.dir has changed, the manifest is lost, or another policy wrote it"
        advice = f"{reason}; `render --check` shows the difference, and --force overwrites the file"
        cause = f"This file {_state(entry)}, so nothing was written."
        print(diagnostic(f"error {shown(entry.path)}", cause, None, advice), end="\n\n", file=sys.stderr)


def print_written(projects: Sequence[Project], plans: Sequence[Plan]) -> None:
    for project, plan in zip(projects, plans, strict=True):
        statuses = [entry.status for entry in plan.entries]
        for entry in plan.entries:
            if entry.status == KEPT:
                print(printable(f"kept {shown(entry.path)}, which {_DRIFT[KEPT]}"))
        written = sum(status not in (CURRENT, OBSOLETE, KEPT) for status in statuses)
        removed = f", {statuses.count(OBSOLETE)} removed" * (OBSOLETE in statuses)
        counts = f"{counted(written, 'file')} written, {statuses.count(CURRENT)} unchanged{removed}"
        print(printable(f"{project.document.name}: {counts}"))
        for folder in earlier_folders(project) if plan.manifest.status == MISSING else ():
            print(printable(f"  note: {shown(folder)}/ holds earlier output, which is no longer kept current"))
        ci = project.policy.ci
        if (ci.github.path or ci.azure.path) and not ci.matrixgen and written:
            print(
                "  note: set ci.matrixgen, or the CI variable MATRIXGEN_REQUIREMENT, so that CI can install matrixgen"
            )
