"""Names that a file gives to its own parts, as in `goto cuda112`. A version in such a name sets nothing."""

import re

from matrixgen.adopt.labels import REACH
from matrixgen.render.sync.shell import yaml_key_at
from matrixgen.render.sync.sources import Source

_CHOICES = r"""[\w.*"'-]*+(?: *\| *[\w.*"'-]+)*"""
# In each pattern, \0 stands for the name. The first three hold in any file, since a page may have commands too.
_JUMP = r"(?i:\bgoto +:?|\bcall +:)\0"
_MAKE_GOAL = (
    r"(?:(?:^|[;&:`$]|\bRUN|\bsudo)[\s@-]*(?:\w+=\S* +)*(?:make|just)|\$[({]MAKE[)}])(?: +(?:-C +)?[\w$()=./-]+)*? +\0"
)
_CASE = rf"""(?:;[;&]|\bcase .+ in)[\s\\]*\(?(?:{_CHOICES} *\| *)?["'*]*\0{_CHOICES}\)"""
_GIT_REF = r"\buses: (?!docker:)\S*\0|^\s*(?:ref|branch): \S*\0|\.git@\S*\0"
_REPOSITORY = r"\bgit(?:hub|lab)\.com[/:](?:[\w.-]+/)?\0"
_BAZEL_CONFIG = r"^(?:build|common|test|run):\0|--config[= ]\0(?!/)"
_BAKE_TARGET = r"\bbuildx bake (?:[\w./-]+ )*\0(?!\S)"
# The label of a CI machine. Some machine must have it, so it cannot follow a bump.
_RUNNER = r"""(?i:\b(?:runs[-_]on|runners?(?:[-_]?labels?)?))["']?:[\w\s"',.[-]*\0"""
_KEPT_ELSEWHERE = re.compile(f"{_GIT_REF}|{_REPOSITORY}|{_BAZEL_CONFIG}|{_BAKE_TARGET}|{_RUNNER}")
_FUNCTION = r"\bfunction +\0|^\s*\0 *\(\)"
_DEFINITIONS = {
    "batch": r"^\s*:\0",
    "shell": _FUNCTION,
    "powershell": r"(?i:\bfunction) +\0",
    "yaml": rf"{_FUNCTION}|^[\s-]*stage: *\0\s*$",
    "cmake": r"(?i:\b(?:function|macro|add_custom_target)) *\( *\0",
    "groovy": r"\b(?:def|void) +\0 *\(",
    "make": r"^(?:[\w.-]+ +)*\0(?: +[*+$]?[\w.-]+)* *:(?!:?=)",
    "settings": r'^(?:target|group|variable) +"\0"',  # Docker's bake files.
}
_USES = {
    "powershell": r"""(?:^|[{}])\s*["']\0["'] *\{""",
    "docker": r"(?i:^FROM .* AS )\0|--from=\0(?![:/])",
    "groovy": r"""\bcase +["']\0|\b(?:stage *\(|parallel )["'][\w :]*\0""",
    "python": r"""^\s*case [\w.|"' ]*\0""",
    "make": r"^\.PHONY *:.*\0",
}
# Where a name that the file defines is called. As an argument, the same word may well be a value.
_CALL = r"(?:^|[;&|{(]|\b(?:then|else|do|run:))\s*\0"
_REFERENCES = {"make": r"^\S[^=]*:[^=]*\0", "settings": r'(?:^|[\[,])\s*"\0"'}
_JOB_REFERENCES = {"needs", "dependsOn", "extends", "job", "branches", "runs-on", "runner_labels"}
_ARCHIVE = re.compile(r"\.[a-z]{2}\w*\Z")


def is_place_name(source: Source, start: int, end: int) -> bool:
    """Whether the text lies in the name of a label, function, case, make target, branch, CI job or step."""
    before = source.line_before(start)
    after = source.code[end : end + 200].partition("\n")[0]
    head, tail = re.split(r"[^\w.-]", before)[-1], re.split(r"[^\w.-]", after)[0]
    name = head + source.code[start:end] + tail
    line = before.removesuffix(head)[-200:] + "\0" + after.removeprefix(tail)
    if re.search(r"\b(?:steps|needs)\.", head) or _KEPT_ELSEWHERE.search(line):
        return True
    if source.syntax == "yaml" and _is_job(source, start, line):
        return True
    if "\0/" in line or re.search(r"\s", name) or _ARCHIVE.search(name):
        return False
    if ")" in after and re.search(_CASE, source.code[max(0, start - REACH) : start - len(before)] + line):
        return True
    definition = _DEFINITIONS.get(source.syntax)
    if any(
        re.search(pattern, line) for pattern in (_JUMP, _MAKE_GOAL, definition, _USES.get(source.syntax)) if pattern
    ):
        return True
    if source.syntax == "yaml" and re.match(r"""[\s-]*id: *["']?\0""", line):
        return re.findall(r"(?m)^\s*(steps|matrix):", source.code[:start])[-1:] == ["steps"]
    if not definition or not re.search(_REFERENCES.get(source.syntax, _CALL), line):
        return False
    return bool(re.search(definition.replace(r"\0", rf"{re.escape(name)}(?![\w.-])"), source.code, re.MULTILINE))


def _is_job(source: Source, start: int, line: str) -> bool:
    """The key of a CI job or of its template, and a use of one by another job."""
    is_key = re.fullmatch(r"(?:[\w.][\w./:+ -]*| {0,2}[\w./-]*)\0[\w./: -]*:\s*(?:&\S+\s*)?", line)
    is_anchor = re.search(r"(?:^|[ \[])[&*]\0", line)
    return bool(is_key or is_anchor) or yaml_key_at(source, start) in _JOB_REFERENCES


def is_identifier(source: Source, start: int, end: int) -> bool:
    """image_cu129 names a variable, an input or a job, and what it stands for is set elsewhere."""
    if is_place_name(source, start, end):
        return True
    before, text, after = source.line_before(start), source.lowered[start:end], source.code[end : end + 80]
    if "." in text or (before + text).lower().rstrip("0123456789_").endswith("cuda_path_v"):
        return False
    if re.search(r"(?<![\w/.-])[A-Z][A-Z0-9_]*_\Z", before) and source.code[start:end].isupper():
        return True
    if source.syntax == "python":
        return "-" not in text and len(re.findall("[\"']", before)) % 2 == 0 and not re.search(r"[/+=-]\Z", before)
    opens_line = re.fullmatch(r"\s*(?:(?:export|set|ARG|ENV) )?[\w-]*", before)
    is_variable = (source.syntax == "toml" or "-" not in before + text) and re.match(
        r"(?:\w*|[\w-]* )(?: *[:?+]?=(?!=)|\(\))", after
    )
    word = re.split(r"\W", before)[-1] + source.code[start:end] + re.split(r"\W", after)[0]
    if source.file.endswith("justfile") and re.search(rf"(?m)^{re.escape(word)} *:=", source.code):  # It needs no $.
        return True
    is_defined = opens_line and (is_variable or re.match(r"[\w-]*:\s", after))
    is_read = re.search(
        r"(?:\$[{(]?|%(?!2[Bb])|\b(?:inputs|needs|steps|outputs|env|matrix|vars)\.)\w[\w-]*\Z", f"{before}x"
    )
    return bool(is_defined or is_read)
