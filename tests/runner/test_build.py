"""build.sh under bash and build.ps1 under pwsh, with stand-ins for the programs that they call."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
import zipfile
from fnmatch import fnmatch
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.conftest import BASE
from tests.support.standins import HOSTILE, toml_text

LIST = "75-real;80-real;90-real;90-virtual"
KERNELS = """
kernels.on = { cmake = "USE_ON" }
kernels.off = { enabled = false, cmake = "USE_OFF" }
kernels.spelled = { enabled = false, env = "SPELLED", values = ["TRUE", "FALSE"] }
"""
MAKES_WHEEL = "write(args[-1] + '/demo-1.0-py3-none-any.whl')"


def test_default_wheel_build_passes_exact_arguments_and_variables(shell):
    done = shell.machine.run(shell.script("build", KERNELS + 'nvcc.compress = "size"\nbuild.jobs = 3'))
    assert done.returncode == 0, done.text
    dist = Path.cwd() / "dist" / shell.target()
    install, build, repair = shell.machine.python_calls()
    assert install["args"][:3] == ["-m", "pip", "install"]
    requirements = install["args"][install["args"].index("--target") + 2 :]
    assert all("==" in tool for tool in requirements)
    assert ("delvewheel" if shell.suffix == "ps1" else "auditwheel") in requirements[0]
    assert build["args"] == ["-m", "pip", "wheel", ".", "--verbose", "--no-deps", "--wheel-dir", str(dist)]
    assert build["cwd"] == str(Path.cwd())
    expected = {
        "CMAKE_ARGS": f"-DCMAKE_CUDA_ARCHITECTURES={LIST} -DUSE_ON=ON -DUSE_OFF=OFF",
        "CUDAARCHS": LIST,
        "TORCH_CUDA_ARCH_LIST": "7.5;8.0;9.0+PTX",
        "NVCC_APPEND_FLAGS": "--compress-mode=size",
        "SPELLED": "FALSE",
        "CUDA_HOME": str(shell.machine.folder),
        "MAX_JOBS": "3",
        "CMAKE_BUILD_PARALLEL_LEVEL": "3",
    }
    assert {name: build["env"].get(name) for name in expected} == expected
    excluded = {
        "ps1": ["nvcuda.dll", "cudart64_12.dll", "cudnn64_9.dll", "cudnn_ops64_9.dll"],
        "sh": ["libcuda.so.1", "libcudart.so.12", "libcudnn.so.9", "libcudnn_ops.so.9"],
    }[shell.suffix]
    patterns = [pattern for argument in repair["args"] for pattern in re.split("[=:;]", argument)]
    assert [name for name in excluded if not any(fnmatch(name, pattern) for pattern in patterns)] == []
    assert ("--analyze-existing" if shell.suffix == "ps1" else "--only-plat") in repair["args"]
    assert [path.name for path in dist.iterdir()] == ["demo-1.0-cp311-cp311-repaired.whl"]


@pytest.mark.parametrize(
    ("version", "env", "frontend"),
    [
        ("3.12", {}, "build --wheel --no-isolation"),
        ("3.8", {}, "pip wheel . --verbose --no-deps --no-build-isolation"),
        ("3.12", {"PIP_CONFIG_SETTINGS": "a=b"}, "pip wheel . --verbose --no-deps --no-build-isolation"),
    ],
)
def test_a_torch_extension_takes_pip_only_where_it_must(bash, version, env, frontend):
    bash.machine.add("python3", f"print({version!r}) if '-c' in args else sys.exit('wheel' in ' '.join(args[1:4]))")
    script = bash.script("build", 'gpus.dialect = "torch"\nwheel.repair = false')
    bash.machine.run(script, env=env)
    assert frontend in " ".join(bash.machine.calls("python3")[-1]["args"])
    assert frontend in bash.machine.run(script, version, "--dry-run", env=env).stdout


def test_default_nuget_build_passes_the_list_as_one_argument(shell):
    library, rid = ("demo.dll", "win-x64") if shell.suffix == "ps1" else ("libdemo.so", "linux-x64")
    shell.machine.add("cmake", f"if '--prefix' in args: write(after('--prefix') + '/lib/{library}')")
    done = shell.machine.run(shell.script("build", KERNELS + 'nuget.version = "1.2.3"', package="nuget"))
    assert done.returncode == 0, done.text
    build = f"{Path.cwd()}/build/{shell.target('nuget')}"
    configure, compile_, _ = (call["args"] for call in shell.machine.calls("cmake"))
    defines = [f"-DCMAKE_CUDA_ARCHITECTURES={LIST}", "-DUSE_ON=ON", "-DUSE_OFF=OFF"]
    assert configure == ["-S", ".", "-B", build, "-DCMAKE_BUILD_TYPE=Release", *defines]
    assert compile_ == ["--build", build, "--config", "Release"]
    package = json.loads(Path("dist", shell.target("nuget"), "package.nupkg").read_text())
    assert package["files"] == [f"runtimes/{rid}/native/{library}"]
    assert "<version>1.2.3</version>" in package["nuspec"]
    parent = json.loads(Path("dist/nuget-parent/parent.nupkg").read_text())
    assert f'<dependency id="demo.{rid}" version="[1.2.3]" />' in parent["nuspec"]


def test_any_text_arrives_unchanged(shell):
    shell.machine.add("record", MAKES_WHEEL)
    values = {f"V{index}": text for index, text in enumerate(HOSTILE) if text}
    table = ", ".join(f"{name} = {toml_text(text)}" for name, text in values.items())
    step = toml_text(["record", *HOSTILE, "{{python}} {Other} {}", "{cmake_defines}", "{root}/a b", "{dist}"])
    more = f"wheel.repair = false\nbuild.steps = [{step}]\nbuild.env = {{ {table} }}\nbuild.cmake = {{ {table} }}"
    done = shell.machine.run(shell.script("build", more))
    assert done.returncode == 0, done.text
    (call,) = shell.machine.calls("record")
    defines = [f"CMAKE_CUDA_ARCHITECTURES={LIST}", *(f"{name}={text}" for name, text in values.items())]
    assert call["args"][:-1] == [*HOSTILE, "{python} {Other} {}", *defines, f"{Path.cwd()}/a b"]
    assert {name: call["env"][name] for name in values} == values
    assert shlex.split(call["env"]["CMAKE_ARGS"])[:3] == [f"-D{define}" for define in defines[:3]]
    assert not list(Path.cwd().rglob("pwned"))


def test_env_file_sets_the_same_variables(shell, tmp_path):
    shell.machine.add("record")
    env = shell.script("env", 'build.env = { A = "a;b $(c)", B = "{root}/x", C = "{cudnn_home}" }')
    caller = tmp_path / f"caller.{shell.suffix}"
    caller.write_text(f". '{env}'\nrecord\n")
    assert shell.machine.run(caller, env={"CUDA_HOME": "/opt/cuda"}).returncode == 0
    found = shell.machine.calls("record")[0]["env"]
    assert [found[name] for name in ("A", "B", "C", "CUDAARCHS")] == ["a;b $(c)", f"{tmp_path}/x", "/opt/cuda", LIST]


@pytest.mark.parametrize("release", ["12.9", "12.80", "13.0"])
def test_stops_on_another_nvcc(bash, release):
    bash.machine.add("nvcc", f"print('release {release}, V{release}.1')")
    done = bash.machine.run(bash.script("build"))
    assert done.returncode != 0
    assert f"is CUDA {release}, but the policy pins 12.8" in done.text
    assert not bash.machine.python_calls()


def test_a_script_that_starts_nvcc_leads_to_the_toolkit(bash, tools):
    (bash.machine.bin / "nvcc").write_text(f'#!/bin/sh\nexec {tools.prefix}/bin/nvcc "$@"')
    bash.render("wheel.repair = false", base=BASE.replace("12.8.1", "12.9.1"))
    done = bash.machine.run(*Path("out").glob("*/build.sh"))
    assert done.returncode == 0, done.text
    assert bash.machine.python_calls()[-1]["env"]["CUDA_HOME"] == str(tools.prefix.resolve())


@pytest.mark.parametrize("key", ["before", "steps", "after"])
def test_stops_when_a_command_fails(shell, key):
    shell.machine.add("broken", "sys.exit(3)")
    shell.machine.add("later")
    done = shell.machine.run(shell.script("build", f'build.{key} = [["broken"], ["later"]]'))
    assert done.returncode != 0
    assert "broken failed with exit code 3" in done.text
    assert shell.machine.calls("broken")
    assert not shell.machine.calls("later")


def test_packages_of_an_earlier_build_do_not_count(bash):
    script = bash.script("build", 'build.steps = [["true"]]\nbuild.artifacts = "build/**/dist/*"')
    for stale in (Path("build/a/dist/old-1-py3-none-any.whl"), Path("dist", bash.target(), "old-1-py3-none-any.whl")):
        stale.parent.mkdir(parents=True)
        stale.write_text("x")
    time.sleep(0.02)
    done = bash.machine.run(script)
    assert done.returncode != 0
    assert "left no new .whl file" in done.text


def test_collects_artifacts_at_any_depth_from_another_folder(bash):
    bash.machine.add("make", "for name in ('a [1]/b/dist/x.whl', 'dist/y.whl', 'dist/z.tar.gz', 'w.whl'): write(name)")
    Path("sub dir").mkdir()
    more = 'wheel.repair = false\nbuild = { cwd = "sub dir", steps = "make", artifacts = "sub dir/**/dist/*" }'
    done = bash.machine.run(bash.script("build", more))
    assert done.returncode == 0, done.text
    assert sorted(os.listdir(Path("dist", bash.target()))) == ["x.whl", "y.whl"]  # noqa: PTH208


@pytest.mark.parametrize(("size", "fits"), [(1000, True), (1001, False)])
def test_budget_applies_to_the_repaired_wheel(bash, size, fits):
    done = bash.machine.run(bash.script("build", 'budget.wheel = "1 kB"'), env={"REPAIRED_SIZE": str(size)})
    assert (done.returncode == 0, "over the budget" in done.text) == (fits, not fits)


def test_abi3_refuses_a_wheel_for_one_python(bash):
    for name in ("python", "python3"):
        body = "print('3.10') if '-c' in args else write(after('--wheel-dir') + '/demo-1-cp310-cp310-any.whl')"
        bash.machine.add(name, body)
    done = bash.machine.run(bash.script("build", 'wheel = { abi3 = true, repair = false, python = ["3.12", "3.10"] }'))
    assert "the build backend made demo-1-cp310-cp310-any.whl" in done.text
    assert bash.machine.python_calls()[-1]["env"]["SKBUILD_WHEEL_PY_API"] == "cp310"


def test_refuses_a_python_of_another_version(shell):
    shell.machine.real_python()
    done = shell.machine.run(shell.script("build"), "3.13t")
    assert done.returncode != 0
    assert "found no Python 3.13t" in done.text


NUGET = 'build.steps = "make"\nnuget.files = "lib/*"\n'


@pytest.mark.parametrize(
    ("setting", "env", "version"),
    [
        ('{ file = "VERSION" }', {}, "2.0.1"),
        ('{ tag = "rel-" }', {"GITHUB_REF": "refs/tags/rel-3.1.0-rc1"}, "3.1.0-rc1"),
        ('{ tag = "v" }', {"BUILD_SOURCEBRANCH": "refs/heads/main"}, "0.0.0-dev"),
        ('{ tag = "v" }', {"GITHUB_REF": "refs/tags/nightly"}, None),
    ],
)
def test_nuget_version(bash, setting, env, version):
    bash.machine.add("make", "write('lib/a.bin')")
    Path("VERSION").write_bytes(b"\xef\xbb\xbf2.0.1 \r\n")
    done = bash.machine.run(bash.script("build", f"{NUGET}nuget.version = {setting}", package="nuget"), env=env)
    if version:
        assert f"<version>{version}</version>" in Path("dist", bash.target("nuget"), "package.nupkg").read_text()
    else:
        assert done.returncode != 0
        assert "not a NuGet version" in done.text


def test_nuget_refuses_two_files_of_one_name(bash):
    bash.machine.add("make", "write('lib/a/x.bin', b'1'); write('lib/b/x.bin', b'2')")
    done = bash.machine.run(bash.script("build", NUGET.replace("lib/*", "lib/**/*.bin"), package="nuget"))
    assert done.returncode != 0
    assert "two different files to pack are called x.bin" in done.text


def test_real_dotnet_keeps_the_description_as_text(bash, tools):
    text = "<b>&amp; $version$ $id$ \"x\" 'y' ]]> é\nnext"
    bash.machine.add("make", "write('lib/a.so')")
    (bash.machine.bin / "dotnet").unlink()
    script = bash.script(
        "build", f"{NUGET}nuget.description = {toml_text(text)}\nnuget.license = 'MIT'", package="nuget"
    )
    env = {name: value for name, value in tools.env.items() if name.startswith("DOTNET")}
    done = bash.machine.run(script, env=env | {"PATH": f"{bash.machine.env['PATH']}:{env['DOTNET_ROOT']}"})
    assert done.returncode == 0, done.text
    with zipfile.ZipFile(next(Path("dist/nuget-parent").iterdir())) as package:
        assert ElementTree.fromstring(package.read("demo.nuspec")).find(".//{*}description").text == text


def test_powershell_leaves_its_caller_s_environment_alone(pwsh, tmp_path):
    pwsh.machine.add("record")
    caller = tmp_path / "caller.ps1"
    caller.write_text(f"$env:CUDAARCHS = 'mine'\n& '{pwsh.script('build')}'\nrecord\n")
    assert pwsh.machine.run(caller).returncode == 0
    (call,) = pwsh.machine.calls("record")
    assert (call["env"]["CUDAARCHS"], "CMAKE_ARGS" in call["env"]) == ("mine", False)


def test_powershell_runs_batch_files_and_scripts_with_whole_arguments(pwsh):
    pwsh.machine.add("build.bat", MAKES_WHEEL, folder=Path.cwd())
    Path("step.ps1").write_text("if ($args[0] -ne '90;89;86') { exit 1 }")
    steps = '[["./step.ps1", "90;89;86"], ["./build.bat", "A=90;89;86", "{dist}"]]'
    done = pwsh.machine.run(pwsh.script("build", f"build.steps = {steps}"))
    assert done.returncode == 0, done.text
    assert pwsh.machine.calls("build.bat")[0]["args"][0] == "A=90;89;86"


def test_build_sh_is_executable(bash):
    assert subprocess.run([bash.script("build")], env=bash.machine.env, capture_output=True).returncode == 0


def test_relative_paths_in_the_environment_are_the_caller_s(shell):
    machine = shell.machine
    machine.add("nvcc", "print('release 12.8, V12.8.93')", folder=machine.folder / "cuda/bin")
    machine.add("mine", f"print(3.12) if '-c' in args else {MAKES_WHEEL}", folder=machine.folder / "venv")
    script = shell.script("build", 'wheel.repair = false\nbuild.steps = [["{python}", "{dist}"]]')
    done = machine.run(script, env={"PYTHON": "venv/mine", "CUDA_HOME": "cuda"})
    assert done.returncode == 0, done.text
    env = machine.calls("mine")[-1]["env"]
    # A build that calls plain `nvcc` gets the one that was checked.
    assert [env["CUDA_HOME"] + "/bin", env["PATH"].split(":")[0]] == [f"{machine.folder}/cuda/bin"] * 2
    assert "PYTHON is" in machine.run(script, env={"PYTHON": "venv/typo"}).text


STALE_SETUP = """
import os
from setuptools import Extension, setup
macro = ("LIST", '"%s"' % os.environ["CUDAARCHS"])
setup(name="demo", version="1", ext_modules=[Extension("a", ["a.c"], define_macros=[macro])])
"""


def test_setuptools_builds_again_when_only_the_policy_changed(bash):
    Path("setup.py").write_text(STALE_SETUP)
    Path("a.c").write_text("const char *list = LIST;")
    step = toml_text([sys.executable, "setup.py", "bdist_wheel", "--dist-dir", "{dist}"])
    # Some Pythons link with a search path of their own, which only the real patchelf could take out again.
    bash.machine.env["LDSHARED"] = "gcc -shared"
    for more in ("", 'gpus.tune = "L4"'):
        done = bash.machine.run(bash.script("build", f"wheel.repair = false\nbuild.steps = [{step}]\n{more}"))
        assert done.returncode == 0, done.text
    with zipfile.ZipFile(next(Path("dist", bash.target()).iterdir())) as wheel:
        assert b"75-real;80-real;89-real" in wheel.read(wheel.namelist()[0])


def test_abi3_stops_before_building_with_too_old_a_python(bash):
    for name in ("python", "python3"):
        bash.machine.add(name, "print('3.9')")
    done = bash.machine.run(bash.script("build", 'wheel = { abi3 = true, python = ["3.12", "3.10"] }'))
    assert "wheel.abi3 needs Python 3.10 or later" in done.text
    assert not Path("dist").exists()


def test_the_project_s_own_dotnet_starts_in_manylinux(bash):
    del bash.machine.env["DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"]
    bash.machine.add("make")
    bash.machine.run(bash.script("build", NUGET, package="nuget"), env={"AUDITWHEEL_PLAT": "manylinux_2_28_x86_64"})
    assert bash.machine.calls("make")[0]["env"]["DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"] == "1"
