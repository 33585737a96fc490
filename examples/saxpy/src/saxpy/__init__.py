"""y = a * x + y on the GPU."""

import ctypes
import sys
from collections.abc import Sequence
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name("saxpy.dll" if sys.platform == "win32" else "libsaxpy.so")))


def cuda_version() -> int:
    return _library.saxpy_cuda_version()


def saxpy(a: float, x: Sequence[float], y: Sequence[float]) -> list[float]:
    if len(x) != len(y):
        raise ValueError("x and y differ in length")
    array = ctypes.c_float * len(x)
    result = array(*y)
    if error := _library.saxpy(len(x), ctypes.c_float(a), array(*x), result):
        raise RuntimeError(f"CUDA error {error}")
    return list(result)
