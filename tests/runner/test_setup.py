"""setup.sh and setup.ps1, against a loopback server with manifests of NVIDIA's shape."""

import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from matrixgen.runner import toolkit

NVCC = b"#!/bin/sh\necho 'Cuda compilation tools, release 12.8, V12.8.93'\n"
CUDA = {
    "cuda_nvcc": {"bin/nvcc": NVCC},
    "cuda_cudart": {"lib/cudart": b"runtime", "include/cuda.h": b""},
    "cuda_cccl": {"include/cub.h": b""},
    "libcublas": {"lib/cublas": b""},
    "cuda_gdb": {"bin/cuda-gdb": b""},
    "visual_studio_integration": {"visual_studio_integration/MSBuildExtensions/a.props": b""},
}


def archive(top, files, windows):
    data = io.BytesIO()
    if windows:
        with zipfile.ZipFile(data, "w") as packed:
            for name, content in files.items():
                packed.writestr(f"{top}/{name}", content)
    else:
        with tarfile.open(fileobj=data, mode="w:xz") as packed:
            for name, content in files.items():
                member = tarfile.TarInfo(f"{top}/{name}")
                member.size, member.mode = len(content), 0o755
                packed.addfile(member, io.BytesIO(content))
    return data.getvalue()


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests[self.path] += 1
        fault = server.fault if "cudart" in self.path and server.requests[self.path] <= server.failures else None
        body = server.files.get(self.path)
        if body is None or fault == "404":
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if fault == "stall":
            return self.rfile.read(1)
        return self.wfile.write({"cut": body[: len(body) // 2], "checksum": body[::-1]}.get(fault, body))

    def log_message(self, *args):
        pass


@pytest.fixture
def mirror():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.files, server.requests, server.fault, server.failures = {}, Counter(), None, 99

    def entry(product, name, version, platform, files):
        top, windows = f"{name}-{platform}-{version}-archive", platform.startswith("windows")
        path = f"{name}/{platform}/{top}.{'zip' if windows else 'tar.xz'}"
        server.files[f"/{product}/redist/{path}"] = data = archive(top, files, windows)
        return {"relative_path": path, "sha256": hashlib.sha256(data).hexdigest(), "size": str(len(data))}

    platforms = ("linux-x86_64", "windows-x86_64")
    cuda = {name: {p: entry("cuda", name, "12.8.93", p, files) for p in platforms} for name, files in CUDA.items()}
    cudnn = {
        p: {v: entry("cudnn", "cudnn", f"9.10.2.21_{v}", p, {"lib/cudnn": v.encode()}) for v in ("cuda11", "cuda12")}
        for p in platforms
    }
    server.files["/cuda/redist/redistrib_12.8.1.json"] = json.dumps({"release_label": "12.8.1", **cuda}).encode()
    server.files["/cudnn/redist/redistrib_9.10.2.json"] = json.dumps({"cudnn": cudnn}).encode()
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.policy = f'toolchain.mirror = "{server.url}/"\npins.cudnn = "9.10.2.21"\n'
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


VCVARSALL = """
print("** Developer Prompt", flush=True)
os.environ.update(INCLUDE="it's;C:/sdk", PATH=f"/msvc:{os.environ['PATH']}:/vs-cmake", VSNAME="Zoë’s\\nX=1")
command = args[args.index("&&") + 1 :]
os.execv(command[0], command)
"""
BASH_ONLY = pytest.mark.parametrize("shell", ["bash"], indirect=True)
PWSH_ONLY = pytest.mark.parametrize("shell", ["pwsh"], indirect=True)


@pytest.fixture
def host(shell):
    """The shell, on a machine with compilers that are too new beside one that fits."""
    machine = shell.machine
    machine.real_python()
    machine.add("g++", "print('15.1.0')")
    machine.add("g++-14", "print('14')")
    studios = {"2026": ["14.50.35717"], "2022": ["14.38.33130", "14.44.35207"]}
    for studio, toolsets in studios.items():
        for folder in ("Auxiliary/Build", *(f"Tools/MSVC/{toolset}" for toolset in toolsets)):
            (machine.folder / studio / "VC" / folder).mkdir(parents=True)
    machine.add("vswhere", f"print(*{[str(machine.folder / studio) for studio in studios]}, sep='\\n')")
    machine.add("cmd", VCVARSALL)
    machine.add("record", "write(args[0] + '/demo-1-py3-none-any.whl')")
    return shell


RECORD = 'wheel.repair = false\nbuild.steps = [["record", "{dist}"]]\n'


def installed():
    return sorted(
        path.name for path in Path(".toolchain").iterdir() if path.name not in (".gitignore", "downloads", "work")
    )


def test_redist_installs_only_what_is_needed_and_the_build_uses_it(host, mirror):
    more = f'{mirror.policy}{RECORD}toolchain.components = ["cublas", "visual_studio_integration"]'
    setup = host.script("setup", more)
    done = host.machine.run(setup)
    assert done.returncode == 0, done.text
    (cuda,) = Path(".toolchain").absolute().glob("redist-*")
    files = {path.relative_to(cuda).as_posix() for path in cuda.rglob("*") if path.is_file()}
    extra = {"extras/visual_studio_integration/MSBuildExtensions/a.props"} if host.suffix == "ps1" else set()
    assert files == {"bin/nvcc", "lib/cudart", "lib/cublas", "lib/cudnn", "include/cuda.h", "include/cub.h"} | extra
    assert (cuda / "lib/cudnn").read_text() == "cuda12"

    (cuda / "bin/nvcc").chmod(0o755)
    host.machine.add("nvcc", "print('release 11.0, V11.0.1')")
    done = host.machine.run(setup.with_stem("build"))
    assert done.returncode == 0, done.text
    env = host.machine.calls("record")[0]["env"]
    assert env["CUDA_HOME"] == env["CUDNN_HOME"] == str(cuda)
    if host.suffix == "sh":
        assert env["CUDAHOSTCXX"] == env["NVCC_CCBIN"] == str(host.machine.bin / "g++-14")
        assert (cuda / "lib64/cudart").exists()
    else:
        (call,) = host.machine.calls("cmd")
        assert call["args"][:5] == ["/d", "/c", ".\\vcvarsall.bat", "x64", "-vcvars_ver=14.44.35207"]
        assert call["cwd"].endswith("2022/VC/Auxiliary/Build")
        assert (env["INCLUDE"], env["PATH"].split(":")[:2]) == ("it's;C:/sdk", ["/msvc", f"{cuda}/bin"])
        assert env["PATH"].endswith(":/bin:/vs-cmake")
        assert (env["VSNAME"], "X" in env) == ("Zoë’s\nX=1", False)


def test_an_older_windows_archive_is_laid_out_like_the_installer_s(tmp_path):
    files = ["lib/cudart.lib", "lib/cudart64_110.dll", "lib/x64/cuda.lib", "lib/cmake/cub.cmake"]
    (tmp_path / "a.zip").write_bytes(archive("top", dict.fromkeys(files, b""), windows=True))
    toolkit._unpack(tmp_path / "a.zip", tmp_path / "cuda", "x64")
    found = {path.relative_to(tmp_path / "cuda").as_posix() for path in (tmp_path / "cuda").rglob("*.*")}
    assert found == {"lib/x64/cudart.lib", "bin/cudart64_110.dll", "lib/x64/cuda.lib", "lib/cmake/cub.cmake"}


@BASH_ONLY
@pytest.mark.parametrize(
    ("fault", "cause"), [("checksum", "checksum"), ("404", "404"), ("cut", "before the end"), ("stall", "timed out")]
)
def test_a_failed_download_leaves_nothing_that_looks_installed(host, mirror, fault, cause):
    mirror.fault = fault
    done = host.machine.run(host.script("setup", mirror.policy), env={"MATRIXGEN_STALL_SECONDS": "1"})
    assert done.returncode != 0
    assert "cannot get cuda_cudart" in done.text
    assert cause in done.text
    assert installed() == []
    assert not list(Path(".toolchain/downloads").glob("*cudart*"))


@BASH_ONLY
def test_retries_and_then_reuses_only_sound_downloads(host, mirror, tmp_path):
    mirror.fault, mirror.failures = "cut", 2
    setup = host.script("setup", mirror.policy)
    assert host.machine.run(setup).returncode == 0
    # As after a CI cache was restored, with one file spoiled.
    next(Path(".toolchain").glob("redist-*")).rename(tmp_path / "gone")
    next(Path(".toolchain/downloads").glob("cuda_cccl*")).write_text("spoiled")
    mirror.requests.clear()
    assert host.machine.run(setup).returncode == 0
    assert [path.split("/")[3] for path in mirror.requests if not path.endswith(".json")] == ["cuda_cccl"]


@BASH_ONLY
@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('pins.cudnn = "9.10.2.99"', "has no cudnn 9.10.2.99 cuda12 for"),
        ('toolchain.components = "libnothing"', "has no libnothing for"),
        ('pins.cuda = "12.8.0"', "cannot get redistrib_12.8.0.json"),
    ],
)
def test_names_what_the_mirror_lacks(host, mirror, more, message):
    done = host.machine.run(host.script("setup", more), env={"MATRIXGEN_MIRROR": mirror.url})
    assert done.returncode != 0
    assert message in done.text
    assert installed() == []


SYSTEM = 'toolchain.source = "system"\n'


@BASH_ONLY
@pytest.mark.parametrize(("minor", "message"), [(10, "ready to build"), (12, "is cuDNN 9.12.2, but the policy pins")])
def test_system_checks_cudnn(host, minor, message):
    header = host.machine.folder / "include/cudnn_version.h"
    header.parent.mkdir()
    header.write_text(f"#define CUDNN_MAJOR 9\n#define CUDNN_MINOR {minor}\n#define CUDNN_PATCHLEVEL 2\n")
    done = host.machine.run(host.script("setup", f'{SYSTEM}pins.cudnn = "9.10.2.21"'))
    assert (done.returncode == 0, message in done.text) == (minor == 10, True), done.text


def test_stops_without_a_compiler_that_fits(host):
    done = host.machine.run(host.script("setup", f'{SYSTEM}toolchain.gcc = 7\ntoolchain.msvc = "14.29"'))
    assert done.returncode != 0
    assert "found no GCC 7 " in done.text or "found no MSVC 14.29 " in done.text


def test_installs_a_gcc_toolset_in_manylinux(bash):
    machine = bash.machine
    machine.add("g++-9", "print(9)", folder=machine.folder)
    machine.add("yum", f"os.rename({str(machine.folder / 'g++-9')!r}, {str(machine.bin / 'g++-9')!r})")
    machine.add("sudo", "os.execvp(args[1], args[1:])")
    done = machine.run(bash.script("setup", f"{SYSTEM}toolchain.gcc = 9"), env={"AUDITWHEEL_PLAT": "manylinux_2_28"})
    assert done.returncode == 0, done.text
    assert machine.calls("yum")[0]["args"] == ["install", "--assumeyes", "gcc-toolset-9-gcc-c++"]


def test_a_toolset_that_setup_installs_links_with_as_needed(bash, tmp_path):
    """The real linker, with a shared library and an archive that stand to each other as those of a toolset do."""

    def gcc(source, *flags):
        return subprocess.run(["gcc", "-xc", "-", "-xnone", *flags], input=source.encode(), capture_output=True)

    gcc("int old(void) { return 0; }", "-shared", "-fPIC", "-o", "libshared.so.6")
    gcc("int old(void); int new(void) { return old(); }", "-c", "-o", "new.o")
    subprocess.run(["ar", "rc", "libstdc++_nonshared.a", "new.o"], check=True)
    script = tmp_path / "libstdc++.so"
    script.write_text(f"/* GNU ld script */\nINPUT ( {tmp_path}/libshared.so.6 -lstdc++_nonshared )\n")
    link = ("int new(void); int main(void) { return new(); }", "-Wl,--as-needed", "-L.", "-lstdc++")
    assert b"undefined reference to `old'" in gcc(*link).stderr

    machine = bash.machine
    machine.add("g++-9", f"print(9 if args == ['-dumpversion'] else {str(script)!r})", folder=machine.folder)
    machine.add("yum", f"os.rename({str(machine.folder / 'g++-9')!r}, {str(machine.bin / 'g++-9')!r})")
    machine.add("sudo", "os.execvp(args[1], args[1:])")
    machine.run(bash.script("setup", f"{SYSTEM}toolchain.gcc = 9"), env={"AUDITWHEEL_PLAT": "manylinux_2_28"})
    assert gcc(*link).returncode == 0


CONDA = 'toolchain.source = "conda"\npins.cudnn = "9.10.2.21"\ntoolchain.components = "cublas"\n'
CONDA_CLIENT = """
compiler = after("--prefix") + "/bin/x86_64-conda-linux-gnu-g++"
write(compiler, b"#!/bin/sh\\necho /conda/libstdc++.a")
os.chmod(compiler, 0o755)
"""


def test_conda_installs_exact_components_and_no_metapackage(host):
    host.machine.add("micromamba", CONDA_CLIENT)
    done = host.machine.run(host.script("setup", CONDA))
    assert done.returncode == 0, done.text
    args = host.machine.calls("micromamba")[0]["args"]
    compilers = ["gxx_linux-64>=6,<15", "sysroot_linux-64<=2.28"] if host.suffix == "sh" else []
    assert args[args.index("conda-forge") + 1 :] == [
        *("cuda-version=12.8", "cuda-nvcc=12.8.93", "cuda-cudart-dev=12.8.90", "cuda-cccl", "libcublas-dev"),
        *("cudnn=9.10.2.21", *compilers),
    ]


@BASH_ONLY
def test_a_failed_conda_install_is_removed(host):
    host.machine.add("micromamba", "write(after('--prefix') + '/bin/nvcc'); print('nothing provides x'); sys.exit(1)")
    done = host.machine.run(host.script("setup", CONDA))
    assert "conda could not install" in done.text
    assert "nothing provides x" in done.text
    assert installed() == []


def test_a_bare_runner_gets_a_checked_micromamba(bash, mirror):
    program = b'#!/bin/sh\nmkdir -p "$4"\n'
    mirror.files |= {"/mm": program, "/mm.sha256": hashlib.sha256(program).hexdigest().encode() + b"\n"}
    done = bash.machine.run(bash.script("setup", CONDA), env={"MATRIXGEN_MICROMAMBA": f"{mirror.url}/mm"})
    assert done.returncode == 0, done.text
    assert Path(".toolchain/micromamba").read_bytes() == program


VENV = """
if args[:2] == ["-m", "venv"]:
    for name in ("bin/python", "Scripts/python.exe"):
        write(f"{args[-1]}/{name}", pathlib.Path(sys.argv[0]).read_bytes())
        os.chmod(f"{args[-1]}/{name}", 0o755)
elif "-c" in args:
    print(os.environ["TORCH_CUDA"] if "torch" in args[-1] else os.environ.get("VERSION", "3.12"))
"""


@BASH_ONLY
@pytest.mark.parametrize(("found", "fits"), [("12.8", True), ("13.0", False), ("None", False)])
def test_an_extension_gets_the_torch_of_its_cuda(host, found, fits):
    for name in ("python", "python3"):
        host.machine.add(name, VENV)
    setup = host.script("setup", f'{SYSTEM}gpus.dialect = "torch"\npins.torch = "2.11"')
    done = host.machine.run(setup, env={"TORCH_CUDA": found})
    assert (done.returncode == 0, f"built for CUDA {found}, not 12.8" in done.text) == (fits, not fits), done.text
    calls = [call["args"] for call in host.machine.calls("python") + host.machine.calls("python3")]
    assert ["--torch-backend", "cu128", "torch==2.11.*"] in [args[-3:] for args in calls]


def test_a_family_target_brings_a_cmake_that_takes_it(bash):
    bash.machine.add("python3", VENV)
    bash.machine.add("nvcc", "print('release 12.9, V12.9.86')")
    done = bash.machine.run(bash.script("setup", f'{SYSTEM}pins.cuda = "12.9.1"\ngpus.archs = "75;90;100f"'))
    assert done.returncode == 0, done.text
    assert bash.machine.calls("python3")[-1]["args"][-2:] == ["--quiet", "cmake>=4.0.2"]


def test_each_python_has_its_own_environment_however_it_is_named(host):
    for name in ("python", "python3"):
        host.machine.add(name, VENV)
    setup = host.script("setup", f'{SYSTEM}{RECORD}build.requires = "numpy"')
    assert host.machine.run(setup, "3.12").returncode == 0
    done = host.machine.run(setup.with_stem("build"))
    assert done.returncode == 0, done.text
    assert "-python3.12/" in host.machine.calls("record")[0]["env"]["PATH"].split(":")[0]
    assert "has not run for Python 3.11" in host.machine.run(setup.with_stem("build"), env={"VERSION": "3.11"}).text


def test_a_python_that_manylinux_dropped_comes_from_its_uv(bash):
    machine = bash.machine
    machine.add("g++", "print(14)")
    machine.add("threaded", "print('3.13t')", folder=machine.folder)
    link = f"os.makedirs(args[-1] + '/bin'); os.symlink({str(machine.folder / 'threaded')!r}, args[-1] + '/bin/python')"
    machine.add("uv", link)
    setup = bash.script("setup", f'{SYSTEM}build.steps = [["{{python}}", "build"]]')
    assert machine.run(setup, "3.13t").returncode == 0
    assert not machine.calls("uv")
    assert machine.run(setup, "3.13t", env={"AUDITWHEEL_PLAT": "manylinux_2_28_x86_64"}).returncode == 0
    machine.run(setup.with_stem("build"), "3.13t")
    assert machine.calls("threaded")[-1]["args"] == ["build"]


def test_the_build_uses_the_system_toolkit_that_setup_checked(host):
    cuda = host.machine.folder / "cuda"
    host.machine.add("nvcc", "print('release 12.8, V12.8.93')", folder=cuda / "bin")
    setup = host.script("setup", SYSTEM + RECORD)
    assert host.machine.run(setup, env={"CUDA_HOME": str(cuda)}).returncode == 0
    assert host.machine.run(setup.with_stem("build")).returncode == 0
    assert host.machine.calls("record")[0]["env"]["CUDA_HOME"] == str(cuda)


@PWSH_ONLY
def test_conda_on_windows_gives_msvc_its_folders_and_the_caller_nothing(host, tmp_path):
    install = f"import shutil; shutil.copytree({str(host.machine.bin)!r}, after('--prefix') + '/Library/bin', True)"
    host.machine.add("micromamba", install)
    setup = host.script("setup", CONDA + RECORD)
    (tmp_path / "caller.ps1").write_text(f"& '{setup}'\n& '{setup.with_stem('build')}'\n")
    done = host.machine.run(tmp_path / "caller.ps1")
    assert done.returncode == 0, done.text
    env = host.machine.calls("record")[0]["env"]
    assert env["INCLUDE"].startswith("it's;C:/sdk:")
    assert f"{env['CUDA_HOME']}/include/targets/x64" in env["INCLUDE"].split(":")
    assert env["LIB"].split(":") == [f"{env['CUDA_HOME']}/lib", f"{env['CUDA_HOME']}/lib/x64"]
    assert "CONDA_OVERRIDE_CUDA" not in env


@pytest.mark.parametrize(
    ("image", "uses_conda_s"), [("", True), ("manylinux_2_28_x86_64", False), ("manylinux_2_34_x86_64", True)]
)
def test_conda_s_gcc_gives_way_to_that_of_an_image_with_the_promised_glibc(bash, image, uses_conda_s):
    machine = bash.machine
    machine.add(
        "micromamba", CONDA_CLIENT + f"os.symlink({str(machine.bin / 'nvcc')!r}, after('--prefix') + '/bin/nvcc')"
    )
    machine.add("g++", "print(14)")
    machine.add("record", "write(args[0] + '/demo-1-py3-none-any.whl')")
    setup = bash.script("setup", CONDA + RECORD)
    for script in (setup, setup.with_stem("build")):
        done = machine.run(script, env={"AUDITWHEEL_PLAT": image})
        assert done.returncode == 0, done.text
    compiler = Path(machine.calls("record")[0]["env"]["CXX"])
    assert ("conda-linux-gnu-g++" in compiler.read_text(), compiler != machine.bin / "g++") == (uses_conda_s,) * 2


@pytest.mark.parametrize(("tag", "sysroot"), [("2014", "2.17"), ("2_28", "2.28"), ("2_35", "2.35")])
def test_conda_builds_against_the_promised_glibc(bash, tag, sysroot):
    plan = json.loads(bash.script("setup", f'{CONDA}wheel.manylinux = "{tag}"').with_name("plan.json").read_text())
    assert f"sysroot_linux-64<={sysroot}" in plan["toolchain"]["conda_specs"]


def test_a_machine_without_python_gets_one(shell):
    """Only a folder of links is on PATH, so that the machine's own Python is out of sight."""
    machine, bare = shell.machine, shell.machine.folder / "bare"
    bare.mkdir()
    for name in ("bash", "dirname", "mktemp", "mkdir", "rm"):
        (bare / name).symlink_to(shutil.which(name))
    for name in ("python", "python3"):
        (machine.bin / name).unlink()
    python = "python.exe" if shell.suffix == "ps1" else "bin/python"
    link = f"os.makedirs(after('--prefix') + '/bin'); os.symlink({sys.executable!r}, after('--prefix') + '/{python}')"
    machine.add("micromamba", link)
    setup, env = shell.script("setup", SYSTEM, package="nuget"), {"PATH": f"{machine.bin}:{bare}"}
    flag = "-ForTest" if shell.suffix == "ps1" else "--for-test"
    for _ in range(2):
        done = machine.run(setup, flag, env=env)
        assert "ready to test" in done.text
    (call,) = machine.calls("micromamba")
    assert "python=3.12" in call["args"]


def test_a_project_s_own_setup_block_reaches_the_build(host, own_template):
    if host.suffix == "sh":
        block = "remember MINE $'a\\nb é'; prepend PATH /mine"
    else:
        block = 'Save-Variable MINE "a`nb é"; Save-Path PATH /mine'
    setup = host.script("setup", own_template(f"setup.{host.suffix}", after=block) + SYSTEM + RECORD)
    for script in (setup, setup.with_stem("build")):
        done = host.machine.run(script)
        assert done.returncode == 0, done.text
    env = host.machine.calls("record")[0]["env"]
    assert (env["MINE"], env["PATH"].split(":")[0]) == ("a\nb é", "/mine")


@pytest.mark.parametrize(("mode", "needs_toolkit"), [("pip", False), ("system", True)])
def test_a_machine_with_a_driver_tests_without_the_toolkit(bash, tools, mode, needs_toolkit):
    bash.machine.add("nvcc", "print('release 11.0, V11.0.1')")
    (bash.machine.folder / "libcuda.so.1").symlink_to(tools.prefix / "targets/x86_64-linux/lib/stubs/libcuda.so")
    setup = bash.script("setup", f'{SYSTEM}wheel.cuda_libraries = "{mode}"')
    done = bash.machine.run(setup, "--for-test", env={"LD_LIBRARY_PATH": str(bash.machine.folder)})
    assert (done.returncode, "is CUDA 11.0" in done.text) == (int(needs_toolkit), needs_toolkit)
