"""The name that a value is given: a variable, an option, a key or a function."""

import re
from dataclasses import dataclass
from functools import lru_cache

from matrixgen.adopt.comparisons import statement
from matrixgen.render.sync.shell import yaml_key_at
from matrixgen.render.sync.sources import YAML_KEY, Source

REACH = 600  # How far before a value its name may stand.
BOUND_WORDS = {"min", "minimum", "minimal", "max", "maximum", "required", "req", "recommended", "lower", "upper"}
_NAME_BACKWARDS = re.compile(r"(?:\w[\w.-]*)?[A-Za-z_]")
_TYPES = {"str", "string", "list", "tuple", "set", "float", "int", "final", "sequence", "optional", "or", "value"}
_NO_NAMES = _TYPES | {"none", "cpu", "fromjson"}  # As in `cuda: [none, 12.8]` and `cuda: ${{ fromJSON('[12.8]') }}`.
_COMPARING_SIGN = re.compile(r"[=!]=\s|\s[=!]=|=~|[<>]=|[<>][ \t]*[\"'(]*\Z")
_COMPARING_WORD = re.compile(r"in|eq|ne|[gl][te]|like|MATCHES|(STR|VERSION_)?(EQUAL|LESS|GREATER).*")
# An assignment goes on in the next line only after one of these.
_CONTINUES = re.compile(r"[:=(\[{,\\|>`^-][ \t]*\n")
_YAML_HOLDERS = {"default", "value", "values", "options", "enum", "version"}
_PLATFORM_KEYS = {"amd64", "arm64", "x86_64", "aarch64", "linux", "windows"}
# `key: ${{ inputs.x || '12.8' }}`, `NAME=${1:-12.8}` and `name = other if fast else "80;90"` all set their first word.
_ASSIGNMENT = re.compile(
    r"""[ \t{%-]*(?:(?:export|local|set|ENV|ARG)[ (]+)?["'$]?([\w:.-]*\w)["']?[ \t]*(?:[?:+]?=|: | "(?=\$))"""
)
_ALTERNATIVE = re.compile(
    r"""(?:\|\|(?: echo)?|&&|\?|\belse|(?:\belse|\)) \{|\bor|["'] :|:-|get(?:env)?\([^()]*,"""
    r"""|\$\((?:or|if) \S+,|\| *default\(|[= ]"?[$%!]\{?(?:env:)?\w+[}%!]?[;, ])"""
    r"""[ \t]*(?:fromJSON\('\[)?["']?\Z"""
)
# An entry of a JSON object or an inline table, as in `"features/cuda:1": {"version": "12.8"}`.
_INLINE_HOLDER = re.compile(
    r"""([\w.-]+)(?::[\w.]+)?"?\s*[:=]\s*\{[^{}]*\b(?:value|default|version)"?\s*[:=]\s*"?=*\Z"""
)
# Between a name and its value: YAML's anchor or tag, and a call that only converts, as in `x = parse("11.8")`.
_WRAPPER = re.compile(
    r"""(?:(?<=[:-] )(?:[&!][\w!-]+ +)+|(?<=[^=!<>]= )(?:\w+\.)*(?:parse|\w*Version|str|float)\()(?=["']?\Z)"""
)
# A row of a table by version, as in `["12.8"]="9.10.2.21"`, and the start of such a table.
_ROW = re.compile(r"""\s*\[?["'][0-9.]+["']\]? ?[=:] ?["']""")
_TABLE = re.compile(r"(\w+) ?= ?@?[({][^(){}]*\Z")
_LIST_ITEM = re.compile(r"(?im)^\s*[-*+] [*`]*((?:\w+ ){1,2}version)[*`]*:[*` ]*\Z")  # As in "- CUDA version: 12.8".
_TOLD = re.compile(r"`(\w+)` (?:is )?(?:set |defaults )?to `\Z")  # As in "set `CUDA_VERSION` to `12.8`".
_LOOP = re.compile(r"""\bfor(?:each)? \(?\$?(\w+) in [@("']*\Z""")
_MESON_DEFAULT = re.compile(r"\boption\(\s*'([\w-]+)'(?:'[^']*'|[^()'])*\bvalue\s*:[\s\[']*\Z")
_OWNERS = {
    "return": re.compile(r"\bdef (\w+)"),
    "default": re.compile(r"(?:add_argument\(|option\(|variable)\s*[\"']-*([\w-]+)"),
    "defaultValue": re.compile(r"\bname: *[\"']([\w-]+)"),
}


@dataclass(frozen=True)
class Label:
    name: str = ""
    assigned: bool = False  # False where the name is only the word before the value, as in a sentence.
    is_option: bool = False  # As in `--arch 80`.
    compared: bool = False  # A test of a value, as in `if arch == 90`, sets nothing.

    @property
    def words(self) -> frozenset[str]:
        return words_of(self.name)


@lru_cache(maxsize=4096)
def words_of(name: str) -> frozenset[str]:
    spaced = re.sub(r"(?i)cudnn|(?<!^j)(?<!^py)cuda|rocm|^cu(?=index|ver)", lambda word: f" {word[0].lower()} ", name)
    return frozenset(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", spaced).lower()))


def labels_at(source: Source, offset: int) -> list[Label]:
    """The nearest name, and then that of the assignment in which the value is one alternative."""
    line = source.line_before(offset)
    assignment = _ALTERNATIVE.search(line[-120:]) and _ASSIGNMENT.match(line if " = if" in line else statement(line))
    outer = [Label(assignment[1].rpartition(":")[2], assigned=True)] if assignment else []
    if outer and outer[0].name in _YAML_HOLDERS:
        outer = [Label(_yaml_owner(source.code[max(0, offset - REACH) : offset]), assigned=True)]
    if source.syntax == "yaml" and re.fullmatch(r""" +(?:- +)?["']?""", line):  # An item or a key, of a long list too.
        outer = [Label(yaml_key_at(source, offset), assigned=True)]
    if _ROW.fullmatch(line) and (tables := _TABLE.findall(source.code, max(0, offset - REACH), offset)):
        outer = [Label(tables[-1], assigned=True)]
    return [_nearest(source, offset), *outer]


def _nearest(source: Source, offset: int) -> Label:
    before = _WRAPPER.sub("", source.code[max(0, offset - REACH) : offset])
    if source.syntax == "docs" and (told := _TOLD.search(before[-80:])):
        return Label(told[1], assigned=True)
    if source.syntax != "python" and (loop := _LOOP.search(before[-80:])):
        return Label(loop[1], assigned=True)
    if source.syntax == "settings" and (option := _MESON_DEFAULT.search(before)):
        return Label(option[1], assigned=True)
    holders = _YAML_HOLDERS if source.syntax == "yaml" else set()
    names = ((match[0][::-1], len(before) - match.start()) for match in _NAME_BACKWARDS.finditer(before[::-1]))
    name, end = next((found for found in names if found[0].lower() not in _NO_NAMES or found[0] in holders), ("", 0))
    lead, glue = before[: end - len(name)], before[end:]
    if source.syntax == "docs" and re.search(r"<\w[^<>]*>\Z", before):
        return Label()
    if source.syntax == "xml" and before.rstrip().endswith(">"):
        return Label(_element(before), assigned=True)
    if _is_compared(name, glue, source.line_before(offset)):
        return Label(compared=True)
    glue = re.sub("^ [0-9]+ ", " ", glue) if lead.endswith("INSERT ") else glue  # CMake's list(INSERT name 0 ...)
    if re.search(r"[0-9)]", glue) or ("\n" in glue and source.syntax != "cmake" and not _CONTINUES.search(glue)):
        return Label()
    if (owner := _owner(source.syntax, name, before, end)) is not None:
        return Label(owner, assigned=True)
    if re.search(r"(?<![0-9])-\Z", lead):
        return Label(name.removeprefix("D"), assigned=True, is_option=True)
    # set(archs 80), ENV CUDA_ARCHS 80 and getenv("CUDA_ARCHS", "80") assign without a sign.
    is_set = lead.lower().rstrip("({ \t\n").endswith(("set", "append", "insert", "env", "arg", "-name"))
    is_variable = is_set or ("_" in name and name.isupper())
    return Label(name, assigned=is_variable or bool(re.search("[=:\N{FULLWIDTH COLON}]", glue)))


def _owner(syntax: str, name: str, before: str, end: int) -> str | None:
    """Whose value it is, where the nearest name is only a word such as `default`, which ends at `end`."""
    if syntax in ("json", "toml", "yaml", "python") and (holder := _INLINE_HOLDER.search(before)):
        return holder[1]
    if syntax == "yaml" and name in _YAML_HOLDERS | _PLATFORM_KEYS:
        return _yaml_owner(before[: end + 1])
    if syntax == "docs" and (item := _LIST_ITEM.search(before)):
        return item[1]
    if syntax == "toml" and name == "version":
        return "".join(re.findall(r"(?m)^\[(?:.*\.)?([\w-]+)\]", before)[-1:])
    if syntax == "python" and (holder := re.search(r"(\w+)\.(?:append|add|extend)\Z", before[:end])):
        return holder[1]
    return "".join(_OWNERS[name].findall(before)[-1:]) if name in _OWNERS else None


def _element(before: str) -> str:
    """The name of the XML element whose text comes next."""
    return "".join(re.findall(r"<([\w.-]+)[^<]*\Z", before))


def _is_compared(name: str, glue: str, line: str) -> bool:
    if _COMPARING_WORD.fullmatch(name):
        return not re.search(r"\bfor\b", statement(line))
    return bool(_COMPARING_SIGN.search(glue))


def _yaml_owner(before: str) -> str:
    """For `default:` and its like: the `name:` beside that key, or else the key above it."""
    lines = re.sub(r"(?m)^( *(?:- )?)\{", r"\1 ", before).split("\n")
    keys = [match for line in lines if (match := YAML_KEY.match(line))]
    for key in reversed(keys[:-1]):
        if len(key[1]) < len(keys[-1][1]):
            return key[2]
        if len(key[1]) == len(keys[-1][1]) and key[2] == "name":
            return key[3] or ""
    return ""
