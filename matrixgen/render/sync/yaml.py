"""Replace one scalar in a YAML file."""

import re
import warnings
from typing import cast

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from matrixgen.errors import BadValueError, suggest
from matrixgen.render.sync.keys import double_quoted, list_index, pick_requirement, split_key
from matrixgen.render.sync.sources import Source

_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*\s+)*")
# Text that no YAML reader takes for a number, a date, a truth value or null.
_PLAIN = re.compile(
    r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)(?=[A-Za-z]|[0-9]+\.[0-9]+\.|[0-9a-z.-]+;)[\w.+;=/-]+", re.ASCII
)


def with_yaml_value(source: Source, key: str, value: str) -> str:
    node = _find(source, split_key(key))
    if isinstance(node, SequenceNode):
        index, value = pick_requirement([item.value for item in node.value], value, source.file)
        node = _child(node, str(index), source.file)
    if not isinstance(node, ScalarNode) or node.style in ("|", ">") or not (node.value or node.style):
        raise BadValueError(f"{key} in {source.file} is not one value on its line", "give it one, or use `line`")
    properties = _ANCHOR_AND_TAG.match(source.text, node.start_mark.index)
    start = properties.end() if properties else node.start_mark.index
    if node.value == value and (node.style or not re.fullmatch(r"[0-9]+\.[0-9]+0", value)):  # A bare 3.10 is 3.1.
        return source.text
    return source.text[:start] + _spelled(value, node) + source.text[node.end_mark.index :]


def _find(source: Source, steps: list[str]) -> Node:
    try:
        with warnings.catch_warnings(action="ignore"):
            documents = list(YAML(typ="safe", pure=True).compose_all(source.text))
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise BadValueError(f"{source.file} is not valid YAML{where}", "mend it first, or use `line`") from None
    found: list[Node] = []
    errors = []
    for node in documents:
        try:
            for step in steps:
                node = _child(node, step, source.file)
            found.append(node)
        except BadValueError as error:
            errors.append(error)
    if len(found) > 1:
        raise BadValueError(f"{len(found)} documents in {source.file} have this key", "use `line` with a count")
    if not found:
        raise errors[0] if errors else BadValueError(f"{source.file} is empty", "add the key to it once")
    return found[0]


def _child(node: Node, step: str, file: str) -> Node:
    if isinstance(node, SequenceNode):
        index = list_index(step, len(node.value), file)
        child, after = (
            node.value[index],
            max([node.start_mark.index, *(item.end_mark.index for item in node.value[:index])]),
        )
    else:
        pairs = node.value if isinstance(node, MappingNode) else []
        named = [(item, key.end_mark.index) for key, item in pairs if key.value == step]
        if len(named) > 1:
            raise BadValueError(f"{file} has the key {step!r} twice", "remove one")
        if not named:
            known = [key.value for key, _ in pairs if isinstance(key, ScalarNode)]
            raise BadValueError(f"{file} has no key {step!r} there", suggest(step, known, "add it to the file once"))
        child, after = named[0]
    # An alias is the same node as its anchor, so changing it would change a key that was not named.
    if child.start_mark.index < after:
        raise BadValueError(f"{step} is an alias in {file}", f"name its anchor, on line {child.start_mark.line + 1}")
    return cast(Node, child)


def _spelled(value: str, old: ScalarNode) -> str:
    is_integer = old.value.isdecimal() and re.fullmatch("0|[1-9][0-9]*", value)
    if not old.style and (is_integer or _PLAIN.fullmatch(value)):
        return value
    if old.style == "'" and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return double_quoted(value)
