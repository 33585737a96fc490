"""The name that a value is given: a variable, an option, a key or a function."""

import re
from dataclasses import dataclass
from functools import lru_cache

from matrixgen.render.sync.sources import YAML_KEY, Source

REACH = 600  # How far before a value its name may stand.
_NAME_BACKWARDS = re.compile(r"(?:\w[\w.-]*)?[A-Za-z_]")
_TYPES = {"str", "string", "list", "tuple", "set", "float", "int", "final", "sequence", "optional", "or", "value"}
_COMPARING_SIGN = re.compile(r"[=!]=\s|\s[=!]=|=~|[<>]=|[<>][ \t]*[\"'(]*\Z")
_COMPARING_WORD = re.compile(r"in|eq|ne|[gl][te]|like|MATCHES|(STR|VERSION_)?(EQUAL|LESS|GREATER).*")
_CMAKE_TEST = re.compile(r"\s*(else)?if\s*\(|\s*list\((FIND|REMOVE_ITEM|FILTER)", re.IGNORECASE)
# An assignment goes on in the next line only after one of these.
_CONTINUES = re.compile(r"[:=(\[{,\\|>`^-][ \t]*\n")
_YAML_HOLDERS = {"default", "value", "values", "options", "version"}
_OWNERS = {
    "return": re.compile(r"\bdef (\w+)"),
    "default": re.compile(r"(?:add_argument\(|option\(|variable)\s*[\"']-*([\w-]+)"),
}


@dataclass(frozen=True)
class Label:
    name: str = ""
    assigned: bool = False  # False where the name is only the word before the value, as in a sentence.
    compared: bool = False  # A test of a value, as in `if arch == 90`, sets nothing.

    @property
    def words(self) -> frozenset[str]:
        return words_of(self.name)


@lru_cache(maxsize=4096)
def words_of(name: str) -> frozenset[str]:
    spaced = re.sub(r"(?i)cudnn|cuda|rocm", lambda word: f" {word[0].lower()} ", name)
    return frozenset(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", spaced).lower()))


def label_at(source: Source, offset: int) -> Label:
    before = source.code[max(0, offset - REACH) : offset]
    holders = _YAML_HOLDERS if source.syntax == "yaml" else set()
    names = ((match[0][::-1], len(before) - match.start()) for match in _NAME_BACKWARDS.finditer(before[::-1]))
    name, end = next((found for found in names if found[0].lower() not in _TYPES or found[0] in holders), ("", 0))
    lead, glue = before[: end - len(name)], before[end:]
    if _is_compared(name, glue, source.line_before(offset)):
        return Label(compared=True)
    if re.search(r"[0-9)]", glue) or ("\n" in glue and source.syntax != "cmake" and not _CONTINUES.search(glue)):
        return Label()
    if name in holders:
        return Label(_yaml_owner(before[: end + 1]), assigned=True)
    if name in _OWNERS:
        owners = _OWNERS[name].findall(before)
        return Label(owners[-1] if owners else "", assigned=True)
    if lead.endswith("-"):
        return Label(name.removeprefix("D"), assigned=True)
    # set(archs 80), ENV CUDA_ARCHS 80 and getenv("CUDA_ARCHS", "80") assign without a sign.
    is_variable = ("_" in name and name.isupper()) or lead.lower().rstrip("( \t\n").endswith(("set", "append", "env"))
    return Label(name, assigned=is_variable or bool(re.search("[=:]", glue)))


def _is_compared(name: str, glue: str, line: str) -> bool:
    if _COMPARING_WORD.fullmatch(name):
        return not re.search(r"\bfor\b", line)
    return bool(_COMPARING_SIGN.search(glue) or _CMAKE_TEST.match(line))


def _yaml_owner(before: str) -> str:
    """For `default:` and its like: the `name:` beside that key, or else the key above it."""
    keys = [match for line in before.split("\n") if (match := YAML_KEY.match(line))]
    for key in reversed(keys[:-1]):
        if len(key[1]) < len(keys[-1][1]):
            return key[2]
        if len(key[1]) == len(keys[-1][1]) and key[2] == "name":
            return key[3] or ""
    return ""
