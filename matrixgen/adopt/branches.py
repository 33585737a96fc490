"""The conditions under which a line is reached, as far as they are about the CUDA version.

They are read from the indentation, which scripts, CMake, Python and CI files all follow in practice.
"""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from matrixgen.adopt.comparisons import BODY
from matrixgen.cuda.versions import Version, at_precision
from matrixgen.render.sync.sources import Source

_REACH = 400  # Lines above a value.
_STEP_REACH = 10
_IF = re.compile(r"[\s})-]*(?:(else\s*if|elif)|(if)|(else))\b", re.IGNORECASE)
_NEXT_BRANCH = re.compile(r"(?<=.)[;})]\s*(?=el(?:se|if))", re.IGNORECASE)
_TOOLKIT = r"(?:cu|cuda[-_]?)?(?:(?:9|1[0-9])\.[0-9x*](?:\.[0-9*])?|1[0-9][0-9*]|1[0-9]\*)\*?"
# The label of a shell's case, or the key of a row in a table by toolkit.
_LABEL = re.compile(
    rf"""\s*((?:["']?{_TOOLKIT}["']?\s*\|?\s*)+)\)|\s*\[?["']({_TOOLKIT})["']\]?\s*[:=]|\s*({_TOOLKIT}):(?:\s|$)"""
    r"|\s*\((1[0-9], *[0-9])\):"
)
# A function for one toolkit, such as install_128.
_FUNCTION = re.compile(r"\s*(?=function |def |[\w-]+ *\(\))(?:\w+ )?[\w-]*[A-Za-z_-](1[0-3][_-]?[0-9])\b")
_ABOUT_CUDA = re.compile(r"cuda|\bcu_?v|nvcc|toolkit|ctk|bare_metal|\bcu1[0-9]", re.IGNORECASE)
_VERSION = re.compile(r"(?<![0-9.])(?:(1[0-9])([0-9])|(9|1[0-9])(?:(?:\\?\.|, *)([0-9]))?)(?![0-9])")
_SIGNS: dict[str, Callable[[Version, Version], bool]] = {
    r">=|greater_equal|-ge\b|\bgeq\b": operator.ge,
    r"<=|less_equal|-le\b|\bleq\b": operator.le,
    r">|greater|-gt\b|\bgtr\b": operator.gt,
    r"<|less\b|-lt\b|\blss\b": operator.lt,
    r"!=|-ne\b|\bneq\b": operator.ne,
}


@dataclass(frozen=True)
class Branch:
    """Each condition above a line, and whether it must hold for the line to be reached."""

    conditions: tuple[tuple[str, bool], ...] = ()

    def admits(self, cuda: Version) -> bool:
        return all(_verdict(text, cuda) in (None, wanted) for text, wanted in self.conditions)

    @property
    def is_by_toolkit(self) -> bool:
        return any(map(_tests_cuda, (text for text, _ in self.conditions)))

    @property
    def is_open(self) -> bool:
        """Whether a condition that says nothing of the toolkit decides if the line is reached."""
        return not all(_tests_cuda(text) for text, _ in self.conditions)

    @property
    def other_conditions(self) -> int:
        """How many conditions that say nothing of the toolkit must hold. A default has fewer than a special case."""
        return sum(wanted and not _tests_cuda(text) for text, wanted in self.conditions)


def _alternatives(condition: str) -> list[list[str]]:
    return [re.split(r"(?i)&&|\s-?and\s|\s-a\s", one) for one in re.split(r"(?i)\|\||\s-?or\s|\s-o\s", condition)]


def _tests_cuda(condition: str) -> bool:
    return any(_comparison(test, (12, 0)) is not None for tests in _alternatives(condition) for test in tests)


def _verdict(condition: str, cuda: Version) -> bool | None:
    """None where it depends on more than the toolkit."""
    results = [{_comparison(test, cuda) for test in tests} for tests in _alternatives(condition)]
    return True if {True} in results else False if all(False in one for one in results) else None


def _comparison(test: str, cuda: Version) -> bool | None:
    if not _ABOUT_CUDA.search(test) or re.search("(?i)arch|capab|cudnn", test):
        return None
    versions = [tuple(int(part) for part in match.groups() if part) for match in _VERSION.finditer(test)]
    if not versions:
        return None
    compare = next((sign for pattern, sign in _SIGNS.items() if re.search(pattern, test, re.IGNORECASE)), operator.eq)
    holds = any(compare(at_precision(cuda, version), version) for version in versions)
    return holds != bool(re.search(r"(?i)\bnot\b|!(?!=)", test))


def branch_at(source: Source, line: int, column: int = 0) -> Branch:
    """`column` tells apart the branches that share a line, as in `if (...) { a } else { b }`."""
    if source.syntax in ("docs", "json", "xml", "toml", "settings"):
        return Branch()
    first = max(1, line - _REACH)
    lines = source.code[source.span_of(first)[0] : source.span_of(line)[1]].split("\n")
    if column and _IF.match(lines[-1]):
        indent = " " * _indent(lines[-1])
        lines[-1:] = [indent + one for one in _NEXT_BRANCH.split(lines[-1][:column].lstrip())]
    later = _later_condition(source, line) if source.syntax == "yaml" else ()
    return Branch((*_conditions(lines), *later))


def _later_condition(source: Source, line: int) -> Iterator[tuple[str, bool]]:
    """A CI step's `if` holds for its first line too."""
    lines = source.code[source.span_of(line)[0] : source.span_of(min(line + _STEP_REACH, len(source.lines)))[1]]
    if step := re.match(r"( *)- .*\n(?:\1  .*\n)*?\1  (if:.*)", lines):
        yield step[2], True


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _conditions(lines: list[str]) -> Iterator[tuple[str, bool]]:
    """For the last of the lines."""
    depth, in_chain = _indent(lines[-1]) + 1, False
    for index, text in reversed(list(enumerate(lines))):
        if not text.strip() or _indent(text) > depth:
            continue
        head = _IF.match(text)
        if _indent(text) < depth:
            depth, in_chain = _indent(text), bool(head and not head[2])
            if label := _LABEL.match(text):
                yield f"cuda == {next(filter(None, label.groups())).replace('|', ' ')}", True
            elif function := _FUNCTION.match(text):
                yield f"cuda == {re.sub('[_-]', '', function[1])}", True
            elif head and not head[3]:
                yield _condition(lines, index), True
        elif head and text.lstrip().startswith("if:"):  # A CI step's own condition.
            yield _condition(lines, index), True
        elif head and in_chain:
            in_chain = not head[2]
            yield _condition(lines, index), False


def _condition(lines: list[str], index: int) -> str:
    """It may go on over several lines, and ends where its commands begin."""
    text = lines[index]
    for following in lines[index + 1 : index + 8]:
        if not re.search(r"(\|\||&&|\\|\b(?i:or|and))\s*$", text):
            break
        text = f"{text} {following}"
    return re.split(rf"{BODY.pattern}|\s\(?(?i:set|goto|call)\s", text)[0]
