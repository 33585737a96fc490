"""Replace one value in a TOML file."""

import re
import tomllib
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from matrixgen.errors import BadValueError, suggest
from matrixgen.files.text import BOM
from matrixgen.render.sync.keys import double_quoted, list_index, pick_requirement, split_key
from matrixgen.render.sync.sources import Source


def with_toml_value(source: Source, key: str, value: str) -> str:
    try:
        data, document = _load(source.text), tomlkit.parse(source.text.lstrip(BOM))
    except (ValueError, TOMLKitError, RecursionError) as error:
        raise BadValueError(f"{source.file} is not valid TOML: {error}", "mend it first") from None
    item: Any = document
    node: Any = data
    for step in split_key(key):
        holder, index = node, _index(node, step, source.file)
        node, item = node[index], item.item(index) if hasattr(item, "item") and isinstance(node, dict) else item[index]
    if isinstance(node, list):
        holder, (index, value) = node, pick_requirement(node, value, source.file)
        node, item = node[index], item[index]
    if isinstance(node, dict | list):
        raise BadValueError(f"{key} is a table in {source.file}", "name one value in it")
    old = tomlkit.item(item).as_string()
    if node == value or old == value:
        return source.text
    new = _spelled(value, old)
    holder[index] = _load(f"value = {new}")["value"]
    # tomlkit keeps no positions, so try each place where the old text stands.
    for match in re.finditer(re.escape(old), source.text):
        text = source.text[: match.start()] + new + source.text[match.end() :]
        with suppress(tomllib.TOMLDecodeError):
            if _load(text) == data:
                return text
    raise BadValueError(f"cannot change {key} in {source.file} by itself", "write its value as a plain string there")


def _load(text: str) -> dict[str, Any]:
    return tomllib.loads(text.lstrip(BOM), parse_float=lambda number: (number,))  # As typed, and nan equals nan.


def _index(node: object, step: str, file: str) -> Any:
    if isinstance(node, list):
        return list_index(step, len(node), file)
    if not isinstance(node, dict) or step not in node:
        known = list(node) if isinstance(node, dict) else []
        raise BadValueError(f"{file} has no key {step!r} there", suggest(step, known, "add it to the file once"))
    return step


def _spelled(value: str, old: str) -> str:
    if old.isdecimal() and re.fullmatch("0|[1-9][0-9]{0,15}", value):
        return value
    is_literal = old.startswith("'") and value.isprintable() and "'" not in value
    return f"'{value}'" if is_literal else double_quoted(value)
