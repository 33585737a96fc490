"""Compare what a project renders to with what is on disk."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from matrixgen.errors import BadValueError, InputError, Place
from matrixgen.files.paths import inside, project_path, shown
from matrixgen.files.text import read_bytes, read_text
from matrixgen.policy.project import Project
from matrixgen.render import manifest as manifests
from matrixgen.render.banner import has_banner
from matrixgen.render.ci import actions, github
from matrixgen.render.manifest import MANIFEST, Manifest, NewerManifestError, as_checked_in, digest

_MAX_BYTES = 64 * 2**20

# What render finds at a path. It writes the first two, and the next two only with --force.
MISSING, OUTDATED, EDITED, FOREIGN = "missing", "outdated", "edited", "foreign"
# Files that the policy no longer gives: removed, or kept because somebody edited them.
OBSOLETE, KEPT = "obsolete", "kept"
CURRENT = "current"


class Entry(NamedTuple):
    name: str
    path: Path
    status: str
    old: bytes = b""
    new: bytes = b""


class Plan(NamedTuple):
    root: Path
    entries: tuple[Entry, ...]
    manifest: Entry
    # The manifest to leave while the files are being replaced.
    unfinished: Manifest

    @property
    def changes(self) -> list[Entry]:
        return [entry for entry in (*self.entries, self.manifest) if entry.status != CURRENT]

    @property
    def blocked(self) -> list[Entry]:
        """The files that only --force overwrites."""
        return [entry for entry in self.entries if entry.status in (EDITED, FOREIGN)]


def _locate(project: Project, name: str) -> Path:
    """A link at the path itself is a foreign file, to be replaced rather than written through."""
    try:
        real = inside(project.root, name)
        folder, last = posixpath.split(name)
        return inside(project.root, folder or ".") / last if (project.root / name).is_symlink() else real
    except BadValueError as error:
        raise InputError(error.at(Place(shown(project.root / name)))) from None


def _read_manifest(project: Project, path: Path, force: bool) -> Manifest:
    if not path.exists():
        return Manifest()
    place = Place(shown(path))
    try:
        manifest = manifests.parse_manifest(read_text(path, manifests.MAX_BYTES), place.file)
        for name in filter(None, (*manifest.files, *manifest.pending, manifest.policy)):
            _check_listed(name, place)
    except InputError as error:
        if force and not isinstance(error, NewerManifestError):
            return Manifest()
        raise
    other = project.root / manifest.policy
    if manifest.policy not in ("", project.policy_path) and other.is_file() and not force:
        cause = f"{project.out_dir} already holds the output of {manifest.policy}"
        raise InputError.at(place, cause, "give each policy its own output.dir")
    return manifest


def _check_listed(name: str, place: Place) -> None:
    try:
        if project_path(name) != name:
            raise BadValueError(f"{name!r} is not a plain path")
    except BadValueError as error:
        advice = "restore the manifest from git, or run `matrixgen render --force`"
        raise InputError.at(place, f"the manifest is damaged: {error.cause}", advice) from None


def _is_ours(name: str, path: Path, text: str, manifest: Manifest, project: Project) -> bool:
    """A manifest can be doctored, so it is only believed about files that could be generated ones."""
    out = project.root.resolve() / project.out_dir
    plausible = has_banner(text) or (path.is_relative_to(out) and project.out_dir != ".") or path == out / "matrix.json"
    return plausible and not path.is_symlink() and digest(name, text) in manifest.digests(name)


def _generated(project: Project, name: str, text: str, manifest: Manifest) -> Entry:
    path = _locate(project, name)
    if not (path.exists() or path.is_symlink()):
        if not path.parent.is_dir() and (above := next(filter(Path.exists, path.parents))).is_file():
            raise InputError.at(Place(shown(above)), f"this is a file, but {name} needs a folder here", "move it away")
        return Entry(name, path, MISSING, new=text.encode())
    old = read_bytes(path, _MAX_BYTES) if path.exists() else b""
    found = as_checked_in(old)
    if refs := actions.refs_in(text):
        text = actions.keep_bumps(text, manifest.actions.get(name) or refs, found)
    if found == text:
        status = CURRENT
    elif _is_ours(name, path, found, manifest, project):
        status = OUTDATED
    else:
        status = EDITED if manifest.digests(name) else FOREIGN
    return Entry(name, path, status, old, text.encode())


def _left_over(project: Project, taken: set[str], manifest: Manifest) -> Iterator[Entry]:
    for name in sorted({*manifest.files, *manifest.pending} - taken):
        # Where letter case does not count, the old name of a file still leads to it.
        twins = [project.root / other for other in taken if other.lower() == name.lower()]
        path = _locate(project, name)
        if path.is_file() and not any(twin.exists() and twin.samefile(path) for twin in twins):
            old = read_bytes(path, _MAX_BYTES)
            ours = _is_ours(name, path, as_checked_in(old), manifest, project)
            yield Entry(name, path, OBSOLETE if ours else KEPT, old)


def _edit(project: Project, name: str, new: bytes) -> Entry:
    path = inside(project.root, name)
    old = read_bytes(path, _MAX_BYTES)
    return Entry(name, path, CURRENT if old == new else OUTDATED, old, new)


def make_plan(project: Project, files: Mapping[str, str], edits: Mapping[str, bytes], force: bool = False) -> Plan:
    """`files` are generated whole. `edits` are the user's own files, which are never listed or removed."""
    name = project.out_path(MANIFEST)
    path = _locate(project, name)
    before = _read_manifest(project, path, force)
    entries = [
        *(_generated(project, file, text, before) for file, text in files.items()),
        *(_edit(project, file, data) for file, data in edits.items()),
        *_left_over(project, {*files, *edits, name}, before),
    ]
    workflow = github.path_of(project) if "github" in project.policy.output.only else None
    after = Manifest(
        project.policy_path,
        {file: digest(file, files[file]) for file in sorted(files)},
        {workflow: actions.refs_in(files[workflow])} if workflow else {},
    )
    old = read_bytes(path, manifests.MAX_BYTES) if path.exists() else b""
    new = after.text()
    if not files:
        status = OBSOLETE if path.exists() else CURRENT
    else:
        status = CURRENT if as_checked_in(old) == new else OUTDATED if path.exists() else MISSING
    pending = {**before.pending} | {
        file: sorted({*before.pending.get(file, ()), one}) for file, one in after.files.items()
    }
    unfinished = replace(before, policy=after.policy, pending=pending)
    return Plan(project.root, tuple(entries), Entry(name, path, status, old, new.encode()), unfinished)
