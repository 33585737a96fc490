"""The shortcuts through ruamel and Jinja give what the long way gives."""

from unittest import mock

import jinja2
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ruamel.yaml.emitter import Emitter

from matrixgen.render.bytecode import CompiledTemplates
from matrixgen.render.ci import yaml
from matrixgen.render.ci.emitter import QuickEmitter

ASCII = [chr(number) for number in range(128)]
texts = st.text(st.sampled_from("ab1 \n-.:#,?'\"[]{}") | st.sampled_from(ASCII) | st.characters(codec="utf-8"))
data = st.recursive(
    texts | st.integers() | st.booleans(),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner) | st.dictionaries(texts, inner).map(yaml.Row),
    max_leaves=12,
)


@settings(max_examples=300)
@given(st.dictionaries(texts, data, max_size=3))
@example({"a": [f"a{one}{other}b" for one in ASCII for other in " a"], "b": yaml.Row({f"a{one}b": 1 for one in ASCII})})
@example({"a": [f"a {one}b" for one in ASCII], "b": ["--- a", "... a", "- a", "a:", "a" * 200], "a" * 200: {}})
def test_yaml_has_the_bytes_that_ruamel_gives_by_itself(document):
    with mock.patch.object(yaml, "QuickEmitter", Emitter):
        expected = yaml.dump(document)
    assert yaml.dump(document) == expected


def test_each_character_between_two_letters_is_judged_as_ruamel_judges_it():
    quick, stock = QuickEmitter(None, dumper=yaml.YAML()), Emitter(None, dumper=yaml.YAML())
    for text in (f"a{one}{other}b" for one in ASCII for other in ASCII):
        assert vars(quick.analyze_scalar(text)) == vars(stock.analyze_scalar(text))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Render a source as a new process would. Gives the text, and whether it had to be compiled."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def render(source):
        environment = jinja2.Environment(loader=jinja2.DictLoader({"a": source}), bytecode_cache=CompiledTemplates())
        with mock.patch.object(environment, "compile", wraps=environment.compile) as compiling:
            return environment.get_template("a").render(), compiling.called

    return render


def test_a_template_is_compiled_once_for_each_source(run):
    results = [run(source) for source in ("{{ 1 }}", "{{ 1 }}", "{{ 2 }}", "{{ 2 }}")]
    assert results == [("1", True), ("1", False), ("2", True), ("2", False)]


@pytest.mark.parametrize("kept", [0, 5, 30, -20])
def test_an_entry_that_was_cut_short_is_compiled_again(run, tmp_path, kept):
    run("{{ 1 }}")
    (entry,) = tmp_path.rglob("*.cache")
    entry.write_bytes(entry.read_bytes()[:kept])
    assert [run("{{ 1 }}"), run("{{ 1 }}")] == [("1", True), ("1", False)]
