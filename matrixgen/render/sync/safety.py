"""Whether a value can stand in a line as it is. Nothing is quoted there, so what a file would misread is refused."""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Callable

from matrixgen.errors import BadValueError
from matrixgen.files.text import BOM
from matrixgen.render.sync.lists import ESCAPED_SEMICOLON, SPELLINGS, items_of, separator_of
from matrixgen.render.sync.shell import ends_in_quotes, may_be_split
from matrixgen.render.sync.sites import Slot
from matrixgen.render.sync.sources import Source

# No file gives these characters a meaning inside quotes.
_HARMLESS = re.compile(r"[\w.+;,=:/@ -]*")
_PARSERS: dict[str, Callable[[str], object]] = {"toml": tomllib.loads, "json": json.loads, "python": ast.parse}
# What some YAML reader takes for a truth value, null, a number or a date.
_NOT_TEXT_IN_YAML = re.compile(
    r"(?i:y|n|yes|no|on|off|true|false|null|[+-]?\.inf|\.nan|0x[0-9a-f_]+|0[ob][0-9_]+)|[0-9]{4}-[0-9]+-[0-9]+|"
    r"[+-]?(?:[0-9][0-9_:]*\.?[0-9_]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
)
_START_OF_SCALAR = re.compile(r"(?:^\s*|[:,-][ \t]+|[\[,]|&\S+[ \t]+)([\w.+;-]*)\Z")
_END_OF_SCALAR = re.compile(r"([\w.+;-]*)[ \t]*(?:[,\]}\r\n]|\Z)")
_MARGIN = 80


def is_exact_number(text: str) -> bool:
    """Whether a program that reads the text as a number prints it the same again, which 3.10 and 010 fail."""
    return bool(re.fullmatch(r"(?:0|[1-9][0-9]{0,14})(?:\.(?:0|[0-9]{0,5}[1-9]))?", text))


def require_safe(source: Source, slot: Slot, value: str) -> None:
    """`value` is the placeholder's, without the separator that the file gave it."""
    where = f"on line {source.line_at(slot.start)} of {source.file}"
    if not _HARMLESS.fullmatch(value):
        raise BadValueError(f"{{{slot.name}}} is {value!r}, which could break the text {where}", "use a block or a key")
    if "\n" in slot.old and slot.old != source.code[slot.start : slot.end]:
        raise BadValueError(f"the comments inside the list {where} would be lost", "move them above the list")
    if _outgrows_argument(source, slot):
        flags = [item for item in items_of(slot.name, slot.new) if item not in items_of(slot.name, slot.old)]
        advice = "add a statement for each by hand, remove this entry, and run `matrixgen scan --adopt`"
        raise BadValueError(f"the string {where} holds one flag, and cannot take {' and '.join(flags)}", advice)
    if _changes_type(source, slot) or _would_be_split(source, slot):
        advice = f"put them around the value there, and around {{{slot.name}}}"
        raise BadValueError(f"{slot.new} needs quotes {where}", advice)


def _outgrows_argument(source: Source, slot: Slot) -> bool:
    """A flag that has its quotes to itself, as in flags.append("arch=..."), reaches nvcc as one argument."""
    if slot.name != "arch_gencodes" or not (between := separator_of(slot.name, slot.new)):
        return False
    quote = source.code[slot.end : slot.end + 1]
    is_alone = quote in ("'", '"') and re.search(rf"{quote}(?:--?[\w-]+=)?\Z", source.line_before(slot.start))
    is_argument = source.syntax == "python" or source.line_before(slot.start).endswith(quote)
    return bool(is_alone) and is_argument and quote not in between and not separator_of(slot.name, slot.old)


def _would_be_split(source: Source, slot: Slot) -> bool:
    """A semicolon ends a command, and a space ends an argument that had none."""
    between = separator_of(slot.name, slot.new) if slot.name in SPELLINGS else slot.new
    in_one_word = bool(re.search(r"=[^\s(]*\Z", source.line_before(slot.start)))
    adds_space = " " in (between or "") and not re.search(r"\s", slot.old) and in_one_word
    has_semicolon = ";" in re.sub(ESCAPED_SEMICOLON, "", slot.new)
    return (has_semicolon or (adds_space and slot.name != "arch_gencodes")) and may_be_split(source, slot.start)


def _changes_type(source: Source, slot: Slot) -> bool:
    if source.syntax == "yaml":
        before = _START_OF_SCALAR.search(source.line_before(slot.start)[-_MARGIN:])
        after = _END_OF_SCALAR.match(source.code, slot.end)
        if not (before and after) or ends_in_quotes(source.line_before(slot.start)):
            return False
        old, new = (before[1] + text + after[1] for text in (slot.old, slot.new))
        stays_number = is_exact_number(new) and (not old or bool(_NOT_TEXT_IN_YAML.fullmatch(old)))
        return bool(_NOT_TEXT_IN_YAML.fullmatch(new)) and not stays_number and {old, new} != {"true", "false"}
    if source.syntax not in _PARSERS or source.code[slot.start : slot.end] != slot.old or _in_string(source, slot):
        return False
    if slot.name in SPELLINGS:
        return ";" in slot.new or not all(map(is_exact_number, items_of(slot.name, slot.new)))
    head = re.split(r"[^\w.]", source.line_before(slot.start))[-1]
    tail = re.split(r"[^\w.]", source.code[slot.end : slot.end + _MARGIN])[0]
    old, new = (head + text + tail for text in (slot.old, slot.new))
    # A third part is no number at all, which `require_valid` tells better.
    return bool(re.fullmatch(r"[0-9]+(\.[0-9]+)?", old)) and new.count(".") < 2 and not is_exact_number(new)


def _in_string(source: Source, slot: Slot) -> bool:
    in_long_string = any(source.code.count(quotes, 0, slot.start) % 2 for quotes in ('"""', "'''"))
    return bool(ends_in_quotes(source.line_before(slot.start))) or in_long_string


def require_valid(old: Source, text: str) -> None:
    """A bare 12.8 is a number in TOML, JSON and Python, but 12.8.1 is an error."""
    if old.syntax in _PARSERS and text != old.text and not _parses(old.syntax, text) and _parses(old.syntax, old.text):
        raise BadValueError(f"{old.file} would no longer be valid with the new value", "put quotes around the value")


def _parses(syntax: str, text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            _PARSERS[syntax](text.lstrip(BOM))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return False
    return True
