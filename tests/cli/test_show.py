import pytest

LINUX, WINDOWS = "wheel-linux-x86_64-cu130", "wheel-windows-x86_64-cu130"


@pytest.fixture(autouse=True)
def two_targets(policy):
    policy("""
        name = "x"
        matrix.cuda = "13.0.2"
        matrix.platform = ["linux-x86_64", "windows-x86_64"]
        gpus.require = ["A100", "H100"]
        gpus.min_driver = "580.65.06"
        budget.wheel = "2 MiB"
        pins.cudnn = "9.13.0.50"
        nvcc = { compress = "size", threads = 2 }
        kernels.gemm = { enabled = false, cmake = "USE_GEMM" }
        build.env.NOTE = "a\\nb\\u001b[2J"
        [[override]]
        when.os = "windows"
        pins.cudnn = "9.12.0.46"
        gpus.archs = "8.0;9.0"
        """)


def test_json(cli):
    shown = cli("show", "--format", "json").json
    linux, windows = shown["targets"]
    expected = {
        "id": LINUX,
        "axes": {"package": "wheel", "platform": "linux-x86_64", "cuda": "13.0.2"},
        "cmake_cuda_architectures": "80-real;90-real;90-virtual",
        "torch_cuda_arch_list": "8.0;9.0+PTX",
        "nvcc_flags": ["--compress-mode=size", "--threads=2"],
        "cmake_defines": {"CMAKE_CUDA_ARCHITECTURES": "80-real;90-real;90-virtual", "USE_GEMM": "OFF"},
        "pins": {"cuda": "13.0.2", "cudnn": "9.13.0.50"},
        "driver": "580.65.06",
        "budget_bytes": 2_097_152,
        "estimated_bytes": None,
        "estimate": None,
    }
    assert shown["schema"] == 1
    assert {name: linux[name] for name in expected} == expected
    assert linux["env"]["NOTE"] == "a\nb\x1b[2J"
    levels = [linux["capabilities"][capability] for capability in ("7.5", "8.0", "8.6", "12.0")]
    assert levels == ["none", "exact", "compatible", "jit"]
    assert [target["lines"]["pins.cudnn.version"] for target in (linux, windows)] == [7, 13]


def test_text_names_the_line_that_set_each_value(cli):
    def rows(target):
        return {" ".join(line.split()) for line in cli("show", "--target", target).out.splitlines()}

    assert rows(LINUX) >= {
        "CMake list 80-real;90-real;90-virtual (derived)",
        "pins.cuda 13.0.2 (matrixgen.toml:2)",
        "gpus.min_driver 580.65.06 (matrixgen.toml:5)",
        "budget.wheel 2 MiB (matrixgen.toml:6)",
        "kernels.gemm.enabled false (matrixgen.toml:9)",
        "build.env.NOTE a\\nb\\x1b[2J (matrixgen.toml:10)",
    }
    assert rows(WINDOWS.upper()) >= {
        "torch list 8.0;9.0 (matrixgen.toml:14)",
        "pins.cudnn 9.12.0.46 (matrixgen.toml:13)",
    }
    assert LINUX not in rows(WINDOWS)


@pytest.mark.parametrize(
    ("field", "printed"),
    [
        ("cmake_cuda_architectures", "80-real;90-real"),
        ("Pins.cuDNN", "9.12.0.46"),
        ("capabilities.8.6", "compatible"),
        ("budget_bytes", "2097152"),
        ("nvcc_flags", "--compress-mode=size\n--threads=2"),
        ("estimated_bytes", ""),
    ],
)
def test_one_value_is_printed_bare(cli, field, printed):
    assert cli("show", "--target", WINDOWS, "--value", field).out == printed + "\n"


def test_a_value_that_all_targets_share_needs_no_target(cli):
    assert cli("show", "--value", "pins.cuda").out == "13.0.2\n"


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--value", "pins.cudnn"], f"add --target {LINUX}"),
        (["--value", "pins.cudn"], "did you mean pins.cudnn?"),
        (["--target", "wheel-linux-x86_64-cu13"], f"did you mean {LINUX}?"),
    ],
)
def test_a_question_without_one_answer_prints_nothing(cli, flags, advice):
    result = cli("show", *flags)
    assert (result.status, result.out) == (2, "")
    assert advice in result.err
