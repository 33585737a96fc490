"""Variables whose use shows what they hold, as `/usr/local/cuda-$VER` and `sm_${CC}` do."""

import re
from functools import lru_cache

from matrixgen.adopt.values import CMAKE_NAMES, TORCH_NAME
from matrixgen.render.sync.sources import Source

_VARIABLE = r"""(?:\$\{\{ *(?:\w+\.)+(?P<key>[\w-]+) *\}\}|(?:\$env:|\$[{(]?|[%{@])(?P<name>[a-z_]\w*))"""
_LEADS = {
    "cuda": r"cuda(?:-[a-z-]+-|toolkit[-=]|[-_:@]|[/\\]+v?)|cu(?<![a-z]cu)|cuda[-_]?ver(?:sion)?(?:=|: )[\"']?",
    "archs": r"(?:sm|compute)_|gpu=cc|(?:cuda_?arch(?:s|itectures|_list)?|compute_cap)=[\"']?",
}
_USES = {kind: re.compile(f"(?:{lead}){_VARIABLE}") for kind, lead in _LEADS.items()}
_REPLACES = re.compile(r"(?i)replace|\b(?:tr|sed|subst) |\$\{\w+/|[%!]\w+:.=")


def respelled_names(source: Source) -> set[str]:
    """CMake's and torch's variables in which this file replaces something, as `${CUDAARCHS//,/;}` does."""
    names = [name for name in (*CMAKE_NAMES, TORCH_NAME) if name in source.text and source.syntax != "docs"]
    lines = [line for line in source.code.split("\n") if _REPLACES.search(line)] if names else []
    return {name for name in names if any(name in line for line in lines)}


@lru_cache(maxsize=4)
def _used_as(source: Source, kind: str) -> frozenset[str]:
    uses = _USES[kind].finditer(source.lowered) if source.syntax not in ("python", "docs") else ()
    return frozenset(use["key"] or use["name"] for use in uses)


def has_uses(source: Source, kind: str) -> bool:
    return bool(_used_as(source, kind))


def is_used_as(source: Source, name: str, kind: str) -> bool:
    return name.lower() in _used_as(source, kind)
