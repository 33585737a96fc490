"""Architectures that are given by name, as in `TORCH_CUDA_ARCH_LIST="Volta;8.0"` and `-DKokkos_ARCH_AMPERE80=ON`."""

import re
from collections.abc import Iterator

from matrixgen.adopt.labels import BOUND_WORDS, labels_at
from matrixgen.adopt.messages import is_only_named
from matrixgen.adopt.values import TORCH_NAME, Value, one_line
from matrixgen.cuda.codes import Code
from matrixgen.cuda.spellings import parse_list
from matrixgen.render.sync.shell import is_unquoted
from matrixgen.render.sync.sources import Source

# What torch builds, or once built, for each name. CMake's old FindCUDA nearly agrees.
NAMED_LISTS = {
    "fermi": "2.0",
    "kepler+tesla": "3.7",
    "kepler": "3.5+PTX",
    "maxwell+tegra": "5.3",
    "maxwell": "5.0;5.2+PTX",
    "pascal": "6.0;6.1+PTX",
    "volta+tegra": "7.2",
    "volta": "7.0+PTX",
    "turing": "7.5+PTX",
    "ampere+tegra": "8.7",
    "ampere": "8.0;8.6+PTX",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell+tegra": "11.0",
    "blackwell": "10.0;10.3;12.0;12.1+PTX",
}
GENERATIONS = frozenset(name.partition("+")[0] for name in NAMED_LISTS)

_GENERATION = f"(?:{'|'.join(sorted(GENERATIONS))})"
_NUMBERED = rf"{_GENERATION}([3-9][0-9]|1[0-2][0-9])"  # Kokkos's Volta70.
_ENTRY = re.compile(rf"{_NUMBERED}|{_GENERATION}(?:\+te(?:gra|sla))?|[1-9][0-9]?\.[0-9][af]?(?:\+ptx)?")
_RUN = re.compile(rf"(?<![\w./+-])(?:{_ENTRY.pattern})(?:[ \t;,\"']+(?:{_ENTRY.pattern}))*(?![\w/-]|\.\w)")
_SWITCH = re.compile(rf"""\b\w*_arch_({_NUMBERED})(?=(?::bool)?["']?[=: ]+["']?(?:on|true|yes|1)\b)""")
_CUES = [re.compile(f"{name}(?<![a-z]{name})(?![a-z])") for name in GENERATIONS]
_HOST_FIRST = re.compile(r"\w+,\Z")  # As in KOKKOS_ARCH = "SNB,Volta70".
_LIST_WORDS = {"arch", "archs", "architecture", "architectures"}


def named_lists(source: Source) -> Iterator[tuple[Value, re.Match[str]]]:
    """Each with its text in the file."""
    if "arch" not in source.lowered or not any(cue.search(source.lowered) for cue in _CUES):
        return
    for switch in _SWITCH.finditer(source.lowered):
        if not is_only_named(source, switch):
            yield _value(source, switch.span(1), ""), switch
    for run in _RUN.finditer(source.lowered):
        if not re.search(_GENERATION, run[0]) or not _codes(run[0]) or is_only_named(source, run):
            continue
        host = _HOST_FIRST.search(source.line_before(run.start()))
        labels = labels_at(source, run.start() - (len(host[0]) if host else 0))
        # `architecture: Ampere` describes a GPU.
        for label in (one for one in labels if one.assigned and one.words & _LIST_WORDS):
            is_for_build = label.words & {"cuda", "nvcc"} or label.name == "GPU_ARCH" or re.search(_NUMBERED, run[0])
            if is_for_build and not label.words & BOUND_WORDS:
                yield _value(source, run.span(), label.name), run
                break


def _codes(text: str) -> tuple[Code, ...]:
    entries = (f"sm_{one[1]}" if one[1] else NAMED_LISTS.get(one[0], one[0]) for one in _ENTRY.finditer(text))
    return parse_list(";".join(entry for entry in entries if "+te" not in entry))


def _value(source: Source, span: tuple[int, int], name: str) -> Value:
    start, end = span
    text = source.code[start:end]
    codes = _codes(text.lower())
    return Value(
        source.place_at(start),
        "archs",
        one_line(re.sub("[\"']", "", text)),
        name,
        codes if name == TORCH_NAME else tuple(dict.fromkeys(code.cubin for code in codes)),
        in_docs=source.syntax == "docs",
        states_ptx=name == TORCH_NAME,
        unquoted=";" in text and is_unquoted(source, start + text.index(";")),
        column=start - source.span_of(source.line_at(start))[0],
        by_generation=True,
    )
