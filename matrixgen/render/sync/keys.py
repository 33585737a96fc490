"""`key` and `value`: one scalar of a TOML or YAML file, or one requirement in a list.

The parsers only locate the value. Writing a document back through either would reformat other parts of it.
"""

import re
from collections.abc import Sequence

from matrixgen.errors import BadValueError

_STEP = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|\[([0-9]+)\]|([^\s."'\[\]]+))\s*(?:\.(?!$)|(?=\[)|$)""")
_REQUIREMENT = re.compile(r"\s*([A-Za-z0-9][\w.-]*)([^;]*?)(\s*;\s*[(\"'a-z].*)?", re.DOTALL)


def split_key(key: str) -> list[str]:
    steps, position = [], 0
    while position < len(key):
        if not (step := _STEP.match(key, position)):
            raise BadValueError(f"{key!r} is not a key", "write it as 'jobs.build.steps[0].env.\"my.key\"'")
        steps.append(next(part for part in step.groups() if part is not None))
        position = step.end()
    return steps


def list_index(step: str, length: int, file: str) -> int:
    if not step.isdecimal() or int(step) >= length:
        raise BadValueError(f"the list in {file} has no item {step!r}", f"its {length} items are counted from 0")
    return int(step)


def pick_requirement(items: Sequence[object], value: str, file: str) -> tuple[int, str]:
    """The item that names the same package as `value`, and its new text, which keeps its extras and its marker."""
    wanted = _REQUIREMENT.fullmatch(value)
    if not wanted:
        raise BadValueError(f"the key names a list in {file}", "add an index, as in [0], or give a requirement")
    parsed = {
        i: match for i, item in enumerate(items) if isinstance(item, str) and (match := _REQUIREMENT.fullmatch(item))
    }
    named = {i: match for i, match in parsed.items() if _name(match) == _name(wanted)}
    if len(named) > 1 and wanted[3]:
        named = {i: match for i, match in named.items() if _marker(match) == _marker(wanted)}
    if not named:
        raise BadValueError(
            f"the list in {file} has no item for {value}", "add it there once, or name an item as in [0]"
        )
    if len(named) > 1:
        raise BadValueError(
            f"the list in {file} has {len(named)} items for {wanted[1]}",
            "end the value with the marker of the one that is meant, or name an item as in [0]",
        )
    ((index, old),) = named.items()
    extras = re.match(r"\s*\[[^\]]*\]", old[2]) if "[" not in wanted[2] else None
    marker = wanted[3] if wanted[3] and _marker(wanted) != _marker(old) else old[3]
    return index, f"{old[1]}{extras[0] if extras else ''}{wanted[2]}{marker or ''}"


def _name(requirement: re.Match[str]) -> str:
    return re.sub(r"[-_.]+", "-", requirement[1]).lower()


def _marker(requirement: re.Match[str]) -> str:
    return re.sub(r"[\s\"']", "", requirement[3] or "")


def double_quoted(text: str) -> str:
    """A string that TOML, YAML and Python all read back the same."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    return '"' + "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in escaped) + '"'
