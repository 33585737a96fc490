import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matrixgen.checks.run import check_target
from matrixgen.cuda.catalog import builtin
from matrixgen.cuda.loading import Level
from matrixgen.cuda.spellings import cmake_list
from matrixgen.cuda.versions import dotted
from tests.policy.sample import target

CATALOG = builtin()
ARM = 'matrix.platform = "linux-aarch64"'
KERNEL = 'kernels.k = { env = "K", needs = "%s", enabled = %s }\n'


@pytest.mark.parametrize(
    ("cuda", "require", "more", "codes"),
    [
        ("12.8.1", ["H100", "T4", "A100", "A30"], "", "75-real;80-real;90-real;90-virtual"),
        ("12.8.1", ["A100", "A10"], "gpus.future = false", "80-real;86-real"),
        ("12.8.1", "A100", 'gpus.prefer = "V100"', "70-real;80-real;80-virtual"),
        ("13.0.2", "A100", 'gpus.prefer = "V100"', "80-real;80-virtual"),
        ("12.6.3", ["A100", "RTX 5090"], "gpus.future = false", "80-real;90-virtual"),
        ("12.6.3", "RTX 5090", 'gpus.dialect = "torch"', "90-real;90-virtual"),
        ("12.8.1", "B300", "", "100-real;100-virtual"),
        ("12.8.1", "H100", KERNEL % ("90a-real", "true"), "90-virtual;90a-real"),
        ("12.8.1", "A100", KERNEL % ("90a-real", "false"), "80-real;80-virtual"),
        ("13.0.2", "B200", KERNEL % ("100f-real", "true"), "100-virtual;100f-real"),
        ("12.8.1", ["A100", "AGX Orin"], "", "80-real;80-virtual"),
        ("12.8.1", ["A100", "AGX Orin"], ARM, "80-real;87-real;87-virtual"),
        ("12.9.1", "Jetson Thor", ARM, "101-real;101-virtual"),
        ("13.0.2", "Jetson Thor", ARM, "110-real;110-virtual"),
    ],
)
def test_derived_lists(cuda, require, more, codes):
    assert cmake_list(target(more, cuda=cuda, require=require).codes) == codes


@settings(max_examples=300)
@given(st.data(), st.sampled_from(CATALOG.toolkits), st.sampled_from(["cmake", "torch", "torch-cmake"]), st.booleans())
def test_a_derived_list_keeps_its_promises(data, toolkit, dialect, future):
    reachable = [str(one) for one in CATALOG.capabilities if one >= min(toolkit.archs).capability]
    buildable = [one for one in reachable if any(str(code.capability) == one for code in toolkit.archs)]
    special = [str(code) for code in toolkit.archs if code.suffix and dialect != "torch"]
    require = data.draw(st.lists(st.sampled_from(reachable), min_size=1, max_size=4))
    tune = data.draw(st.lists(st.sampled_from(buildable), max_size=3))
    prefer = data.draw(st.lists(st.sampled_from([str(one) for one in CATALOG.capabilities]), max_size=3))
    needs = data.draw(st.lists(st.sampled_from(special), max_size=2)) if special else []
    text = f"""
        {ARM}
        gpus.tune = {json.dumps(tune)}
        gpus.prefer = {json.dumps(prefer)}
        gpus.dialect = "{dialect}"
        gpus.future = {json.dumps(future)}
        kernels.k = {{ env = "K", needs = {json.dumps(needs)} }}
        """
    one = target(text, cuda=dotted(toolkit.releases[0]), require=require)
    levels = {str(capability): level for capability, level in one.capabilities.items()}
    assert all(levels[gpu] > Level.NONE for gpu in require)
    assert all(levels[gpu] == Level.EXACT for gpu in (*require, *tune, *prefer) if gpu in buildable)
    assert not future or any(code.reaches_future for code in one.codes)
    assert list(one.codes) == sorted(one.codes)
    assert list(check_target(one)) == []
