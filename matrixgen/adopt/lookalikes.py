"""Versions that have the toolkit's number by chance, and that a bump must leave alone."""

import re

from matrixgen.render.sync.sources import Source

# Each ends where a version starts, and its group says whose version that is.
_OWNERS = [
    re.compile(pattern + r"\Z")
    for pattern in (
        r"([\w.-]+)(?:\[[\w,]*\])?(?:==|@)",
        r"""(\w+)[-_]version["']?[=:] ?["']?""",
        r"""(?:include|update|id)=["']([^"']*)["'] +version=["']\[?""",
        r'"([^"]+)": *\{[^{}]*"version": *"',
        r"""(\w*(?:osx|macos|xcode|gcc|clang|debian)\w*)["']?(?:=|: | = )["']?""",
        r"\b(gcc\w*|clang|llvm|python|cmake|jcuda[a-z-]*?|pycuda|node|xcode|macos)[-/=@]",
    )
]
_OF_TOOLKIT = re.compile(r"cu|nv|ctk|toolkit|image|docker|container|tag|short|full|base|major|minor|pkg|package")
_WITH_OWN_NUMBERS = re.compile(r"cufft|curand|cusolver|cusparse|npp|nvjpeg|jcuda|pycuda")
_OF_PROJECT = re.compile(r"""(?:<(?:package|assembly|file)?version(?:prefix)?>|^version = ["']|\bproject\(.*)\Z""")


def is_lookalike(source: Source, start: int) -> bool:
    """Whether the version at `start` is the project's own, or that of another program or library."""
    before = source.line_before(start)[-120:].lower()
    owner = next((match[1] for pattern in _OWNERS if (match := pattern.search(before))), None)
    if owner is None:
        table = source.lowered[max(0, start - 300) : start].rpartition("\n[")[2].partition("]")[0]
        return bool(_OF_PROJECT.search(before)) and not (source.syntax == "toml" and "cuda" in table)
    return not _OF_TOOLKIT.search(owner) or bool(_WITH_OWN_NUMBERS.search(owner))
