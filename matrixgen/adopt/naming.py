"""Whether a number is a version of CUDA or cuDNN, going by the name that it is given."""

import re
from functools import cache

from matrixgen.adopt.embedded import IN_STEP
from matrixgen.adopt.labels import BOUND_WORDS, words_of
from matrixgen.cuda.catalog import builtin
from matrixgen.cuda.versions import dotted

VERSION_WORDS = {"version", "versions", "ver", "vers", "toolkit", "toolkits", "release", "desired", "tag", "short"}
# Under one of these names, a major alone is a version too, as in `ARG CUDNN=8`.
BARE_NAME = re.compile(r"(?i)(?:(?:pytorch|matrix|default|nvidia|target|tested|supported)[-_. ])?cud(?:a|nn)")

_PLAIN_WORDS = {
    *("matrix", "default", "supported", "nvidia", "with", "install", "setup", "sh", "bat", "ps", "env", "build"),
    *("use", "target", "base", "full", "major", "minor", "dotted", "dash", "pkg", "apt", "inputs", "linux", "windows"),
    *("conda", "override", "nodot", "num", "number", "suffix", "variant", "index", "int", "torch", "pytorch"),
    *("prev", "previous", "current", "next", "latest", "stable", "old", "new"),
}
_ARCH_WORDS = {"arch", "archs", "architectures", "compute", "capability", "capabilities", "gencode", "sm", "cc", "ccap"}
_OTHER_PROGRAMS = {
    *("driver", "umd", "python", "gcc", "gnu", "libgcc", "libstdcxx", "frontend", "standard", "host", "clang", "nccl"),
    *("tensorrt", "bindings", "core", "samples", "cmake", "ubuntu", "cutlass", "node", "xcode", "macos", "fmt"),
    *("pillow", "managed"),
}
_COUNT_WORDS = {"threads", "thread", "block", "blocks", "size", "count", "limit", "mem", "memory", "batch", "jobs"}
_PART_WORDS = frozenset(IN_STEP.split("|")) | {"libcublas"}
# PyTorch's shared workflows call the toolkit so.
_TORCH_NAMES = ({"gpu", "arch", "version"}, {"cuda", "arch", "version"})
# The catalog starts at CUDA 11, and older scripts are still about.
_OLDER_MINORS = {"10.0", "10.1", "10.2"}


@cache
def releases() -> set[str]:
    return {dotted(one) for toolkit in builtin().toolkits for one in (toolkit.version, *toolkit.releases)}


def is_toolkit(item: str) -> bool:
    """Whether some toolkit has this version, be it written 12.8, 128, 1281, 12080 or, for one of its parts, 12.8.93."""
    match = re.fullmatch(r"(1[0-9])0([0-9])0", item) or re.fullmatch(r"v?(1[0-9])[._-]?([0-9])(?:[0-3]|\..*)?", item)
    minor = ".".join(match.groups()) if match else ""
    return minor in releases() or minor in _OLDER_MINORS


def is_for_other(name: str) -> bool:
    """Whether the name is of a bound, a capability or another program. NCCL_CUDA is a toolkit, and CUDA_NCCL is not."""
    from_cuda = re.sub(r"(?i).*(?=cud(?:a|nn))", "", name)
    return bool(words_of(name) & (BOUND_WORDS | _ARCH_WORDS) or words_of(from_cuda) & _OTHER_PROGRAMS)


def has_own_words(name: str) -> bool:
    """Whether the name tells of something else than CUDA, as `GPUArrays` does and `default_version` does not."""
    words = words_of(name)
    return bool(words - VERSION_WORDS - _PLAIN_WORDS - {"image", "docker"}) and "cuda" not in words


def kind_of(name: str, item: str, is_setting: bool = False) -> str | None:
    """`is_setting` says that the number is unlikely to be a size or a measurement."""
    words = words_of(name)
    own = words - VERSION_WORDS - _PLAIN_WORDS
    dots = len(re.findall("[._-]", item))
    if words in _TORCH_NAMES and is_toolkit(item):
        return "cuda"
    if is_for_other(name) or ("minor" in words and not dots and "major" not in words):
        return None
    if words & _PART_WORDS and not re.search(r"-cu1[0-9]$", name):
        return "cuda" if dots and is_toolkit(item) and (is_setting or own <= _PART_WORDS) else None
    if not _is_version(name, item, is_setting):
        return None
    if "cudnn" in words:
        return "cudnn"
    # The version of one library, as in nvidia-cufft-cu12==11.3.3.
    if (dots > 2 and own != {"cuda"}) or re.search(r"[-_]cu(?:da)?1[0-9]x?$", name):
        return None
    if not own and "toolkit" in words and is_toolkit(item):
        return "cuda"
    # A 7.5 or an 8.0 is more likely a capability than a toolkit of 2016, unless the name says that it is a version.
    is_old = "cuda" in words and words & {"version", "ver"} and re.match(r"7\.[05]|8\.0|8$", item)
    is_cuda = words & {"cuda", "ctk"} or own == {"cu"}
    return "cuda" if is_cuda and (is_old or item.lstrip("cuv")[0] in "19") else None


def _is_version(name: str, item: str, is_setting: bool) -> bool:
    """The less a number looks like a version, the more its name must say so."""
    words = words_of(name)
    dots = len(re.findall("[._-]", item))
    if not dots and (re.match("(?i)num", name) or words & _COUNT_WORDS):
        return False
    if len(item) > 3 and item.isdigit():
        return is_setting and "cuda" in words and is_toolkit(item)
    if dots > 1 or words & VERSION_WORDS or (BARE_NAME.fullmatch(name) and not re.fullmatch("cu..", item)):
        return True
    if len(item.removeprefix("cu")) < 3:
        return "major" in words
    return (is_setting and is_toolkit(item)) or len(words - _PLAIN_WORDS) == 1
