"""Printing what render found on disk, and what it did about it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from matrixgen.cli.annotations import SERVICES
from matrixgen.cli.markdown import code, item, print_markdown, prose
from matrixgen.cli.output import counted, print_annotation, print_problem, printable
from matrixgen.errors import Place, Problem
from matrixgen.files.paths import shown
from matrixgen.files.text import decode_loosely
from matrixgen.policy.project import Project
from matrixgen.render.banner import has_banner
from matrixgen.render.drift import CURRENT, EDITED, FOREIGN, KEPT, MISSING, OBSOLETE, OUTDATED, STRAY, Drift, Entry
from matrixgen.render.manifest import MANIFEST, as_checked_in

_MOST_DIFF_LINES = 12
_MOST_DIFFS = 10
_DRIFT = {
    MISSING: "is missing",
    OUTDATED: "is out of date",
    EDITED: "was edited by hand",
    FOREIGN: "was not written by matrixgen",
    OBSOLETE: "is no longer generated",
    KEPT: "is no longer generated, and was edited by hand",
    STRAY: "is no longer generated, and is not in the manifest; `render --force` removes it",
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
    if len(lines) > _MOST_DIFF_LINES:
        lines[_MOST_DIFF_LINES:] = [f"... and {len(lines) - _MOST_DIFF_LINES} more lines"]
    return [f"    {line[:200]}" for line in lines]


def print_drift(changes: Sequence[Entry], form: str) -> None:
    verdict = f"{counted(len(changes), 'file')} would change; run `matrixgen render`" if changes else "no drift"
    if form == "markdown":
        print_markdown([*(item("drift", [code(shown(one.path))], prose(_state(one))) for one in changes), "", verdict])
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


def print_refusals(blocked: Sequence[Entry], form: str) -> None:
    for entry in blocked:
        if entry.status == EDITED:
            way = "move the change into the policy or a template"
        elif _is_unlisted(entry):
            way = "the manifest is lost, or another policy wrote the file"
        else:
            way = "move the file away, or give the output another path"
        advice = f"{way}; `render --check` shows the difference, and `render --force` overwrites the file"
        cause = f"This file {_state(entry)}, so render writes nothing."
        print_problem(Problem(cause, advice, Place(shown(entry.path))), "error", form)


def file_fields(entries: Sequence[Entry]) -> list[dict[str, str]]:
    return [{"path": shown(entry.path), "status": entry.status} for entry in entries]


def _remarks(entries: Sequence[Entry], force: bool) -> Iterator[str]:
    """A line for each file that was, or may have been, somebody's own work, and for each folder that was given up."""
    for entry in entries:
        if entry.status in (EDITED, FOREIGN):
            yield f"overwrote {shown(entry.path)}, which {_state(entry)}"
        elif entry.status == KEPT or (entry.status == STRAY and not force):
            yield f"kept {shown(entry.path)}, which {_state(entry)}"
        elif entry.status == STRAY:
            yield f"removed {shown(entry.path)}, which is no longer generated"
        elif entry.status == OBSOLETE and entry.path.name == MANIFEST:
            yield f"removed the earlier output in {shown(entry.path.parent)}/"


def print_written(project: Project, drift: Drift, force: bool) -> None:
    count = Counter(entry.status for entry in drift.entries)
    written = count[MISSING] + count[OUTDATED] + count[EDITED] + count[FOREIGN]
    summary = f"{project.document.name}: {counted(written, 'file')} written, {count[CURRENT]} unchanged"
    if removed := count[OBSOLETE] + (count[STRAY] if force else 0):
        summary += f", {removed} removed"
    for line in (*_remarks(drift.entries, force), summary):
        print(printable(line))
    ci = project.policy.ci
    if (ci.github.path or ci.azure.path) and not ci.matrixgen and written:
        print("  note: set ci.matrixgen, or the CI variable MATRIXGEN_REQUIREMENT, so that CI can install matrixgen")
