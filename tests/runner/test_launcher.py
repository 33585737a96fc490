"""The launcher and the shards, with the real CMake, Ninja, Make, GCC and ccache. C files keep these quick."""

import ctypes
import re
import shutil
from pathlib import Path

import pytest

from matrixgen.runner.cache import share_of
from matrixgen.runner.launcher import parse

SOURCES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(demo C)
        include(CheckCSourceCompiles)
        check_c_source_compiles("no C at all" NONSENSE_COMPILES)
        add_library(inner STATIC a.c b.c)
        set_target_properties(inner PROPERTIES POSITION_INDEPENDENT_CODE ON)
        add_executable(tool tool.c)
        add_library(demo SHARED c.c module.c)
        target_link_libraries(demo inner)
        target_compile_definitions(demo PRIVATE PROBED=0${NONSENSE_COMPILES})
        target_include_directories(demo SYSTEM PRIVATE $ENV{HEADERS})
    """,
    "a.c": '#include "number.h"\nint a(void) { return NUMBER; }',
    "b.c": "int b(void) { return 20; }",
    "c.c": "int a(void), b(void);\nint sum(void) { return a() + b() + PROBED; }",
    "tool.c": "int main(void) { return 0; }",
    "module.c": '#include "glue.h"\nint minor(void) { return PY_MINOR_VERSION; }',
    "glue.h": "#include <binder/all.h>",
    "number.h": "#define NUMBER 1",
}
POLICY = """
wheel = { repair = false, python = ["3.11", "3.12"] }
[build]
shards = 2
steps = [["cmake", "-S", ".", "-B", "build"], ["cmake", "--build", "build"], ["pack", "{dist}"]]
"""


@pytest.fixture
def build(bash, tools, files, tmp_path_factory):
    """Runs build.sh for a Python whose headers lie in a folder of their own, and gives the log."""
    files(SOURCES)
    bash.machine.add("pack", "write(f'{args[0]}/demo-1-cp3{os.environ[\"MINOR\"]}-none-any.whl')")
    script, pythons = bash.script("build", POLICY), tmp_path_factory.mktemp("p")

    def run(*arguments, minor=11, generator="Ninja", status=0, **env):
        headers = pythons / str(minor)
        (headers / "binder").mkdir(parents=True, exist_ok=True)
        for name, text in (("Python.h", f"#define PY_MINOR_VERSION {minor}"), ("binder/all.h", "#include <Python.h>")):
            if not (headers / name).exists():
                (headers / name).write_text(text)
        path = f"{bash.machine.env['PATH']}:{tools.prefix}/bin"
        env |= {"PATH": path, "HEADERS": str(headers), "CMAKE_GENERATOR": generator, "MINOR": str(minor)}
        # ccache trusts no header that was written within the last second.
        env |= {"VERSION": f"3.{minor}", "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime"}
        done = bash.machine.run(script, *arguments, env=env)
        assert done.returncode == status, done.text
        return done.text

    return run


def answers(tmp_path_factory):
    library = ctypes.CDLL(shutil.copy("build/libdemo.so", tmp_path_factory.mktemp("library")))
    return library.sum(), library.minor()


def test_a_second_python_compiles_only_what_reads_its_headers(build, tmp_path_factory):
    assert "reused 0 of 5 files" in build()
    log = build(minor=12)
    assert "reused 4 of 5 files" in log
    assert "for this Python alone, since it includes glue.h -> binder/all.h: module.c\n" in log
    assert answers(tmp_path_factory) == (21, 12)
    Path("number.h").write_text("#define NUMBER 2")
    assert re.search(r"the cache had nothing[^:]*: a\.c\n", build())
    assert answers(tmp_path_factory) == (22, 11)


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_shards_compile_each_file_once_and_leave_nothing_faked(build, generator, tmp_path_factory):
    shares = []
    for number in (1, 2):
        log = build("--shard", f"{number}/2", generator=generator)
        shares.append(sorted(re.findall(r"(?m)^(?:finished|left) (\S+)", log)))
        assert (list(Path("dist").rglob("*.whl")), list(Path("build").rglob("*.c.o"))) == ([], [])
        shutil.move(".toolchain/cache", f".toolchain/arriving/shard--{number}")
    assert shares == [["a.c", "c.c", "tool.c"], ["b.c", "module.c"]]
    assert "left module.c to each Python's build" in log
    Path(".toolchain/arriving").rename(".toolchain/shards")
    assert "needs a build that got past" in build("--from", "package", status=1)
    assert "reused 4 of 5 files" in build(minor=12, generator=generator)
    assert answers(tmp_path_factory) == (21, 12)


def test_a_shard_that_fails_keeps_what_it_compiled(build, tmp_path_factory):
    Path("c.c").write_text("broken")
    assert "1 of this shard's 3 files did not compile" in build("--shard", "1/2", status=1)
    Path("c.c").write_text(SOURCES["c.c"])
    assert "reused 2 of 5 files" in build()


@pytest.mark.parametrize("count", [1, 3, 8, 30])
def test_shares_are_even_in_cuda_files_and_in_all(count):
    sources = [(number % 3 == 0, f"{number}.x") for number in range(25)] * 2
    shares = [share_of(sources, number, count) for number in range(1, count + 1)]
    assert sorted(name for share in shares for name in share) == sorted({name for _, name in sources})
    for sizes in ([len(one) for one in shares], [sum((True, name) in sources for name in one) for one in shares]):
        assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("nvcc -Xcompiler -MMD -include b.cu -x cu -c a.cu -o a.o", "a.o"),
        ("cl /nologo /c a.cu /Foa.obj", "a.obj"),
        ("nvcc -dlink a.o -o link.o", None),
        ("nvcc -c a.cu b.cu", None),
        ("g++ --version", None),
    ],
)
def test_only_one_plain_compile_is_taken(files, command, output):
    files({"a.cu": "", "b.cu": ""})
    job = parse(command.split())
    assert (job and (job.words, job.source, job.output)) == (output and (command.split(), "a.cu", output))


@pytest.mark.parametrize("share", ["0/2", "3/2", "2"])
def test_a_share_that_does_not_exist_is_refused(bash, share):
    assert "is not a share such as 1/8" in bash.machine.run(bash.script("build"), "--shard", share).text


@pytest.fixture
def like_torch(bash, tools, files):
    """Compiles a host file as torch's builder does: with $CXX, the flags of its Python, and then the project's."""
    files({"a.cpp": "int a() { return 1; }"})
    answer = "print(os.environ['OF_PYTHON'] if 'CFLAGS' in args[-1] else '3.12')"
    bash.machine.add("python3", answer)
    bash.machine.add("pack", "write(f'{args[0]}/demo-1-py3-none-any.whl')")
    policy = """
        gpus.dialect = "torch"
        wheel = { repair = false, cuda_libraries = "system" }
        build.cache = true
        build.steps = [["sh", "-c", "$CXX $OF_PYTHON -c a.cpp -o a.o $OF_PROJECT"], ["pack", "{dist}"]]
    """
    script = bash.script("build", policy)

    def run(of_python, of_project="", *arguments):
        env = {"PATH": f"{bash.machine.env['PATH']}:{tools.prefix}/bin", "OF_PYTHON": of_python}
        env |= {"OF_PROJECT": of_project, "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime"}
        return bash.machine.run(script, *arguments, env=env).text

    return run


OF_PYTHON = {
    "3.10": "-Wno-unused-result -Wsign-compare -DNDEBUG -g -fwrapv -O3 -Wall",
    "3.11": "-Wsign-compare -DNDEBUG -g -fwrapv -O3 -Wall",
    "3.12": "-fno-strict-overflow -Wsign-compare -DNDEBUG -g -O3 -Wall",
}


def test_pythons_share_a_host_file_though_each_has_flags_of_its_own(like_torch):
    assert [re.findall(r"reused (\d) of 1", like_torch(flags)) for flags in OF_PYTHON.values()] == [["0"], ["1"], ["1"]]
    assert "reused 0 of 1" in like_torch(OF_PYTHON["3.12"].replace("-O3", "-O2"))


@pytest.mark.parametrize("of_project", ["", "-g"])
def test_a_host_file_has_debug_information_only_if_the_project_asks(like_torch, of_project):
    like_torch(OF_PYTHON["3.12"], of_project)
    assert (b".debug_info" in Path("a.o").read_bytes()) == bool(of_project)


def test_a_resumed_torch_build_still_has_its_host_compiler(like_torch):
    assert "--from build" in like_torch(OF_PYTHON["3.12"], "--no-such-flag")
    assert "reused 0 of 1" in like_torch(OF_PYTHON["3.12"], "", "--from", "build")
