"""The kinds of the user's own files that sync and scan read, and their text without the comments."""

import re
from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from matrixgen.errors import Place
from matrixgen.policy.credentials import redact

# The first match wins, so that CMakeLists.txt is CMake and Dockerfile.md is a page.
_SYNTAXES = {
    "docs": r".*\.(mdx?|markdown|rst)|readme(\.txt)?",
    "shell": r".*\.(sh|bash|zsh|sbatch|slurm)|\.envrc",
    "batch": r".*\.(bat|cmd)",
    "powershell": r".*\.ps[dm]?1",
    "yaml": r".*\.ya?ml",
    "cmake": r"cmakelists\.txt|.*\.cmake",
    "python": r".*\.(py|bzl|bazel)",
    "docker": r"(.*[._-])?(docker|container)file([._-].*)?",
    "settings": r".*\.(toml|cfg|ini|env|mk|hcl|bazelrc)|(gnu)?makefile(\..*)?|jenkinsfile|meson\.build"
    r"|.*(requirements|constraints).*\.(txt|in)|.*(presets|settings|devcontainer|matrix|versions?|build|cuda).*\.json",
}
_FILE_NAME = re.compile(
    "|".join(rf"(?P<{name}>(?:{pattern})(?:\.in|\.j2)?)" for name, pattern in _SYNTAXES.items()), re.DOTALL
)
_LONGEST_LINE = 500
_SHEBANG = re.compile(r"#!.*\b(?:(python)|(?:ba|z|da)?sh\b)")
YAML_KEY = re.compile(r"([ -]*+)[\"']?([\w.-]+)[\"']?:(?:[ \t]+[\"']?([\w.-]*)|$)")
_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\\n]|\\.)*+"|'[^'\n]*'|(?<!\S)(#.*)""")
_BATCH_COMMENT = re.compile(r"^[ \t]*@?((?:rem\b|::).*)", re.MULTILINE | re.IGNORECASE)


def syntax_of(path: str, text: str = "") -> str:
    """By the file's name, or else by the `#!` line of its text. Empty for any other kind of file."""
    folder, _, name = path.lower().rpartition("/")
    if match := _FILE_NAME.fullmatch(f"requirements-{name}" if folder.endswith("requirements") else name):
        return str(match.lastgroup)
    shebang = _SHEBANG.match(text)
    return (shebang[1] or "shell") if shebang else ""


@dataclass(frozen=True)
class Source:
    file: str
    syntax: str
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def code(self) -> str:
        """The text with each comment turned into spaces, so that offsets still agree."""
        if self.syntax == "docs":
            return self.text
        if self.syntax == "batch":
            return _BATCH_COMMENT.sub(_blank, self.text)
        return "\n".join(_STRING_OR_COMMENT.sub(_blank, line) if "#" in line else line for line in self.lines)

    @cached_property
    def lowered(self) -> str:
        return lower(self.code)

    def place(self, line: int) -> Place:
        return Place(self.file, line, redact(self.lines[line - 1]))

    def place_at(self, offset: int) -> Place:
        return self.place(bisect(self._line_ends, offset) + 1)

    @cached_property
    def _line_ends(self) -> list[int]:
        return list(accumulate(len(line) + 1 for line in self.lines))

    def line_before(self, offset: int) -> str:
        return self.code[max(0, offset - _LONGEST_LINE) : offset].rpartition("\n")[2]


def lower(text: str) -> str:
    """Lower case of the same length, which `str.lower` does not promise outside ASCII."""
    return text.lower() if text.isascii() else text.encode("ascii", "replace").lower().decode()


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0]) if match[1] else match[0]
