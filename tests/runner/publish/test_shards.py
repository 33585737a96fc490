"""A sharded release under act, with the real nvcc and ccache, from the tag to the upload."""

import re

import pytest

POLICY = """
name = "saxpy"
matrix.cuda = "12.9.1"
gpus.require = ["T4"]
toolchain.source = "system"
wheel = {{ python = ["3.11", "3.12"], manylinux = "manylinux_2_34" }}
build.shards = 2
publish.github.enabled = true
ci.container = false
ci.github.steps.before_setup = [{{ run = "echo CUDA_HOME={toolkit} >>$GITHUB_ENV" }}]
ci.github.steps.before_build = [{{ if = "matrix.shard == '{failing}'", run = "exit 1" }}]
"""


@pytest.mark.parametrize(
    ("failing", "reused"), [pytest.param(2, 1, marks=pytest.mark.act), pytest.param(3, 2, marks=pytest.mark.downloads)]
)
def test_a_release_gets_what_its_shards_compiled(saxpy, act, services, tools, cli, failing, reused):
    """There is no shard 3, so none fails then. A 0 would not do: to GitHub, it equals the other jobs' missing shard."""
    (saxpy / "matrixgen.toml").write_text(POLICY.format(toolkit=tools.prefix, failing=failing))
    (saxpy / "pyproject.toml").write_text((saxpy / "pyproject.toml").read_text().partition("[tool.scikit-build]")[0])
    (saxpy / "src/zero.cu").write_text("__global__ void zero(float *x) { *x = 0; }")
    with (saxpy / "CMakeLists.txt").open("a") as lists:
        lists.write("target_sources(saxpy PRIVATE src/zero.cu)\n")
    assert cli("render", saxpy / "matrixgen.toml").status == 0
    runner = act(saxpy)
    done = runner.run("push", "refs/tags/v1.0.0")
    assert "publish-github" in done.passed, done.problems
    assert done.text.count("compile-wheel-linux-x86_64| finished ") == reused
    assert re.findall(r"(?m)^wheel-linux-x86_64\| reused (\d) of 2 files", done.text) == [str(reused)] * 2
    assert done.text.count("| imported saxpy") == 2
    released = sorted(name.split("-manylinux")[0] for name in services.files_of("v1.0.0"))
    assert released == ["SHA256SUMS", "saxpy-1.0.0-cp311-cp311", "saxpy-1.0.0-cp312-cp312"]
    assert list(runner.caches.iterdir()) == []
