"""`line = "ARG CUDNN={pins.cudnn}"`: find the text around the placeholders, and replace only what stands for them."""

import ast
import difflib
import json
import re
import tomllib
import warnings
from collections.abc import Callable, Mapping

from matrixgen.errors import BadValueError
from matrixgen.files.text import BOM
from matrixgen.policy import placeholders
from matrixgen.render.sync.shell import is_unquoted
from matrixgen.render.sync.sources import Source

_ARCH_LISTS = ("cmake_cuda_architectures", "torch_cuda_arch_list", "arch_numbers")
_ARCH = r"(?:sm_|compute_)?[0-9]{1,3}(?:\.[0-9])?[af]?(?:-real|-virtual|\+PTX)?"
_VERSION = r"[0-9]++(?:\.[0-9]++)*(?:\.?(?:a|b|rc|post|dev)[0-9]+)*"
_WORD = r"[\w.+-]"
# No file gives these characters a meaning inside quotes.
_HARMLESS = re.compile(r"[\w.+;,=:/@ -]*")
_MOST_PLACEHOLDERS = 8
_PARSERS: dict[str, Callable[[str], object]] = {"toml": tomllib.loads, "json": json.loads, "py": ast.parse}


def with_line(source: Source, template: str, values: Mapping[str, str], count: int) -> str:
    marks = {name: (f"\0{name}\0",) for name in values}
    parts = placeholders.plain(placeholders.expand(template.strip(), marks)).split("\0")
    literals, names = parts[::2], parts[1::2]
    if not 0 < len(names) <= _MOST_PLACEHOLDERS or re.search("[\r\n]", template.strip()):
        cause = f"`line` must be one line with 1 to {_MOST_PLACEHOLDERS} placeholders"
        raise BadValueError(cause, "write it as 'ARG CUDNN={pins.cudnn}'")
    matches = _matches(source, literals, [_old_value(name, values[name], template) for name in names])
    if len(matches) != count:
        raise _miscount(source, template, matches, count)
    text = source.text
    for match in reversed(matches):
        for group, name in reversed(list(enumerate(names, 1))):
            _require_safe(source, match.start(group), match.end(group), name, values[name])
            text = text[: match.start(group)] + values[name] + text[match.end(group) :]
    if text != source.text and _parses(source.file, source.text) and not _parses(source.file, text):
        raise BadValueError(f"{source.file} would no longer be valid with the new value", "put quotes around the value")
    return text


def _parses(file: str, text: str) -> bool:
    """A bare 12.8 is a number in these formats, but 12.8.1 is an error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            _PARSERS.get(file.lower().rpartition(".")[2], str)(text.lstrip(BOM))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return False
    return True


def _old_value(name: str, value: str, template: str) -> str:
    """What may stand in a placeholder's place today. It is narrow, so that the text after it is never taken."""
    if name in _ARCH_LISTS:
        return rf"{_ARCH}(?:[;, ]++{_ARCH})*|native|all-major|all"
    if name in placeholders.LISTS:
        if not re.search(rf"""(["'])\{{{name}\}}\1""", template):
            raise BadValueError(
                f"{{{name}}} may be several words", f'write "{{{name}}}" in quotes, here and in the file'
            )
        return r"""[^"'\r\n]*"""
    if name in ("cuda_major", "cuda_minor"):
        return "[0-9]{1,2}"
    if name == "cuda_tag":
        return "cu[0-9]+"
    if re.fullmatch(rf"{_VERSION}(\+[\w.]+)?", value):
        return _VERSION + r"(?:\+[\w.]+)?" * ("+" in value)
    return rf"{_WORD}{{0,79}}\w"


def _matches(source: Source, literals: list[str], olds: list[str]) -> list[re.Match[str]]:
    def pattern(values: list[str]) -> str:
        texts = (r"[ \t]+".join(map(re.escape, re.split(r"[ \t]+", text))) for text in literals)
        return "".join(text + value for text, value in zip(texts, [*(f"({old})" for old in values), ""], strict=True))

    # A line that is commented out is not meant, unless the pattern has the comment's sign too.
    is_comment = re.search(r"#|^(?i:rem\b|::)", "".join(literals))
    text = source.text if is_comment else source.code
    start = r"(?<![\w-])" if re.match(r"\w", literals[0]) else "" if literals[0] else r"(?<![\w.])"
    # Never stop inside a word or a version, be it 9.1.0, 9.x or 9.*.
    word_goes_on = r"\w" if literals[-1] else "[A-Za-z0-9]"
    end = "" if re.search(r"\W$", literals[-1]) else rf"(?!{word_goes_on}|\.(?:[0-9*]|x\b))"
    found = list(re.finditer(start + pattern(olds) + end, text))
    if source.syntax != "docs" and literals[0] and all(literals[1:-1]):
        # Where the pattern is the whole line there is no doubt, so the old value may be any word, or missing.
        whole = rf"(?m)^[ \t\ufeff]*{pattern([f'{_WORD}{{0,80}}'] * len(olds))}[ \t\r]*$"
        found += [
            line for line in re.finditer(whole, text) if not any(line.start() <= m.start() < line.end() for m in found)
        ]
    return sorted(found, key=lambda match: match.start())


def _miscount(source: Source, template: str, matches: list[re.Match[str]], count: int) -> BadValueError:
    if not matches:
        lines = {line.strip()[:200]: number for number, line in enumerate(source.lines, 1)}
        close = difflib.get_close_matches(template, lines, n=1, cutoff=0.4)
        nearest = (
            f"; the nearest is line {lines[close[0]]}: {source.place(lines[close[0]]).text.strip()[:200]}"
            if close
            else ""
        )
        return BadValueError(f"nothing in {source.file} matches this line", f"write it as the file has it{nearest}")
    numbers = ", ".join(str(source.place_at(match.start()).line) for match in matches[:10])
    return BadValueError(
        f"expected {count} match{'es' * (count > 1)} in {source.file}, but found {len(matches)} (line {numbers})",
        f"tell them apart with more text or a comment at the end, or set count = {len(matches)} if all are meant",
    )


def _require_safe(source: Source, start: int, end: int, name: str, value: str) -> None:
    where = f"on line {source.place_at(start).line} of {source.file}"
    if not _HARMLESS.fullmatch(value):
        raise BadValueError(f"{{{name}}} is {value!r}, which could break the text {where}", "use a block or a key")
    is_yaml_number = (
        source.syntax == "yaml"
        and re.fullmatch(r"[0-9]+\.[0-9]+0", value)  # 3.10 would become 3.1.
        and re.search(r"([:,-] +|[\[,])$", source.line_before(start))
        and re.match(r"[ \t]*([,\]}\r\n]|$)", source.code[end:])
    )
    if is_yaml_number or (";" in value and is_unquoted(source, start)):
        raise BadValueError(f"{value} needs quotes {where}", f"put them around the value there, and around {{{name}}}")
