"""Build a whole release as CI would, one job after the other, and compare its CPU time with one `pip wheel` a Python.

    python -m benchmarks.release_speed {cmake,torch} PYTHON PYTHON... [--files N] [--sample]

It needs CUDA 13.0 in CUDA_HOME, and nvcc, CMake, Ninja and ccache on PATH. For `torch`, each Python needs torch for
that CUDA and setuptools. Installing those is left out on both sides.
Each job starts from a fresh checkout, and runs one compiler at a time.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import mean

from benchmarks.timing import report, run

TARGET = "wheel-linux-x86_64-cu130"
SHARDS = 8
LIMITS = {"cmake": {"total": 0.40, "path": 0.30, "second": 0.25}, "torch": {"total": 0.45, "path": 0.45}}
ARCHS = {"CUDAARCHS": "80-real;90", "TORCH_CUDA_ARCH_LIST": "8.0;9.0+PTX"}
POLICY = """
name = "demo"
matrix.cuda = "13.0.2"
gpus = {{ require = ["A100", "H100"], archs = "80-real;90", dialect = "{kind}" }}
toolchain.source = "system"
wheel = {{ python = {pythons}, manylinux = "manylinux_2_34" }}
build = {{ shards = {shards}, jobs = 1 }}
"""
# Like most real kernels, these take their time from unrolled templates. Each takes seconds; a real one, a minute.
KERNEL = """
template <int Tile> __global__ void mix_{number}(const float *x, float *y) {{
  float sums[Tile];
#pragma unroll
  for (int i = 0; i < Tile; ++i) sums[i] = x[threadIdx.x * Tile + i];
#pragma unroll
  for (int i = 0; i < Tile; ++i)
#pragma unroll
    for (int j = 0; j < Tile; ++j) sums[i] = fmaf(sums[j], x[i * Tile + j], sums[i] + {number});
#pragma unroll
  for (int i = 0; i < Tile; ++i) y[threadIdx.x * Tile + i] = sums[i];
}}
void launch_{number}(const float *x, float *y) {{ {launches} }}
"""
TILES = (16, 24, 32)
PYPROJECT = '[build-system]\nrequires = {}\nbuild-backend = "{}"\n[project]\nname = "demo"\nversion = "1.0"\n'
PROJECTS = {
    "cmake": {
        "pyproject.toml": PYPROJECT.format(["scikit-build-core"], "scikit_build_core.build"),
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.25)
            project(demo LANGUAGES CXX CUDA)
            find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
            file(GLOB kernels csrc/*.cu)
            Python_add_library(demo MODULE WITH_SOABI csrc/module.cpp ${kernels})
            install(TARGETS demo DESTINATION .)
        """,
        "csrc/module.cpp": """
            #include <Python.h>
            static PyModuleDef module = {PyModuleDef_HEAD_INIT, "demo"};
            PyMODINIT_FUNC PyInit_demo() { return PyModule_Create(&module); }
        """,
    },
    "torch": {
        "pyproject.toml": PYPROJECT.format(["setuptools", "torch"], "setuptools.build_meta"),
        "setup.py": (
            "from glob import glob\nfrom setuptools import setup\n"
            "from torch.utils.cpp_extension import BuildExtension, CUDAExtension\n"
            'module = CUDAExtension("demo", sorted(glob("csrc/*")))\n'
            'setup(packages=[], ext_modules=[module], cmdclass={"build_ext": BuildExtension})\n'
        ),
        "csrc/module.cpp": """
            #include <torch/extension.h>
            void launch_0(const float *x, float *y);
            void mix(torch::Tensor x, torch::Tensor y) { launch_0(x.data_ptr<float>(), y.data_ptr<float>()); }
            PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("mix", mix); }
        """,
    },
}


def version_of(python: str) -> str:
    return run(python, "-c", "import sysconfig; print(sysconfig.get_python_version())").output.decode().strip()


class Release:
    def __init__(self, folder: Path, kind: str, pythons: list[str], files: int) -> None:
        self._source, self._checkout, self._artifacts = (folder / name for name in ("source", "job", "artifacts"))
        self._kind, self._files, self._versions = kind, files, {python: version_of(python) for python in pythons}
        policy = POLICY.format(kind=kind, pythons=list(self._versions.values()), shards=SHARDS)
        texts = PROJECTS[kind] | {"matrixgen.toml": policy}
        for number in range(files):
            launches = " ".join(f"mix_{number}<{tile}><<<1, 32>>>(x, y);" for tile in TILES)
            texts[f"csrc/mix_{number}.cu"] = KERNEL.format(number=number, launches=launches)
        (self._source / "csrc").mkdir(parents=True)
        for name, text in texts.items():
            (self._source / name).write_text(text)
        run(sys.executable, "-m", "matrixgen", "render", cwd=self._source)
        for command in ("init --quiet", "add --all"):
            subprocess.run(["git", *command.split()], cwd=self._source, check=True)

    def _check_out(self) -> None:
        shutil.rmtree(self._checkout, ignore_errors=True)
        shutil.copytree(self._source, self._checkout)

    def _job(self, name: str, python: str, *command: str) -> tuple[float, str]:
        variables = {"PYTHON": python, "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
        words = [f"{name}={value}" for name, value in variables.items()]
        done = report(name, [run("bash", "-c", 'exec env "$@" 2>&1', "-", *words, *command, cwd=self._checkout)])
        return done.cpu, done.output.decode()

    def baseline(self, python: str) -> float:
        self._check_out()
        variables = ARCHS | {"MAX_JOBS": "1", "CMAKE_BUILD_PARALLEL_LEVEL": "1", "TORCH_NO_COMPILER_WRAPPER": "1"}
        isolation = ["--no-build-isolation"] if self._kind == "torch" else []
        pip = [python, "-m", "pip", "wheel", ".", "--no-deps", "--wheel-dir=dist", *isolation]
        words = [f"{name}={value}" for name, value in variables.items()]
        return self._job(f"pip wheel, Python {self._versions[python]}", python, *words, *pip)[0]

    def _script(self, name: str, python: str, *arguments: str) -> tuple[float, str]:
        return self._job(name, python, "bash", f"out/{TARGET}/build.sh", self._versions[python], *arguments)

    def hand_on(self, name: str) -> None:
        shutil.move(self._checkout / ".toolchain/cache", self._artifacts / name)

    def shards(self, python: str, numbers: Iterable[int], count: int) -> list[float]:
        shutil.rmtree(self._artifacts, ignore_errors=True)
        times = []
        for number in numbers:
            self._check_out()
            times.append(self._script(f"shard {number} of {count}", python, "--shard", f"{number}/{count}")[0])
            self.hand_on(f"shard--{number}")
        return times

    def first(self, python: str) -> float:
        shutil.rmtree(self._artifacts, ignore_errors=True)
        self._check_out()
        seconds, _ = self._script(f"Python {self._versions[python]}, with an empty cache", python)
        self.hand_on("first")
        return seconds

    def wheel(self, python: str) -> float:
        self._check_out()
        shutil.copytree(self._artifacts, self._checkout / ".toolchain/shards")
        seconds, log = self._script(f"Python {self._versions[python]}, with that cache", python)
        if not re.search(rf"(?m)^reused {self._files} of {self._files + 1} files", log):
            sys.exit(f"{log}\nThat job did not reuse exactly the CUDA files.")
        return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=PROJECTS)
    parser.add_argument("pythons", nargs="+", type=lambda name: str(Path(shutil.which(name) or name).absolute()))
    parser.add_argument("--files", type=int, default=16, help="the number of CUDA files")
    parser.add_argument("--sample", action="store_true", help="run one job of each kind, and count it for the others")
    args = parser.parse_args()
    pythons, limits = args.pythons, LIMITS[args.kind]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        release = Release(Path(scratch), args.kind, pythons, args.files)
        measured = pythons[-1:] if args.sample else pythons
        baseline = mean(map(release.baseline, measured))
        (compile_job,) = release.shards(pythons[0], [1], 1)
        # The wheels' jobs get the same cache from any number of shards, so they count for both ratios.
        wheels = list(map(release.wheel, measured))
        # No shard has more files than the first.
        shards = release.shards(pythons[0], [1] if args.sample else range(1, SHARDS + 1), SHARDS)
        ratios = {
            "total": (compile_job + mean(wheels) * len(pythons)) / (baseline * len(pythons)),
            "path": (max(shards) + max(wheels)) / baseline,
        }
        if "second" in limits:
            first = release.first(pythons[0])
            ratios["second"] = release.wheel(pythons[1]) / first
    titles = {
        "total": "all jobs, with one compile job / all baseline jobs",
        "path": f"longest path, with {SHARDS} shards / one baseline job",
        "second": "second Python / first Python",
    }
    for name, ratio in ratios.items():
        print(f"{titles[name]}: {ratio:.2f} (limit {limits[name]:.2f})")
    return int(any(ratio > limits[name] for name, ratio in ratios.items()))


if __name__ == "__main__":
    sys.exit(main())
