"""Write data as YAML that every parser reads back the same."""

import io
import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

# YAML 1.1, which many tools still read, takes these for booleans, numbers or keys.
_AMBIGUOUS = re.compile(r"(?i:y|n|yes|no|on|off)|<<|=|.*\?.*|:.*|[-+]?[0-9][0-9_:]*(\.[0-9_]*)?")
_NEEDS_ESCAPES = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff]|^\\s|\n\n$")


class Row(dict[str, Any]):
    """A mapping that is written on one line."""


class Bare(str):
    """Text that is written without quotes, as GitHub's `on`."""


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:  # noqa: ARG002
        return True

    def text(self, text: str) -> Any:
        quoted = _NEEDS_ESCAPES.search(text) or (_AMBIGUOUS.fullmatch(text) and not isinstance(text, Bare))
        return self.represent_scalar(
            "tag:yaml.org,2002:str", str(text), '"' if quoted else "|" if "\n" in text else None
        )

    def row(self, row: Row) -> Any:
        return self.represent_mapping("tag:yaml.org,2002:map", row, flow_style=True)


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(Bare, _Representer.text)
_Representer.add_representer(Row, _Representer.row)


def dump(data: Mapping[str, Any], *comments: str) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    stream = io.StringIO()
    stream.writelines(f"# {comment}\n" for comment in comments)
    yaml.dump(data, stream)
    return stream.getvalue()


def literal(text: str) -> str:
    """Both services evaluate `${{ }}` in a name, and both read an expression that is one string as that string."""
    return "${{ '" + text.replace("'", "''") + "' }}" if "${{" in text else text


def present(**fields: Any) -> dict[str, Any]:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value}
