"""What a page shows and nobody runs: its own comments, those of its code, and the output of commands."""

import re

from matrixgen.adopt.records import is_about_past_run
from matrixgen.render.sync.sources import Source, blanked

_COMMENT_OR_DIAGRAM = re.compile(r"<!--.*?-->|```\{?(?:mermaid|plantuml|dot)\b.*?```", re.DOTALL)
_FENCED = r"^[ \t]*(?P<fence>```+|~~~+)[^`\n]*\n(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)"
_MARKDOWN_CODE = re.compile(rf"{_FENCED}|(?:^(?: {{4}}|\t).*\n?)+", re.MULTILINE)
_RST_CODE = re.compile(r"(?:^[ \t]+[^\s|].*\n?)+", re.MULTILINE)
# Unlike a note or an item of a list, such a block is surely code, so it may go on after an empty line.
_RST_LISTING = re.compile(
    r"^(?P<indent>[ \t]*)(?:\.\. (?:source)?code[\w-]*::.*|(?!\.\. )\S.*::|::)\n(?:(?P=indent)[ \t]+\S.*\n?|[ \t]*\n)+",
    re.MULTILINE,
)
_COMMENT = re.compile(r""""[^"\n]*"|'[^'\n]*'|(?P<comment>(?<!\S)#.*|^[ \t]*(?://|::|(?i:rem)) .*)""", re.MULTILINE)
_PROMPT = r"(?:\(\S+\) )?(?:\S*[:~\]]\S*)?\$"  # As in `(env) me@host:~$`.
_USER_PROMPT = re.compile(rf"^[ \t]*{_PROMPT} ", re.MULTILINE)
_COMMAND_OR_LINE = re.compile(
    rf"^(?P<command>[ \t]*(?:{_PROMPT}|#|conda|pip3?|cmake|export|docker|sudo|python3?) (?:.*\\[ \t]*\n)*.*)|.+",
    re.MULTILINE,
)
# As in "The output should look like this:", up to the end of the first line of the block.
_ANNOUNCED_OUTPUT = re.compile(
    r"\b(?:(?:following|[Ee]xpected|[Ee]xample|[Ss]ample|will) output"
    r"|output (?:is|should|will|would|looks|like|similar))\b"
    r"(?:(?!\. ).)*(?:\s*\n\s*(?:```|~~~|\.\. ).*|::)\Z"
)


def without_comments(page: Source) -> str:
    """Each comment is turned into spaces, so that offsets still agree."""
    text = _COMMENT_OR_DIAGRAM.sub(lambda comment: blanked(comment[0]), page.text)
    code, listing = (_RST_CODE, _RST_LISTING) if ".rst" in page.file.lower() else (_MARKDOWN_CODE, _MARKDOWN_CODE)
    text = code.sub(_code_alone, text)
    if is_about_past_run(page.file):
        blocks = re.compile(f"(?P<code>{listing.pattern})|.+", re.MULTILINE)
        text = blocks.sub(lambda part: part["code"] or blanked(part[0]), text)
    return listing.sub(_without_output, text) if "$ " in text or "output" in text else text


def _code_alone(block: re.Match[str]) -> str:
    has_prompts = bool(_USER_PROMPT.search(block[0]))

    def kept(match: re.Match[str]) -> str:
        # Among commands that follow a `$`, one that follows a `#` is run by root.
        before = block[0][block[0].rfind("\n", 0, match.start()) + 1 : match.start()]
        is_command = has_prompts and not before.strip() and re.match(r"# [a-z./]", match[0])
        return blanked(match[0]) if match["comment"] and not is_command else match[0]

    return _COMMENT.sub(kept, block[0])


def _without_output(block: re.Match[str]) -> str:
    """Where commands follow a prompt, the lines after the first prompt that have none are what they printed."""
    first_line_end = block.start() + len(block[0].partition("\n")[0])
    if _ANNOUNCED_OUTPUT.search(block.string, max(0, block.start() - 120), first_line_end):
        return blanked(block[0])
    if not (prompt := _USER_PROMPT.search(block[0])):
        return block[0]
    head, session = block[0][: prompt.start()], block[0][prompt.start() :]
    return head + _COMMAND_OR_LINE.sub(lambda line: line[0] if line["command"] else blanked(line[0]), session)
