"""Whether a shell will read a semicolon as the end of a command."""

import re

from matrixgen.render.sync.sources import YAML_KEY, Source

_QUOTED = re.compile(
    r"""<<-?[ \t]*["']?(\w+)["']?.*?(?:\n[ \t]*\1\b|\Z)"""
    r"""|\\.|"(?:[^"\\]|\\.)*+(?:"|\Z)|'[^']*(?:'|\Z)|\$\{[^}]*(?:\}|\Z)""",
    re.DOTALL,
)
_YAML_SCRIPTS = {"run", "script", "before_script", "bash", "pwsh", "powershell", "command", "commands", "inlineScript"}
_COMMAND_IN_DOCS = re.compile(r"\s*(\$ )?(export |\w+=|cmake |make |python3? |pip3? |\./)[^`]*")
_CMD_SET = re.compile(r"\s*(- )?(\w+: )?set ", re.IGNORECASE)


def is_unquoted(source: Source, offset: int) -> bool:
    """`offset` is that of the semicolon."""
    start = source.code.rfind("\n", 0, offset) + 1
    while source.code[:start].rstrip(" \n").endswith("\\"):
        start = source.code.rfind("\n", 0, start - 1) + 1
    command = source.code[start:offset]
    if command.endswith(("\\", "`")) or _is_open(command):
        return False
    if source.syntax in ("shell", "powershell"):
        return not _is_open(source.code[:offset])
    if source.syntax == "docker":
        return command.lstrip().upper().startswith("RUN ")
    if source.syntax == "yaml":
        key = _yaml_key_at(source, offset)
        # cmd.exe, which runs Azure's `script` on Windows, gives a semicolon no such meaning.
        may_be_cmd = "shell: cmd" in source.lowered or (key == "script" and "windows" in source.lowered)
        return key in _YAML_SCRIPTS and not may_be_cmd and not _CMD_SET.match(command)
    return source.syntax == "docs" and bool(_COMMAND_IN_DOCS.fullmatch(command))


def _is_open(text: str) -> bool:
    """Whether a character after `text` would be inside quotes, a here-document or `${...}`."""
    return any(match.end() > len(text) for match in _QUOTED.finditer(f"{text};"))


def _yaml_key_at(source: Source, offset: int) -> str:
    """The key whose value the text at `offset` is part of."""
    *above, own = source.code[:offset].split("\n")
    if key := YAML_KEY.match(own):
        return key[2]
    depth = len(own) - len(own.lstrip(" -"))
    outer = (key for line in reversed(above) if (key := YAML_KEY.match(line)) and len(key[1]) < depth)
    return next((key[2] for key in outer), "")
