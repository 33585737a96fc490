"""From a project and the bytes of a file that it syncs, to that file's new bytes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from matrixgen.cuda.codes import Code
from matrixgen.errors import BadValueError, InputError, Place, Problem
from matrixgen.files.text import encoding_of
from matrixgen.policy import placeholders
from matrixgen.policy.adoption import Sync
from matrixgen.policy.project import Project, Target
from matrixgen.policy.variables import variables_of
from matrixgen.render.sync.blocks import block_site
from matrixgen.render.sync.companions import missing_flags
from matrixgen.render.sync.contents import assignments, support_tables
from matrixgen.render.sync.keys import key_site
from matrixgen.render.sync.lines import Pattern, line_sites
from matrixgen.render.sync.lists import SPELLINGS, spelled_list
from matrixgen.render.sync.safety import require_valid
from matrixgen.render.sync.sites import Edit, NotInFileError, Site, with_edits
from matrixgen.render.sync.sources import Source, syntax_of
from matrixgen.render.sync.stale import stale_remains, wrong_major


@dataclass(frozen=True, eq=False)
class Entry:
    """One `[[sync]]` table of a project."""

    project: Project
    index: int
    shadows: Mapping[str, str] = field(default_factory=dict)  # The project's own templates.

    @property
    def sync(self) -> Sync:
        return self.project.policy.sync[self.index]

    @property
    def place(self) -> Place:
        kind = next(key for key in ("block", "line", "key") if getattr(self.sync, key) is not None)
        return self.project.document.place("sync", self.index, kind)

    @cached_property
    def targets(self) -> list[Target]:
        return [target for target in self.project.targets if target.matches(self.sync.when)]

    def sites(self, source: Source) -> list[Site]:
        sync, targets = self.sync, self.targets
        if not targets:
            advice = (
                "name the toolkit that takes the old one's place; or remove the entry, and run `matrixgen scan --adopt`"
            )
            raise BadValueError("the `when` of this entry matches no target", advice)
        if sync.block and source.syntax == "docs":
            return [block_site(source, sync.block, support_tables(source.file, self.project, targets, self.shadows))]
        if sync.block:
            return [block_site(source, sync.block, assignments(source, targets))]
        values = values_for(sync.line or sync.value or "", targets, sync.without)
        if sync.key:
            return [key_site(source, sync.key, Pattern(sync.value or "", values, sync.separator, sync.without))]
        others = {target.cuda for target in self.project.targets} - {target.cuda for target in targets}
        return line_sites(source, sync, values, sorted(others))


def decoded(data: bytes, file: str) -> Source:
    try:
        text = data.decode(*_codec(data))
    except UnicodeDecodeError:
        raise InputError.at(Place(file), "this is not a text file", "save it as UTF-8") from None
    return Source(file, syntax_of(file, text), text)


def _codec(data: bytes) -> tuple[str, str]:
    """Bytes that are not UTF-8, as in an old batch file, pass through."""
    encoding = encoding_of(data)
    return encoding, "surrogateescape" if encoding == "utf-8" else "surrogatepass"


def is_in(source: Source, entry: Entry) -> bool:
    """Whether the file has anything that the entry is meant for, be it in order or not."""
    try:
        entry.sites(source)
    except BadValueError as error:
        return not isinstance(error, NotInFileError)
    return True


def wanted_edits(source: Source, entries: Sequence[Entry]) -> set[Edit]:
    """The edits that the entries ask of a file, without those that would change nothing."""
    edits = (edit for sites in _sites(source, entries).values() for site in sites for edit in site.edits)
    return {edit for edit in edits if edit.changes(source.text)}


def synced(data: bytes, entries: Sequence[Entry], file: str | None = None) -> bytes:
    """Apply the entries to the file that `data` is from, which is the first entry's unless `file` names it."""
    source, found = _after_blocks(decoded(data, file or entries[0].sync.path), entries)
    sites = [site for own in found.values() for site in own]
    if problems := [*stale_remains(source, sites), *missing_flags(source, sites)]:
        raise InputError(*problems)
    result = _written(source, found)
    if problems := [problem for entry in entries if (problem := _second_look(entry, result))]:
        raise InputError(*problems)
    return result.text.encode(*_codec(data))


def with_sites(data: bytes, entries: Sequence[Entry], file: str) -> tuple[Source, list[Site]]:
    source, found = _after_blocks(decoded(data, file), entries)
    return source, [site for own in found.values() for site in own]


def _after_blocks(source: Source, entries: Sequence[Entry]) -> tuple[Source, dict[Entry, list[Site]]]:
    """Blocks go first, so that no other entry counts what an outdated one holds. Gives the others' sites."""
    source = _written(source, _sites(source, [entry for entry in entries if entry.sync.block]))
    return source, _sites(source, [entry for entry in entries if not entry.sync.block])


def _sites(source: Source, entries: Sequence[Entry]) -> dict[Entry, list[Site]]:
    found, problems = {}, []
    for entry in entries:
        try:
            found[entry] = entry.sites(source)
        except BadValueError as error:
            problems.append(error.at(entry.place))
    if problems:
        raise InputError(*problems)
    return found


def _changes(source: Source, sites: Collection[Site]) -> bool:
    return any(edit.changes(source.text) for site in sites for edit in site.edits)


def _written(source: Source, found: Mapping[Entry, list[Site]]) -> Source:
    """All edits are made at once, so that the time grows with the file and the entries, not with their product."""
    if not (changing := [entry for entry, sites in found.items() if _changes(source, sites)]):
        return source
    text = with_edits(source.text, (edit for entry in changing for site in found[entry] for edit in site.edits))
    try:
        require_valid(source, text)
    except BadValueError as error:
        raise InputError(error.at(changing[0].place if len(changing) == 1 else Place(source.file))) from None
    return replace(source, text=text)


def _second_look(entry: Entry, source: Source) -> Problem | None:
    """A second run must change nothing, or `render --check` could never pass."""
    try:
        sites = entry.sites(source)
    except BadValueError:
        sites = []
    if not sites or _changes(source, sites):
        cause = f"once {source.file} is written, this entry would no longer find its own value there"
        return Problem(cause, "let one entry alone set each value, and put text between placeholders", entry.place)
    majors = {target.cuda[0] for target in entry.targets}
    return next(filter(None, (wrong_major(source, site, majors) for site in sites)), None)


def values_for(template: str, targets: Sequence[Target], without: Sequence[Code] = ()) -> dict[str, str]:
    """The value of each placeholder, on which the targets must agree."""
    return {name: _shared_value(name, targets, without) for name in placeholders.names_in(template)}


def _value_of(name: str, target: Target, without: Sequence[Code]) -> placeholders.Text | None:
    if without and name in SPELLINGS:
        return (spelled_list(name, target.codes, without),)
    if (value := placeholders.look_up(name, variables_of(target).values)) is not None:
        return value
    if name == "cuda_patch":
        return (str(target.cuda[2]),)
    return (SPELLINGS[name](target.codes),) if name in SPELLINGS else None


def _shared_value(name: str, targets: Sequence[Target], without: Sequence[Code]) -> str:
    first_with = {_value_of(name, target, without): target for target in reversed(targets)}
    if None in first_with:
        raise BadValueError(
            f"{{{name}}} has no value for {first_with[None].id}", "set it, or leave that target out with `when`"
        )
    texts = [text for text in first_with if text is not None]
    if not all(map(placeholders.is_fixed, texts)):
        raise BadValueError(f"{{{name}}} holds a path that is only known while a script runs", "remove it")
    if len(texts) > 1:
        one, other = (f"{placeholders.plain(text)} for {first_with[text].id}" for text in texts[:2])
        raise BadValueError(f"{{{name}}} is {other}, but {one}", "choose the targets with `when`")
    return placeholders.plain(texts[0])
