"""Names that hold the toolkit's version and set nothing, such as nvidia-nccl-cu12. A bump must take them along."""

import re
from collections.abc import Iterator

from matrixgen.adopt.messages import is_message
from matrixgen.adopt.values import Value
from matrixgen.render.sync.libraries import WITH_MAJOR
from matrixgen.render.sync.sources import Source

# NVIDIA's and its partners' packages that come once for each CUDA major.
_MAJOR_IN_PACKAGE = re.compile(
    r"\b(?:nvidia[-_][a-z_-]+|cupy|(?:lib)?cudnn[0-9]?[a-z-]*|tensorrt[a-z_-]*|cutensor|jax"
    r"|(?:lib|pylib)?(?:cudf|cuml|cugraph|cuvs|rmm|raft))[-_]cu(?:da-?)?(1[0-9])(?![0-9]|\.[0-9])"
)
_MAJOR_IN_TOOLKIT = re.compile(r"(?:/usr/local/cuda-|cuda-toolkit-|jax\[cuda)(1[0-9])(?![0-9]|[._-][0-9$%{*])")
_MAJOR_IN_LIBRARY = re.compile(rf"{WITH_MAJOR}(1[2-9])(?=0_0|[^0-9.]|\.d|\Z)")
_MAJOR_AS_SUFFIX = re.compile(r"""suffix["']? *[=:] *["']?-?cu(1[0-9])(?![\w.])""")
_MAJOR_IN_CLASSIFIER = re.compile(r"cuda :: (1[0-9])(?![0-9.]| ::)")
# NVIDIA's installer sets this variable, and Visual Studio finds the toolkit by it.
_PATH_VARIABLE = re.compile(r"cuda_path_v(1[0-9])_([0-9])(?![0-9])")


def find_followers(source: Source) -> Iterator[Value]:
    # A program or a page names such packages to choose between them, not to install one.
    if source.syntax == "docs" or (source.syntax == "python" and not source.file.endswith("setup.py")):
        return
    if not re.search(r"(?i:cuda)|(?:cu|64_|\.so\.)1|0_0", source.text):
        return
    patterns = [_MAJOR_IN_PACKAGE, _MAJOR_IN_TOOLKIT, _MAJOR_AS_SUFFIX, _MAJOR_IN_CLASSIFIER, _PATH_VARIABLE]
    # A file that names the libraries of several majors, as a repair step's exclusions do, serves them all.
    if len(set(re.findall(rf"{WITH_MAJOR}(1[0-9])", source.lowered))) == 1:
        patterns.append(_MAJOR_IN_LIBRARY)
    for match in (match for pattern in patterns for match in pattern.finditer(source.lowered)):
        if not is_message(source, match.start()):
            yield Value(source.place_at(match.start()), "cuda", match[0], version=tuple(map(int, match.groups())))
