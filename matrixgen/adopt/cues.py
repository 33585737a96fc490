"""A quick first look at a file, so that the slow patterns read only the lines that could hold a value."""

import re

from matrixgen.adopt.labels import REACH

# Each starts with literal text, which `re` finds many times faster than one of several alternatives.
ARCH_CUES = [
    re.compile(pattern)
    for pattern in (
        r"arch(?<!search)(?!iv)",
        r"capabilit",
        r"gencode",
        r"compute_",
        r"compute.?(?:ver|cap)",
        r"target(?:(?<=gpu.target)|(?<=cuda.target)|(?<=nvcc.target)|(?<=gputarget)|(?<=cudatarget)|s?.?gpus?\b)",
        r"sm(?<![a-ce-z]sm)(?![a-rt-z])",
        r"cc(?<![a-z]cc)s?(?![a-z])",
        r"-(?:real|virtual)",
        r"\+ptx",
        r";(?<=[0-9af];)[0-9]",
        r"8(?<![\w.]8)\.?[69](?![\w.])",
        r"0(?<=[0-9.]0)[af](?![\w.])",
    )
]
PIN_CUES = [
    re.compile(pattern)
    for pattern in (
        r"cud(?:a|nn)(?:[\w-]{0,40}(?:ver|toolkit|release|tag|major|1[0-9][-_][0-9]|\W{1,4}1[0-9]{2})|[\W_]{0,40}v?(?:1[0-9]|[7-9])|.{0,80}[0-9]\.[0-9]|[\"']?:?\n)",
        r"cu(?:1[0-9]|9[0-2]|75|80|[_-]?ver|index)",
        r"gpu.arch.ver",
        r"ctk",
        r"toolkit\w*\W{1,6}1[0-9]",
        r"cud(?:a|nn)\]\n",
        r"cu(?:blas|fft|rand|solver|sparse|file|pti)[\w.-]*\W{0,40}1[0-9]",
        r"nv(?:cc|rtc|jitlink|jpeg|tx|vm)[\w.-]*\W{0,40}1[0-9]",
        r"libn(?:pp|ccl)",
        r"nvrtc-builtins",
        r"-(?:devel|runtime|base)-",
        r":1[1-3]\.[0-9][0-9.]*[-_]",
    )
]


def cue_offsets(lowered: str, cues: list[re.Pattern[str]]) -> list[int]:
    return [match.start() for cue in cues for match in cue.finditer(lowered)]


def near(text: str, offsets: list[int]) -> str:
    """The lines around the offsets. The others are emptied, so line numbers stay."""
    parts = []
    kept_to = 0
    for offset in sorted(offsets):
        start = max(kept_to, text.rfind("\n", 0, max(0, offset - REACH // 4)) + 1)
        end = text.find("\n", offset + REACH) + 1 or len(text)
        parts += ["\n" * text.count("\n", kept_to, start), text[start:end]]
        kept_to = end
    return "".join(parts)
