"""Nothing of another target, other settings or an earlier build gets into a package."""

import os
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import pytest

from tests.support.standins import toml_text

WHEEL = "wheel.repair = false\n"
COMPILES = f'{WHEEL}build.steps = [["compile", "{{dist}}"]]\n'
KINDS = 'matrix.axes.kind = ["a", "b"]\n'
# Packs the folder demo/, as a wheel for the Python that the machine is told to be.
COMPILE = """
import zipfile
tag = "cp" + os.environ.get("VERSION", "3.12").replace(".", "")
with zipfile.ZipFile(f"{args[0]}/demo-1.0-{tag}-{tag}-any.whl", "w") as wheel:
    for path in pathlib.Path("demo").rglob("*.*"):
        wheel.write(path)
    wheel.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: demo\\nVersion: 1.0\\n")
    wheel.writestr("demo-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\\nTag: {tag}-{tag}-any\\n")
sys.exit(int(os.environ.get("STATUS", 0)))
"""


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], check=True)


def write(name, text="x"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def of_kind(script, kind):
    return script.parent.with_name(f"{script.parent.name}-kind{kind}") / script.name


def built(shell, script, *arguments, **env):
    done = shell.machine.run(script, *arguments, env=env)
    assert done.returncode == 0, done.text
    return done


def refusal(shell, script, *arguments):
    done = shell.machine.run(script, *arguments)
    assert done.returncode != 0, done.text
    return done.text


def members(script):
    (path,) = Path("dist", script.parent.name).iterdir()
    with zipfile.ZipFile(path) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist() if ".dist-info" not in name}


@pytest.fixture(autouse=True)
def compiler(request):
    machine = request.getfixturevalue("shell" if "shell" in request.fixturenames else "bash").machine
    machine.add("compile", COMPILE)
    write("demo/__init__.py")


@pytest.mark.parametrize("name", ["setup", "build", "test"])
def test_a_policy_that_was_not_rendered_stops_every_script(shell, name):
    script, policy = shell.script(name, COMPILES), Path("matrixgen.toml")
    policy.write_text(policy.read_text().replace('"T4"', '"T4", "L4"'))
    assert "matrixgen.toml has changed since" in refusal(shell, script)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("# It's a note.\n\n" + text.replace(" = ", "=")).encode(),
    ],
)
def test_the_way_that_a_policy_is_saved_does_not_count(bash, cli, save):
    script, policy = bash.script("build", COMPILES), Path("matrixgen.toml")
    policy.write_bytes(save(policy.read_text()))
    built(bash, script, "--dry-run")
    assert cli("render", "--check").status == 0


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_a_change_inside_a_text_counts(bash, quote):
    script, policy = bash.script("build", f"build.env.A = {quote}a # b{quote}"), Path("matrixgen.toml")
    policy.write_text(policy.read_text().replace("# b", "#  b"))
    assert "has changed since" in refusal(bash, script)


def test_a_tree_without_the_policy_builds_but_not_from_an_edited_plan(bash):
    script = bash.script("build", COMPILES)
    Path("matrixgen.toml").unlink()
    built(bash, script)
    plan = script.with_name("plan.json")
    plan.write_text(plan.read_text().replace("75-real;", ""))
    assert "is not what the policy gives" in refusal(bash, script)
    plan.write_text(f"<<<<<<< HEAD\n{plan.read_text()}")
    assert "has a merge conflict" in refusal(bash, script)


def test_an_own_template_that_was_not_rendered_stops_the_build(bash, own_template):
    script = bash.script("build", own_template("build.sh", after="true") + COMPILES)
    built(bash, script, "--dry-run")
    own_template("env.sh", after="export A=1")
    assert "mine has changed since" in refusal(bash, script)


@pytest.mark.parametrize("then", ["build", "env"])
def test_the_variables_of_a_sourced_target_do_not_reach_another(shell, tmp_path, then):
    more = '[[override]]\nwhen = { kind = "a" }\nnvcc.flags = "-O0"\nbuild.env.ONLY_A = "1"'
    first = of_kind(shell.script("env", KINDS + COMPILES + more), "a")
    second, caller = of_kind(shell.script(then, KINDS + COMPILES + more), "b"), tmp_path / f"caller.{shell.suffix}"
    start = {"sh": "bash", "ps1": "&"}[shell.suffix] if then == "build" else "."
    shell.machine.add("record")
    caller.write_text(f". '{first}'\nrecord\n{start} '{second}'\nrecord\n")
    assert "Remove-Item" not in built(shell, caller).text
    before, after = shell.machine.calls("record")
    env = (shell.machine.calls("compile")[0] if then == "build" else after)["env"]
    assert (before["env"]["ONLY_A"], env.get("ONLY_A"), env.get("NVCC_APPEND_FLAGS")) == ("1", None, None)


def test_of_the_shell_s_nvcc_flags_only_the_host_compiler_counts(bash):
    flags = {"NVCC_PREPEND_FLAGS": " -ccbin=/usr/bin/g++ -G", "CUDAFLAGS": "--use_fast_math"}
    done = built(bash, bash.script("build", COMPILES), **flags)
    env = bash.machine.calls("compile")[0]["env"]
    assert (env["NVCC_PREPEND_FLAGS"], "CUDAFLAGS" in env) == ("-ccbin=/usr/bin/g++", False)
    assert "leaves out your shell's CUDAFLAGS (--use_fast_math)" in done.text


def test_a_file_that_another_target_generated_is_not_packed_and_not_lost(bash):
    before = 'build.before = [["touch", "demo/for_{kind}.py", "notes-{kind}.txt"]]\n'
    script = bash.script("build", KINDS + COMPILES + before)
    built(bash, of_kind(script, "a"))
    write("demo/mine.py")
    built(bash, of_kind(script, "b"))
    assert sorted(members(of_kind(script, "b"))) == ["demo/__init__.py", "demo/for_b.py", "demo/mine.py"]
    assert [Path(name).exists() for name in (".toolchain/earlier/demo/for_a.py", "notes-a.txt")] == [True, True]


def test_a_folder_that_a_step_fetched_is_never_left_in_part(bash):
    write("fetch.sh", "test -d vendor/sdk || { mkdir vendor/sdk; touch vendor/sdk/libsdk.a vendor/sdk/sdk.h; }")
    Path("vendor").mkdir()
    script = bash.script("build", f'{COMPILES}build.before = [["sh", "fetch.sh"]]')
    for _ in range(2):
        built(bash, script)
        assert sorted(path.name for path in Path("vendor/sdk").iterdir()) == ["libsdk.a", "sdk.h"]


def test_what_a_killed_build_compiled_is_not_reused(bash):
    bash.machine.add("stall", "import time; write('kernel.o'); time.sleep(60)")
    command = ["bash", bash.script("build", 'build.steps = "stall"')]
    with subprocess.Popen(command, env=bash.machine.env, start_new_session=True) as build:
        while not Path("kernel.o").exists() and build.poll() is None:
            time.sleep(0.05)
        os.killpg(build.pid, signal.SIGKILL)
    built(bash, bash.script("build", COMPILES))
    assert (Path("kernel.o").exists(), Path(".toolchain/earlier/kernel.o").exists()) == (False, True)


CMAKE = """\
cmake_minimum_required(VERSION 3.25)
project(demo LANGUAGES C)
add_library(demo SHARED a.c)
install(TARGETS demo)
"""
OWN_STEPS = """
build.steps = [["cmake", "-S", ".", "-B", "build"], ["cmake", "--build", "build"], ["cp", "build/libdemo.so", "demo"], ["compile", "{dist}"]]
"""  # noqa: E501


def test_the_project_s_own_cmake_folder_is_configured_anew_for_each_target(bash, tools):
    write("CMakeLists.txt", CMAKE)
    write("a.c", "const char *mode = MODE;")
    script = bash.script("build", KINDS + WHEEL + OWN_STEPS + """build.env.CFLAGS = '-DMODE=\\"mode-{kind}\\"'""")
    for kind in "ab":
        built(bash, of_kind(script, kind), PATH=f"{bash.machine.env['PATH']}:{tools.prefix}/bin")
    assert b"mode-b" in members(of_kind(script, "b"))["demo/libdemo.so"]


def test_a_glob_does_not_reach_another_target_s_folder(bash):
    bash.machine.add("make", "write(args[0])")
    more = 'build.steps = [["make", "build/{target}/{kind}.bin"]]\nnuget.files = "build/**/*.bin"'
    script = bash.script("build", KINDS + more, package="nuget")
    for kind in "ab":
        built(bash, of_kind(script, kind))
    packed = Path("dist", of_kind(script, "b").parent.name, "package.nupkg").read_text()
    assert ("b.bin" in packed, "a.bin" in packed, len(list(Path("build").rglob("*.bin")))) == (True, False, 2)


def test_setuptools_packs_nothing_from_the_developer_s_own_build(bash):
    write("setup.py", "import setuptools; setuptools.setup(name='demo', version='1', packages=['demo'])")
    write("build/lib/demo/deleted.py")
    write("own.cfg", "[egg_info]\ntag_build = .post7\n")
    step = toml_text([sys.executable, "setup.py", "bdist_wheel", "--dist-dir", "{dist}"])
    script = bash.script("build", f"{WHEEL}build.steps = [{step}]")
    built(bash, script, DIST_EXTRA_CONFIG=str(Path("own.cfg").absolute()))
    assert list(members(script)) == ["demo/__init__.py"]
    assert [path.name for path in Path("dist").rglob("*.whl")] == ["demo-1.post7-py3-none-any.whl"]
    assert Path("build/lib/demo/deleted.py").exists()


def test_two_builds_in_one_folder_take_turns(shell):
    shell.machine.add("hold", "import time\nwhile not os.path.exists(args[0]): time.sleep(0.05)")
    go = shell.machine.folder / "go"
    script = shell.script("build", f'{KINDS}{COMPILES}build.before = [["hold", "{go}"]]')
    program = [shell.machine.pwsh, "-NoProfile", "-File"] if shell.suffix == "ps1" else ["bash"]

    def start(kind, awaited):
        command = [*program, of_kind(script, kind)]
        build = subprocess.Popen(command, env=shell.machine.env, stdout=subprocess.PIPE, text=True)
        return build, next((line for line in build.stdout if line.startswith(awaited)), "")

    first, _ = start("a", "+ hold")
    second, line = start("b", ("+ hold", "waiting"))
    go.touch()
    for build in (first, second):
        build.communicate()
    assert (line.split()[0], first.returncode, second.returncode) == ("waiting", 0, 0)


def wheels(bash):
    return sorted(path.name.split("-")[2] for path in Path("dist", bash.target()).iterdir())


def test_another_python_s_wheel_stays_through_a_failure_and_out_of_the_steps_sight(bash):
    bash.machine.add("sign", "print('signs', *os.listdir(args[0]))")
    script = bash.script("build", f'{COMPILES}build.after = [["sign", "{{dist}}"]]')
    built(bash, script, VERSION="3.11")
    assert bash.machine.run(script, env={"STATUS": "1"}).returncode == 1
    assert "cp311" in wheels(bash)
    assert "signs demo-1.0-cp312-cp312-any.whl\n" in built(bash, script).text
    built(bash, script, VERSION="3.11")
    assert wheels(bash) == ["cp311", "cp312"]


@pytest.mark.parametrize("change", ["source", "policy"])
def test_another_python_s_wheel_goes_once_it_is_out_of_date(bash, change):
    built(bash, bash.script("build", COMPILES), VERSION="3.11")
    if change == "source":
        write("demo/__init__.py", "new")
    done = built(bash, bash.script("build", COMPILES + ('nvcc.flags = "-O1"' if change == "policy" else "")))
    assert (wheels(bash), "moved demo-1.0-cp311" in done.text) == (["cp312"], True)
    assert list(Path(".toolchain/earlier").glob("*cp311*"))


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize("name", ["demo/__init__.py", "demo/new.cu", "VERSION"])
def test_going_on_needs_the_same_source(bash, in_git, name):
    write("VERSION")
    script = bash.script("build", COMPILES)
    if in_git:
        git("init", "-q")
        git("add", "-A")
    built(bash, script)
    for harmless in ("build.log", "notes.txt", "unpacked/demo/a.py", "VERSION"):
        write(harmless)
    built(bash, script, "--from", "package")
    write(name, "y")
    assert f"{name} changed since the last build stopped" in refusal(bash, script, "--from", "package")
    built(bash, script, "--from", "build")


def test_going_on_needs_every_earlier_stage_to_hold(bash):
    bash.machine.add("generate", "write('demo/made.py'); sys.exit(int(os.environ.get('BROKEN', 0)))")
    more = f'{COMPILES}build.before = "generate"\n'
    script = bash.script("build", more)
    assert bash.machine.run(script, env={"BROKEN": "1"}).returncode == 1
    assert "needs a build that got past `before`" in refusal(bash, script, "--from", "build")
    built(bash, script)
    built(bash, script, "--from", "build")
    assert "gives to `package` has changed" in refusal(
        bash, bash.script("build", f'{more}wheel.name = "x"'), "--from=after"
    )
    assert "gives to `before` has changed" in refusal(
        bash, bash.script("build", f'{more}gpus.tune = "L4"'), "--from=build"
    )
    Path("demo/made.py").unlink()
    assert "demo/made.py changed since" in refusal(bash, bash.script("build", more), "--from", "build")


BACKEND = """
import pathlib, subprocess, tarfile
def build_sdist(folder, config_settings=None):
    pathlib.Path("PKG-INFO").write_bytes(subprocess.check_output(["git", "describe", "--tags", "--dirty"]))
    with tarfile.open(f"{folder}/demo-1.0.tar.gz", "w:gz") as sdist:
        for path in pathlib.Path().rglob("*"):
            if path.is_file() and path.parts[0] not in (".git", "out", "__pycache__"):
                sdist.add(path)
    return "demo-1.0.tar.gz"
"""


def test_the_source_distribution_holds_what_git_tracks_and_the_backend_makes(bash):
    write("backend.py", BACKEND)
    write("build.py", "raise SystemExit('the project has a script with the name of the tool')")
    write("pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]')
    real = f"[{sys.executable!r}, *args, '--no-isolation']"
    bash.machine.add("python3", f"print(3.12) if '-c' in args else 'build' == args[1] and os.execv({real}[0], {real})")
    script = bash.script("build", f'{COMPILES}wheel.sdist = true\nbuild.before = [["touch", "credentials.json"]]')
    assert "git tracks none" in refusal(bash, script)
    for command in ("init -q", "add -A", "commit -qm first", "tag v1.0"):
        git(*command.split())
    write(".env")
    built(bash, script)
    with tarfile.open("dist/sdist/demo-1.0.tar.gz") as sdist:
        names, version = sorted(sdist.getnames()), sdist.extractfile("PKG-INFO").read()
    assert names == ["PKG-INFO", "backend.py", "build.py", "demo/__init__.py", "matrixgen.toml", "pyproject.toml"]
    assert version == b"v1.0\n"
