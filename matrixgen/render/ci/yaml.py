"""Write data as YAML that every parser reads back the same."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.tag import Tag

# Text that YAML 1.1 or 1.2 could take for a boolean, a null, a number, a date or a key.
_AMBIGUOUS = re.compile(r"(?i:y|n|yes|no|on|off|true|false|null|[-+]?\.(inf|nan))|~|<<|=|(:|[-+]?\.?[\d_]|.*\?).*|")
_NEEDS_ESCAPES = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff]|^\\s|\n\n$")
_NO_TAG = Tag(suffix="tag:yaml.org,2002:str")  # Never written, since every scalar is implicit.


class Row(dict[str, Any]):
    """A mapping that is written on one line."""


class Bare(str):
    """Text that is written without quotes, as GitHub's `on`."""


def _events(data: Any) -> Iterator[events.Event]:
    """Straight to the emitter: resolving a tag for each value would take twice as long as writing it."""
    if isinstance(data, dict):
        yield events.MappingStartEvent(None, None, True, flow_style=isinstance(data, Row))
        for pair in data.items():
            for item in pair:
                yield from _events(item)
        yield events.MappingEndEvent()
    elif isinstance(data, list):
        yield events.SequenceStartEvent(None, None, True, flow_style=False)
        for item in data:
            yield from _events(item)
        yield events.SequenceEndEvent()
    elif isinstance(data, str):
        quoted = _NEEDS_ESCAPES.search(data) or (_AMBIGUOUS.fullmatch(data) and not isinstance(data, Bare))
        style = '"' if quoted else "|" if "\n" in data else None
        yield events.ScalarEvent(None, _NO_TAG, (True, True, True), data, style=style)
    else:
        yield events.ScalarEvent(None, _NO_TAG, (True, True, True), str(data).lower())


def dump(data: Mapping[str, Any], *comments: str) -> str:
    stream = io.StringIO()
    stream.writelines(f"# {comment}\n" for comment in comments)
    yaml = YAML(typ="base", pure=True)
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
