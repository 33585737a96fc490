"""Write data as YAML that every parser reads back the same."""

import io
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.tag import Tag

from matrixgen.render.ci.emitter import QuickEmitter

# Text that YAML 1.1 or 1.2 could take for a boolean, a null, a number, a date or a key.
_AMBIGUOUS = re.compile(r"(?i:y|n|yes|no|on|off|true|false|null|[-+]?\.(inf|nan))|~|<<|=|(:|[-+]?\.?[\d_]|.*\?).*|")
_NEEDS_ESCAPES = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff]|^\\s|\n\n$")
_NO_TAG = Tag(suffix="tag:yaml.org,2002:str")  # Never written, since every scalar is implicit.


class Row(dict[str, Any]):
    """A mapping that is written on one line."""


class Bare(str):
    """Text that is written without quotes, as GitHub's `on`."""


@lru_cache(maxsize=1024, typed=True)
def _scalar(value: object) -> events.ScalarEvent:
    if not isinstance(value, str):
        return events.ScalarEvent(None, _NO_TAG, (True, True, True), str(value).lower())
    quoted = _NEEDS_ESCAPES.search(value) or (_AMBIGUOUS.fullmatch(value) and not isinstance(value, Bare))
    style = '"' if quoted else "|" if "\n" in value else None
    return events.ScalarEvent(None, _NO_TAG, (True, True, True), value, style=style)


def _events(data: Any) -> list[events.Event]:
    """Straight to the emitter: resolving a tag for each value would take twice as long as writing it."""
    if isinstance(data, dict):
        start = events.MappingStartEvent(None, None, True, flow_style=isinstance(data, Row))
        inner = [event for key, value in data.items() for event in (_scalar(key), *_events(value))]
        return [start, *inner, events.MappingEndEvent()]
    if isinstance(data, list):
        inner = [event for item in data for event in _events(item)]
        return [events.SequenceStartEvent(None, None, True, flow_style=False), *inner, events.SequenceEndEvent()]
    return [_scalar(data)]


def dump(data: Mapping[str, Any], *comments: str) -> str:
    stream = io.StringIO()
    stream.writelines(f"# {comment}\n" for comment in comments)
    yaml = YAML(typ="base", pure=True)
    yaml.Emitter = QuickEmitter
    yaml.width = 1_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    start = events.StreamStartEvent(), events.DocumentStartEvent()
    yaml.emit([*start, *_events(data), events.DocumentEndEvent(), events.StreamEndEvent()], stream)
    return stream.getvalue()


def literal(text: str) -> str:
    """Both services evaluate `${{ }}` in a name, and both read an expression that is one string as that string."""
    return "${{ '" + text.replace("'", "''") + "' }}" if "${{" in text else text


def present(**fields: Any) -> dict[str, Any]:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value}
