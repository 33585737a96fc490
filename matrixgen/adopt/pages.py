"""What a page shows and nobody runs: its own comments, those of its code, and the output of commands."""

import re

from matrixgen.render.sync.sources import Source, blanked

_HTML_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_FENCED = r"^[ \t]*(?P<fence>```+|~~~+)[^`\n]*\n(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)"
_MARKDOWN_CODE = re.compile(rf"{_FENCED}|(?:^(?: {{4}}|\t).*\n?)+", re.MULTILINE)
_RST_CODE = re.compile(r"(?:^[ \t]+[^\s|].*\n?)+", re.MULTILINE)
_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|(?P<comment>(?<!\S)#.*|^[ \t]*(?://|::|(?i:rem)) .*)""", re.MULTILINE)
_USER_PROMPT = re.compile(r"^[ \t]*\$ ", re.MULTILINE)
_COMMAND_OR_LINE = re.compile(
    r"^(?P<command>[ \t]*(?:[$#]|conda|pip3?|cmake|export|docker|sudo|python3?) (?:.*\\[ \t]*\n)*.*)|.+", re.MULTILINE
)


def without_comments(page: Source) -> str:
    """Each comment is turned into spaces, so that offsets still agree."""
    text = _HTML_COMMENT.sub(lambda comment: blanked(comment[0]), page.text)
    return (_RST_CODE if ".rst" in page.file.lower() else _MARKDOWN_CODE).sub(_code_alone, text)


def _code_alone(block: re.Match[str]) -> str:
    has_prompts = bool(_USER_PROMPT.search(block[0]))

    def kept(match: re.Match[str]) -> str:
        # Among commands that follow a `$`, one that follows a `#` is run by root.
        before = block[0][block[0].rfind("\n", 0, match.start()) + 1 : match.start()]
        is_command = has_prompts and not before.strip() and re.match(r"# [a-z./]", match[0])
        return blanked(match[0]) if match["comment"] and not is_command else match[0]

    code = _COMMENT.sub(kept, block[0])
    return _without_output(code) if has_prompts else code


def _without_output(code: str) -> str:
    """Where commands follow a prompt, the other lines are what they printed."""
    return _COMMAND_OR_LINE.sub(lambda line: line[0] if line["command"] else blanked(line[0]), code)
