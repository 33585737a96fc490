"""Stop a script whose output folder was not rendered from the policy as it is now."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path

from .context import Context, fingerprint
from .programs import StopError

RECORD = "runner/rendered.json"
_STRINGS = r'"{3}(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^\\"\n])*"|' + r"'{3}.*?'{3,5}|'[^'\n]*'"
_TOML_TOKEN = re.compile(rf"#[^\n]*|({_STRINGS}|[\w.+-]+|\S)", re.DOTALL)


def policy_digest(text: str) -> str:
    """Comments and spacing do not count."""
    return fingerprint(*filter(None, _TOML_TOKEN.findall(text)))


def templates_digest(templates: Mapping[str, str]) -> str:
    return fingerprint(sorted(templates.items()))


def _text(path: Path) -> str:
    data = path.read_bytes()
    return re.sub("\r\n?", "\n", data.decode(json.detect_encoding(data), "replace").lstrip("\ufeff"))


def _digest_on_disk(path: Path) -> str:
    if path.is_dir():
        return templates_digest({one.relative_to(path).as_posix(): _text(one) for one in path.rglob("*.j2")})
    return policy_digest(_text(path))


def sources(context: Context) -> Mapping[str, str]:
    """The policy and the folder of the project's own templates, each with its digest at the last render."""
    return _record(context)["sources"]


def _record(context: Context) -> dict[str, dict[str, str]]:
    path = context.folder.parent / RECORD
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        raise StopError(f"{path} is missing or has a merge conflict; run `matrixgen render`") from None


def check(context: Context) -> None:
    """A source tree that leaves the policy out, as an archive may, has nothing to disagree with."""
    record = _record(context)
    for name, digest in record["sources"].items():
        if (context.root / name).exists() and _digest_on_disk(context.root / name) != digest:
            raise StopError(f"{name} has changed since {context.folder.parent} was rendered; run `matrixgen render`")
    plan = context.folder / "plan.json"
    if fingerprint(_text(plan)) != record["plans"].get(context.plan.target):
        raise StopError(f"{plan} is not what the policy gives; run `matrixgen render --check` to see how")
