"""Text that is only shown to a person, such as a usage line, an option's help or an error."""

import re
from bisect import bisect
from functools import lru_cache

from matrixgen.adopt.comparisons import is_compared
from matrixgen.adopt.labels import REACH
from matrixgen.render.sync.shell import yaml_key_at
from matrixgen.render.sync.sources import Source

_ECHO = re.compile(
    r"""(?:^|[;&|{)]|\bthen|\belse|\brun:|\bRUN|^\s*-)\s*@?"""
    r"""(?:echo|printf|Write-(?:Host|Error|Warning)|die|warn(?:ing)?|error|info|log(?:_\w+)?)[ ](?! *["']?\w+=)"""
    r"""(?P<text>(?:[^;&|"]|"[^"]*")*(?:"[^"]*)?)\Z"""
)
_MESSAGE = re.compile(
    r"""^\s*(?:print|message|raise|throw|(?:log|logger|logging|warnings)\.\w+)\b"""
    r"""|\b(?:help|description|_*comment\w*)["']?\s*[=:]\s*(?:"[^"]*|'[^']*|[^"',]*)\Z"""
    r"""|\bA[CS]_HELP_STRING\(|^\s*\[[a-z]+ [a-z]+ |^\s*\$0 |\be\.g\.|(?i:\b(?:for example|example:|usage:))"""
)
# A line that is one string, with several plain words and nothing of a command, goes on with a message.
_SENTENCE = re.compile(
    r"""\s*f?"(?![^"]*(?:=|&&| -\w|--|install))(?=(?:[^"]*?(?<=[ "])[A-Za-z][a-z]+ ){2})[^"]*"[,)\s]*"""
)
# The start of a call that shows its text, up to a place among its arguments.
_OPEN_CALL = re.compile(
    r"""(?:\b(?:message|warn|skip|exit|\w*(?:Error|Exception)|(?:log|logger|logging)\.\w+|_?(?:log|print)(?:_\w+)?"""
    r"""|(?:errors|warnings|problems|notes)\.append)|\bhelp ?=) ?\("""
    r"""(?:"(?:[^"\\]|\\.)*+"|'[^'\n]*'|\([^()]*\)|[^()"'])*+(?:"(?:[^"\\]|\\.)*+|'[^'\n]*)?\Z"""
)
# A here-document that goes to the terminal, and a script's help in a variable.
_SHOWN_BLOCK = re.compile(
    r"""^[ \t]*cat (?:>&2 )?<<-? ?["']?(\w+)["']?(?: >&2)?[ \t]*\n.*?^[ \t]*\1\b"""
    r"""|^[ \t]*(?:Write-(?:Host|Output) )?@["']\n.*?^["']@(?! *[|>])"""
    r"""|^[ \t]*(?:die|fail|error|warn) "[^"\n]*\n[^"]*\""""
    r"""|^[ \t]*\w*(?i:help|usage)\w*="(?:[^"\\]|\\.)*+\""""
    r'''|^[ \t]*\w*(?i:help|usage|epilog|examples)[^\n=]*= ?f?""".*?"""''',
    re.DOTALL | re.MULTILINE,
)
_CACHE_HELP = re.compile(r'(?:\bCACHE\s+\w+|\b(?i:option)\(\s*\w+)\s+"[^"]*\Z')
_YAML_PROSE = {"description", "displayName", "title", "commit-message", "placeholder", "summary"}
# What is sent to a file, a pipe or the CI service is no message.
_OUTPUT = re.compile(r""">\s*[\w"'$/.~%](?![^"]*"\s*$)|>>|\s\|\s|##vso|::set-""")
# What a tool printed, and a page shows.
_PASTED = re.compile(
    r"""\s*(?:<b>)?(?:-- [A-Z]|(?:Successfully|Collecting|Downloading|Looking in|Traceback|\w+Error:) |File ")"""
    r"|\s*\[[A-Z]{2,9}\] |\s*[0-9]+\) [\w-]+/[0-9]"
    r"|.*Driver Version: |\s*Requirement already satisfied|\s*\[?20[0-9-]{6,8}[ T][0-9]{2}:[0-9]{2}"
)
# An installed version, as in `torch 2.6.0+cu126`, and a field of a program's JSON answer.
_PRINTED_VALUE = re.compile(r"""(?<![\w=./@-])(?<![=|] )[0-9][\w.]*\+\Z|^\s*"[a-z_]+": "\Z""")


def is_only_named(source: Source, match: re.Match[str]) -> bool:
    """Whether the text is compared or shown, and so sets nothing."""
    return is_compared(source, *match.span()) or is_message(source, match.start())


def is_message(source: Source, offset: int) -> bool:
    before = source.line_before(offset)
    line = before + source.code[offset : offset + REACH].partition("\n")[0]
    if source.syntax == "docs":
        is_pasted = _PASTED.match(source.code, *source.span_of(source.line_at(offset)))
        return bool(is_pasted or _PRINTED_VALUE.search(before))
    if source.syntax in ("shell", "python", "powershell") and bisect(_shown_edges(source), offset) % 2:
        return True
    if source.syntax == "cmake" and _CACHE_HELP.search(source.code, max(0, offset - REACH), offset):
        return True
    if source.syntax == "yaml" and _is_yaml_prose(source, offset):
        return True
    if "GITHUB_STEP_SUMMARY" in line:
        return True
    if _OUTPUT.search(line):
        return False
    if source.syntax in ("python", "cmake") and (
        _SENTENCE.fullmatch(line)
        or (re.match(r'\s*f?"', line) and _goes_on_with_sentence(source, offset))
        or re.fullmatch(r'\s*f?"[^"]*\\n"\s*', line)
        or _OPEN_CALL.search(source.code, max(0, offset - REACH), offset)
    ):
        return True
    if echo := _ECHO.search(before):
        # A shell function returns a value so, as one word or as numbers.
        text = line[echo.start("text") :].strip("; \t\\")
        return " " in text and bool(re.search("[A-Za-z]{2}", re.sub(r"-real|-virtual|\+PTX|sm_|compute_", "", text)))
    return bool(_MESSAGE.search(before))


def _goes_on_with_sentence(source: Source, offset: int) -> bool:
    """Python joins strings that no comma parts."""
    above = source.lines[max(0, source.line_at(offset) - 2)]
    return above.rstrip().endswith('"') and bool(_SENTENCE.fullmatch(above))


@lru_cache(maxsize=2)
def _shown_edges(source: Source) -> list[int]:
    return [edge for match in _SHOWN_BLOCK.finditer(source.code) for edge in match.span()]


def _is_yaml_prose(source: Source, offset: int) -> bool:
    """A step's title says "Install CUDA 12.8.1". In `wheel-cu128`, the version is part of a name that others use."""
    line = re.sub(r"\$\{\{.*?\}\}", "x", source.code[slice(*source.span_of(source.line_at(offset)))].rstrip())
    is_of_job = source.file.startswith(".github/workflows/") and re.match(r"(?: {4})?name: ", line)
    is_title = is_of_job or re.match(r"[\s-]*(?:run-)?name: +\S+ +\S", line)
    is_html = re.search(r"<(?:code|b|li)>", source.line_before(offset))
    return bool(is_title or is_html) or yaml_key_at(source, offset) in _YAML_PROSE
