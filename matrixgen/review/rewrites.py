"""Which of the user's own files a change of the policy will rewrite, through its `[[sync]]` entries."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from matrixgen.errors import InputError
from matrixgen.policy.project import Project
from matrixgen.render.sync.edits import entries_by_file, entries_of, read_file
from matrixgen.render.sync.entries import Entry, decoded, synced, wanted_edits


class Rewrite(NamedTuple):
    file: str
    targets: tuple[str, ...]
    refusal: str = ""  # Why `render` will stop at this file.


def rewrites(old: Project | None, new: Project | None) -> Iterator[Rewrite]:
    """Both policies are tried on today's files, so the answer is the same before and after `render`."""
    if not new or not new.policy.sync:
        return
    before = entries_by_file(entries_of(old), new.root) if old and old.policy.sync else {}
    for name, entries in sorted(entries_by_file(entries_of(new), new.root).items()):
        targets = tuple(dict.fromkeys(target.id for entry in entries for target in entry.targets))
        try:
            data = read_file(new.root, name)
            source = decoded(data, name)
            wanted = wanted_edits(source, entries)
            # The old entries may no longer find their places in a file that is rendered already.
            with suppress(InputError):
                if wanted == wanted_edits(source, before.get(name, [])):
                    continue
            synced(data, entries, name)
        except InputError as error:
            if not _failed_alike(new, name, before.get(name, []), error):
                yield Rewrite(name, targets, error.problems[0].cause)
        else:
            yield Rewrite(name, targets)


def _failed_alike(project: Project, name: str, entries: Sequence[Entry], error: InputError) -> bool:
    """An entry that was broken before is no news."""
    try:
        synced(read_file(project.root, name), entries, name)
    except InputError as earlier:
        return str(earlier) == str(error)
    return False
