"""Setup installs the pinned libraries beside the toolkit, and the build is held to every pin."""

import json
import os
import re
import shutil
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.packages import files_in, make_wheel
from tests.support.released import released_wheel

RECORD = 'toolchain.source = "system"\nwheel.repair = false\nbuild.steps = [["record", "{dist}"]]\n'
BASH_ONLY = pytest.mark.parametrize("shell", ["bash"], indirect=True)


def header(prefix, version):
    numbers = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=False)
    return "".join(f"#define {prefix}_{name} {number}\n" for name, number in numbers)


@pytest.fixture
def host(shell, tmp_path):
    """A machine whose pip is the real one, and finds only stand-ins for two releases of cuTENSOR."""
    machine = shell.machine
    machine.add("g++", "print(14)")
    (machine.folder / "vs/VC/Tools/MSVC/14.44.35207").mkdir(parents=True)
    (machine.folder / "vs/VC/Auxiliary/Build").mkdir(parents=True)
    machine.add("vswhere", f"print({str(machine.folder / 'vs')!r})")
    machine.add("cmd", "os.environ['INCLUDE'] = 'sdk'; rest = args[args.index('&&') + 1 :]; os.execv(rest[0], rest)")
    machine.add("record", "write(args[0] + '/demo-1-py3-none-any.whl')")
    for version in ("2.3.1", "2.4.1"):
        files = {"cutensor/include/cutensor.h": header("CUTENSOR", version), "cutensor/lib/libcutensor.so.2": version}
        make_wheel(machine.folder / "house", files, "cutensor_cu12", version)
    machine.env |= {"PYTHON": sys.executable, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(machine.folder / "house")}
    return shell


def built_with(host, setup, env=None):
    for script in (setup, setup.with_stem("build")):
        done = host.machine.run(script, env=env)
        assert done.returncode == 0, done.text
    return host.machine.calls("record")[-1]["env"]


def test_the_build_gets_the_pinned_release_and_not_the_one_that_the_shell_names(host, files, tmp_path):
    files({"newer/include/cutensor.h": header("CUTENSOR", "2.4.1")})
    setup = host.script("setup", f'{RECORD}pins.cutensor = "2.3.1.0"')
    env = built_with(host, setup, {"CUTENSOR_HOME": str(tmp_path / "newer")})
    home = Path(env["CUTENSOR_HOME"])
    assert (home / "lib/libcutensor.so").read_text() == "2.3.1"
    assert env["CUTENSOR_ROOT"] == env["CMAKE_PREFIX_PATH"] == str(home)
    headers, libraries = ("CPATH", "LIBRARY_PATH") if host.suffix == "sh" else ("INCLUDE", "LIB")
    assert (env[headers].split(":")[0], env[libraries].split(":")[0]) == (f"{home}/include", f"{home}/lib")


@BASH_ONLY
def test_the_machine_s_copy_serves_only_at_the_pinned_version(host, files, tmp_path):
    files({"mine/include/nccl.h": header("NCCL", "2.27.5")})
    env = {"NCCL_HOME": str(tmp_path / "mine")}
    assert built_with(host, host.script("setup", f'{RECORD}pins.nccl = "2.27.5"'), env)["NCCL_ROOT"] == env["NCCL_HOME"]
    build = host.script("build", f'{RECORD}pins.nccl = "2.27.7"')
    done = host.machine.run(build, env=env)
    assert (done.returncode, "has nccl 2.27.5, but the policy pins 2.27.7" in done.text) == (1, True)
    done = host.machine.run(build.with_stem("setup"), env=env)
    assert (done.returncode, "cannot install nccl 2.27.7" in done.text) == (1, True)
    assert not [*Path(".toolchain").glob("nccl*"), *Path(".toolchain").glob("partial*")]


@BASH_ONLY
def test_a_copy_inside_the_toolkit_may_not_hide_the_pinned_one(host):
    (host.machine.folder / "include").mkdir()
    (host.machine.folder / "include/cutensor.h").write_text(header("CUTENSOR", "2.4.1"))
    setup = host.script("setup", f'{RECORD}pins.cutensor = "2.3.1"')
    host.machine.run(setup)
    done = host.machine.run(setup.with_stem("build"))
    assert (done.returncode, "has cutensor 2.4.1, but the policy pins 2.3.1; remove" in done.text) == (1, True)


def test_tensorrt_comes_from_its_archive(host, files, tmp_path):
    version = header("TRT", "10.13.2") + "#define NV_TENSORRT_MAJOR TRT_MAJOR_ENTERPRISE\n"
    files({"packed/top/include/NvInferVersion.h": version, "packed/top/lib/nvinfer_10.dll": ""})
    release = tmp_path / "mirror/machine-learning/tensorrt/10.13.2"
    (release / "tars").mkdir(parents=True)
    with tarfile.open(release / "tars/TensorRT-10.13.2.6.Linux.x86_64-gnu.cuda-12.9.tar.gz", "w:gz") as archive:
        archive.add("packed/top", "top")
    shutil.make_archive(release / "zip/TensorRT-10.13.2.6.Windows.win10.cuda-12.9", "zip", "packed")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="mirror")) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        setup = host.script("setup", f'{RECORD}pins.tensorrt = "10.13.2"')
        env = built_with(host, setup, {"MATRIXGEN_MIRROR": f"http://127.0.0.1:{server.server_port}"})
        server.shutdown()
    assert Path(env["TENSORRT_HOME"], "lib" if host.suffix == "sh" else "bin", "nvinfer_10.dll").exists()


def test_the_plan_has_what_each_platform_and_library_needs(render):
    render("""
        matrix.platform = ["linux-x86_64", "windows-x86_64"]
        pins = { nccl = "2.27.5-1", cusparselt = "0.8.0", cutensor = "2.3.1", torch = "2.8" }
        gpus.dialect = "torch"
    """)
    linux, windows = (json.loads(path.read_text())["toolchain"] for path in sorted(Path("out").glob("*/plan.json")))
    both = ["nvidia-cusparselt-cu12==0.8.0", "cutensor-cu12==2.3.1"]
    assert [row[3] for row in linux["pinned"]] == [*both, "nvidia-nccl-cu12==2.27.5"]
    assert [row[3] for row in windows["pinned"]] == both
    assert linux["constraints"] == ["cutensor-cu12==2.3.1", "torch==2.8.*"]
    render('pins = { cusparselt = "0.8.0", cutensor = "2.3.1" }')
    components = json.loads(Path("out/wheel-linux-x86_64-cu128/plan.json").read_text())["toolchain"]["components"]
    assert {"libcusparse", "libcublas"} <= set(components)


BACKEND = """
import importlib.metadata, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    print("built against", importlib.metadata.version("cutensor-cu12"))
    return shutil.copy("made/demo-1.0-py3-none-any.whl", folder).rpartition("/")[2]
"""


@BASH_ONLY
def test_an_isolated_build_obeys_the_pins(host, files, tmp_path):
    system = 'requires = ["cutensor-cu12"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    files({"pyproject.toml": f"[build-system]\n{system}", "backend.py": BACKEND})
    make_wheel("made", {"demo/__init__.py": ""})
    build = host.script("build", 'toolchain.source = "system"\nwheel.repair = false\npins.cutensor = "2.3.1"')
    done = host.machine.run(build, env={"MATRIXGEN_TOOLCHAIN": str(tmp_path / "with space")})
    assert (done.returncode, "built against 2.3.1" in done.text) == (0, True), done.text


@BASH_ONLY
@pytest.mark.parametrize(("requires", "is_held"), [('"a[b]", "torchvision"', True), ('"a[b]",\n"torch>=2"', False)])
def test_the_toolkit_s_pin_does_not_choose_the_torch_of_an_isolated_build(host, files, requires, is_held):
    system = f'[build-system]\nbuild-backend = "b"\nrequires = [{requires}]'
    files({"pyproject.toml": f'{system}\n[project]\ndependencies = ["torch"]'})
    host.machine.run(host.script("build", f'{RECORD}pins.nccl = "2.27.5"'), env={"PIP_CONSTRAINT": "mine.txt"})
    mine, ours = host.machine.calls("record")[0]["env"]["PIP_CONSTRAINT"].split()
    lines = Path(ours.removeprefix("file://")).read_text().split()
    assert (mine, lines) == ("mine.txt", ["cuda-toolkit==12.8.1"] * is_held + ["nvidia-nccl-cu12==2.27.5"])


@pytest.mark.parametrize(
    ("more", "is_set"),
    [
        ("", True),
        ('gpus.dialect = "torch"', False),
        ('build.steps = [["{python}", "-m", "pip", "wheel", ".", "--no-build-isolation"]]', False),
        ('build.steps = [["{python}", "-m", "pip", "wheel", "."]]', True),
    ],
)
def test_pip_gets_no_build_constraint_where_it_would_refuse_one(bash, more, is_set):
    bash.machine.run(bash.script("build", f"wheel.repair = false\n{more}"), env={"PIP_CONFIG_SETTINGS": "a=b"})
    (call,) = (call for call in bash.machine.python_calls() if "wheel" in call["args"])
    assert ("PIP_BUILD_CONSTRAINT" in call["env"]) == is_set


CMAKE = """
cmake_minimum_required(VERSION 3.24)
project(demo CXX CUDA)
find_library(LIBRARY nccl REQUIRED)
add_library(demo SHARED demo.cu)
target_link_libraries(demo PRIVATE ${LIBRARY})
install(TARGETS demo DESTINATION demo)
"""
PYPROJECT = """
project = { name = "demo", version = "1.0" }
build-system = { requires = ["scikit-build-core"], build-backend = "scikit_build_core.build" }
"""
SOURCE = """
#include <nccl.h>
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
extern "C" int compiled() { return NCCL_VERSION_CODE; }
extern "C" int loaded() { int version; ncclGetVersion(&version); return version; }
"""
PACKAGE = """
import ctypes, pathlib
library = ctypes.CDLL(pathlib.Path(__file__).with_name("libdemo.so"))
"""


@pytest.mark.downloads
def test_a_wheel_that_links_the_real_nccl_builds_from_the_pin_alone(render, files, tools, cli):
    files({"CMakeLists.txt": CMAKE, "pyproject.toml": PYPROJECT, "demo.cu": SOURCE})
    files({"src/demo/__init__.py": PACKAGE})
    ask = "from demo import library; print('NCCL', library.compiled(), library.loaded())"
    more = f'toolchain.source = "system"\npins.nccl = "2.27.5"\ntest.commands = [["{{python}}", "-c", "{ask}"]]'
    render(more, base='name = "demo"\nmatrix.cuda = "12.9.1"\ngpus.archs = "80"\n')
    house = released_wheel("nvidia-nccl-cu12", "2.27.5").parent
    env = {"CUDA_HOME": str(tools.prefix), "PYTHON": sys.executable}
    env["PIP_FIND_LINKS"] = f"{house} {os.environ.get('PIP_FIND_LINKS', '')}"
    for script in ("setup", "build", "test"):
        done = tools.run("bash", f"out/wheel-linux-x86_64-cu129/{script}.sh", env=env)
    compiled, loaded = map(int, re.search(r"NCCL (\d+) (\d+)", done.stdout).groups())
    assert compiled == 22705 <= loaded
    assert re.search(r"with /.*/site-packages/nvidia/nccl/lib/libnccl.so.2", done.stdout)
    (wheel,) = Path("dist").rglob("*.whl")
    assert b"Requires-Dist: nvidia-nccl-cu12>=2.27.5,<3;" in files_in(wheel)["demo-1.0.dist-info/METADATA"]
    # Outside a manylinux image, the wheel may get a newer tag.
    assert {one["rule"] for one in cli("verify", wheel, "--format", "json").json["findings"]} <= {"glibc-too-new"}
