"""Values that are tested and not set, as in `if arch == 90`, or that are bounds, as in "12.8 or later"."""

import re

from matrixgen.render.sync.sources import Source

# Where the commands of `if (...) {`, `if ...; then` and their like begin, on the line of their condition.
BODY = re.compile(r"\)\s*\{|\):\s|;\s*then\b|\)\s*(?=(?i:set|list) ?\()|\)\s+(?=[\w$.]+ ?= )")
BOUND = re.compile(
    r"[`*]*(?: \(?(?:or|and) (?:any |an? )?(?:later|newer|above|higher|up|greater|earlier|older|below|lower)\b"
    r"| ?(?:\N{CJK UNIFIED IDEOGRAPH-53CA}|\N{CJK UNIFIED IDEOGRAPH-6216})?\N{CJK UNIFIED IDEOGRAPH-4EE5}"
    r"\N{CJK UNIFIED IDEOGRAPH-4E0A})"  # "Or above" in Chinese and Japanese.
)
_STATEMENT_END = re.compile(rf"{BODY.pattern}|\}}\s*(?=else)|\]\s*(?:&&|\|\|)\s*(?=[a-zA-Z])")
_RIGHT_SIDE = re.compile(
    r"""(?:(?:[=!]=|=~|-eq|-ne|-like)\s+(?:["'][^"'\s]*|[\^*]*)|[=!]=["']|\[ [^]]* = ["']?|(?:^\s*|[;:] )assert[ (].*"""
    r"""|\s[<>]=? (?:[\w.]*\()?["']|\b(?:el)?if\b(?:(?!\bfor\b).)* in [(\[{][^)\]}]*"""
    r"""|(?:startswith|endswith|contains)\((?:[\w.]+, *|\((?:["'][\w.-]*["'], *)*)?["'][\w.-]*"""
    r"""|\bsed\b.*[ "']s(?P<sign>[/|#@])(?:(?!(?P=sign)).)*"""
    r"""|\bgrep (?:-[\w-]* )*["']?[^"'|;&]*|\$\{\w+[#%/][^}]*|find_package\((?!.*exact)\w+ +"""
    r"""|\b\w*ver\w*_(?:[lg][te]|eq|less|greater|compare|cmp)\w*[ (:][^;&|)]*)\Z""",
    re.IGNORECASE,
)
_LEFT_SIDE = re.compile(r"""[\w.+-]*["'] +(?:(?:not )?in|[=!]=|IN_LIST|STREQUAL) """)
_OPENS_CONDITION = re.compile(
    r"[\s}]*(?:else ?)?if(?:n?eq)?\s*\("
    r"|\s*(?:list\((?:FIND|REMOVE_ITEM|FILTER)|string\((?:REGEX|COMPARE))",
    re.IGNORECASE,
)
_OPENS_SHELL_TEST = re.compile(r"\s*(?:RUN +|&& +)?(?:el)?if (?:! *)?(?:\[|test\b)|[\s-]*(?:if|condition): ")


def statement(line: str) -> str:
    """The start of a line, without the conditions that have ended in it."""
    return _STATEMENT_END.split(line)[-1]


def is_compared(source: Source, start: int, end: int) -> bool:
    """Whether the text is one side of a comparison, stands in a condition, or is a bound."""
    before = statement(source.line_before(start))
    return bool(
        _RIGHT_SIDE.search(before[-120:])
        or _OPENS_CONDITION.match(before)
        or _OPENS_SHELL_TEST.match(before)
        or (source.syntax == "python" and re.match(r"\s*(?:el)?if [^:]*\Z", before))
        or _LEFT_SIDE.match(source.code, end)
        or BOUND.match(source.code, end)
    )
