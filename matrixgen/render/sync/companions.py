"""What goes with a synced value elsewhere in its file, and would no longer fit once the value has moved."""

import re
from collections.abc import Iterable, Iterator, Sequence

from matrixgen.cuda.versions import Version, dotted
from matrixgen.errors import Problem
from matrixgen.render.sync.lists import SPELLINGS, items_of
from matrixgen.render.sync.sites import Edit, Site, toolkit_pattern, with_edits
from matrixgen.render.sync.sources import Source, blanked

Move = tuple[Version, Version]  # The toolkit that a line has, and the one that it gets.

_NEAR = 3  # Lines.
# An installer's name has the version of the driver that it brings, which scripts keep in a variable of its own.
_DRIVER = re.compile(r"(?:(?:driver|build)\w*\W+|[}%)]_)([3-9][0-9]{2}\.[0-9]{2,3}(?:\.[0-9]{2})?)(?:\W*$|_linux|_win)")
_CHECKSUM = r"(?:url_hash\W+)?(?:hash\W+)?(?:sha[0-9]*(?:sums?)?|md5|hash|checksum)\W+([0-9a-f]{8})[0-9a-f]{24}"
# What stands before a version in a test for equality. Without a space or a quote, == pins a package.
_EQUALS = (
    r"""(?:\s(?:==?|=~|!=|-eq|equ|strequal|version_equal|matches)\s+|==(?=["'])"""
    r"|\b(?:eq|contains|startswith)\([^(),]*, *)"
)


def number_beside(source: Source, line: int, name: str) -> tuple[int, str] | None:
    """A driver's version or a checksum that belongs to the version of `name` on that line, and where it stands."""
    for number in range(line, min(line + _NEAR, len(source.lines)) + 1):
        text = source.lowered_line(number)
        # A checksum under another name is another download's.
        lead = "" if number == line else rf"(?:^\W*|{re.escape(name.lower())}\w*)"
        if match := re.search(lead + _CHECKSUM, text):
            return number, f"the checksum {match[1]}..."
        if name == "CUDA" and (match := _DRIVER.search(text)):
            return number, f"the driver's version {match[1]}"
    return None


def moves_of(sites: Iterable[Site]) -> set[Move]:
    return {(site.old_cuda[:2], site.new_cuda[:2]) for site in sites if site.old_cuda and site.new_cuda}


def doubtful_companions(source: Source, sites: Sequence[Site], departures: Iterable[Move]) -> Iterator[Problem]:
    """For the file before it is written. Each may be meant to stay, so none stops a bump.

    `departures` are the moves, in any file, of the toolkits that have left the policy.
    """
    if source.syntax == "docs":
        return
    moves = moves_of(sites)
    for old, new in sorted(moves):
        if old[0] != new[0] and re.search(rf"(?i)(?<![a-z])cu(?:da|blas)?[-_.]?{old[0]}(?![0-9])", source.file):
            cause = f"this file is named after CUDA {old[0]}, and now holds CUDA {dotted(new)}"
            advice = "rename it, also in the `path` of its [[sync]] entries"
            first = min(site.span[0] for site in sites if site.old_cuda[:2] == old)
            yield Problem(cause, advice, source.place_at(first))
    for old, new in sorted(moves.union(departures)):
        if len(old) == len(new) == 2 and all(old != kept for _, kept in moves):
            yield from _dead_conditions(source, old, new)


def _dead_conditions(source: Source, old: Version, new: Version) -> Iterator[Problem]:
    """A file that names the new toolkit somewhere has been prepared for it."""
    if re.search(toolkit_pattern(new), source.lowered):
        return
    for line in sorted({source.line_at(match.start()) for match in re.finditer(toolkit_pattern(old), source.lowered)}):
        if tests_for(source, line, old):
            cause = f"this line tests for CUDA {dotted(old)}, and nothing in the file tests for {dotted(new)}"
            advice = "change the test or add one, unless it is meant to stay"
            yield Problem(cause, advice, source.place(line))


def tests_for(source: Source, line: int, toolkit: Version) -> bool:
    """Whether the line compares something with that toolkit, or is its label in a shell's `case`."""
    text, version = source.lowered_line(line), toolkit_pattern(toolkit)
    is_label = re.match(rf"""\s*(?:[\w.*"']+ *\| *)*["'*]*{version}[\w.*"' |]*\)""", text)
    if is_label and source.syntax in ("shell", "yaml", "docker"):
        return True
    is_condition = re.search(r"\b(?:if|elif|elseif|test|condition)\b|\[\[? |\$\{\{", text)
    compares = re.search(rf"""{_EQUALS}["'*^v]*{version}""", text)
    return bool(is_condition and compares and re.search("cu|toolkit", text))


def missing_flags(source: Source, sites: Sequence[Site]) -> Iterator[Problem]:
    """A script that turns each item of its list into a flag of its own builds nothing for an item that is new."""
    lists = [slot for site in sites for slot in site.slots if slot.name in SPELLINGS]
    changed = [slot for slot in lists if slot.old != slot.new]
    if not changed or source.syntax == "docs":
        return
    rest = with_edits(source.code, (Edit(slot.start, slot.end, blanked(slot.old)) for slot in lists))
    flags = {match[1]: match.start() for match in re.finditer(r"arch=compute_([0-9]+)", rest)}
    for slot in changed:
        old, new = (_numbers(slot.name, text) for text in (slot.old, slot.new))
        if len(old) > 1 and old <= flags.keys() and (missing := sorted(new - flags.keys(), key=int)):
            cause = (
                f"this file has a -gencode flag for each item of the list on line {source.line_at(slot.start)}, "
                f"but none for the new {', '.join(missing)}"
            )
            yield Problem(cause, "add that flag by hand and render again", source.place_at(min(flags.values())))


def _numbers(name: str, text: str) -> set[str]:
    return {re.findall("[0-9]+", item.replace(".", ""))[0] for item in items_of(name, text)}
