"""Architecture lists that are written as a compiler's own flags."""

import re
from collections.abc import Iterator

from matrixgen.adopt.messages import is_only_named
from matrixgen.adopt.values import Value, one_line
from matrixgen.cuda.spellings import parse_list
from matrixgen.render.sync.sources import Source

ARCH = r"(?:[2-9][0-9]|1[0-9][0-9])[af]?"
_CODES = r"""[\\"'\[]*\w+(?:,(?:sm|compute|lto)_\w+)*"""
_VIRTUAL_OPTION = r"""-(?:arch|gpu-architecture)[= ]["']?compute_\w+"""
_CODE_OPTION = rf"""-(?:code|gpu-code)[= ](?=[\\"'\[]*(?:sm|compute|lto)_){_CODES}"""
_OTHER_OPTIONS = r"""(?:[\s"',;\\\]]++-(?!-?(?:arch|code|gpu-|gen))[\w=+-]++){0,6}[\s"',;\\\]]++-?"""
_FLAG = (
    rf"""(?:arch=compute_\w+,\s*code={_CODES}|code={_CODES}[\\"'\]]*,\s*arch=compute_\w+"""
    rf"|{_VIRTUAL_OPTION}(?:{_OTHER_OPTIONS}{_CODE_OPTION})+|{_CODE_OPTION}{_OTHER_OPTIONS}{_VIRTUAL_OPTION}"
    r"|-(?:m?arch|gpu-architecture|gpu-name|-cuda-gpu-arch|-offload-arch)[= ](?:sm|compute)_[0-9]\w*"
    rf"|-(?:gpu=|ta=\w+:|mcuda=)(?:[\w.:]+,)*?cc{ARCH}(?:,cc{ARCH})*\b)"  # NVIDIA's HPC compilers.
)
_PAIRS = rf"(?<![\w=,])compute_{ARCH},sm_{ARCH}(?:;compute_{ARCH},(?:sm|compute)_{ARCH})*(?![\w,])"  # MSBuild's.
FLAGS = re.compile(rf"{_FLAG}(?:(?:[\s\"',;=+\\\]-]|gencode|generate-code)*?{_FLAG})*|{_PAIRS}")


def flag_lists(source: Source) -> Iterator[Value]:
    """nvcc's own flags, of which neighbours make one list. `-arch=sm_80` gives the cubin and its PTX."""
    for flags in FLAGS.finditer(source.lowered):
        entries = [entry for flag in re.findall(rf"{_FLAG}|{_PAIRS}", flags[0]) for entry in _emitted(flag)]
        before = source.line_before(flags.start())
        if not entries or is_only_named(source, flags) or re.search(r"([=!]=|EQUAL) *[\"']?\Z", before):
            continue
        yield Value(
            source.place_at(flags.start()),
            "archs",
            one_line(source.code[flags.start() : flags.end()]),
            codes=parse_list(";".join(entries)),
            in_docs=source.syntax == "docs",
            column=flags.start() - source.span_of(source.line_at(flags.start()))[0],
            appended=bool(re.search(r"\+=|(?i:append|extend)\b|\$[{(]?\w*(?i:flags|gencode|arch)|\+ *\[", before)),
        )


def _emitted(flag: str) -> list[str]:
    """The entries that one flag, or one `-arch` with its `-code`, puts into the binary."""
    if flag.startswith("compute_"):
        emitted = re.sub(r"compute_\w+,", "", flag)
    elif codes := re.findall(rf"code[= ]({_CODES})", flag):
        emitted = " ".join(codes)
    elif re.match("-(?:arch|gpu-architecture)", flag):
        emitted = flag.rpartition("sm_")[2]
    else:  # Only nvcc is known to add PTX.
        emitted = re.sub(r"\bcc(?=[0-9])", "sm_", flag)
    # The cubin that compute_100f,code=sm_100 builds is the family's.
    if family := re.search(r"""arch\w*[= ]["']?compute_([0-9]+)f""", flag):
        emitted = re.sub(rf"\bsm_{family[1]}\b", r"\g<0>f", emitted)
    return re.findall(rf"\b(?:sm_|compute_)?{ARCH}\b", emitted)
