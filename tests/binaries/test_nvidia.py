"""nvidia.toml tells whose library a file is, and packaging.toml what wheel repair leaves out. They must agree."""

from fnmatch import fnmatchcase

import pytest

from matrixgen.binaries.nvidia import nvidia_library
from matrixgen.cuda.catalog import read_data

PATTERNS = [
    (pin, pattern)
    for pin, systems in read_data("packaging")["libraries"].items()
    if pin != "torch"
    for patterns in systems.values()
    for pattern in patterns
]
NAMES = """
    libcuda.so.1 libnvidia-ml.so.1 nvcuda.dll nvml.dll libcudart.so.12 libcublasLt.so.12 libcufft.so.11 libcufile.so.0
    libcupti.so.12 libcurand.so.10 libcusolver.so.11 libcusparse.so.12 libnppc.so.12 libnvfatbin.so.12
    libnvJitLink.so.12 libnvjpeg.so.12 libnvrtc.so.12 libnvToolsExt.so.1 cudart64_12.dll cublas64_12.dll cufft64_11.dll
    cupti64_2025.1.1.dll curand64_10.dll cusolver64_11.dll cusparse64_12.dll nppc64_12.dll nvfatbin_120_0.dll
    nvjitlink_120_0.dll nvjpeg64_12.dll nvrtc64_120_0.dll nvtoolsext64_1.dll libcudnn_ops.so.9 cudnn64_9.dll
    libcusparseLt.so.0 cusparselt.dll libnccl.so.2 libnvshmem_host.so.3 libnvinfer.so.10 libnvonnxparser.so.10
    nvinfer_10.dll nvonnxparser_10.dll libnvblas.so.12 libnvperf_host.so libnvvm.so.4 nvblas64_12.dll
    nvperf_host.dll nvvm64_40_0.dll
"""


@pytest.mark.parametrize(("pin", "pattern"), PATTERNS)
def test_what_repair_leaves_to_a_pin_is_known_as_that_pin_s(pin, pattern):
    found = [nvidia_library(name) for name in NAMES.split() if fnmatchcase(name, pattern)]
    assert {library and (library.pin or "driver") for library in found} == {pin}
