"""The record of what render wrote, by which it tells its own files from edited and foreign ones."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from matrixgen.errors import InputError, Place
from matrixgen.files.text import BOM
from matrixgen.render.ci.actions import without_refs

MANIFEST = ".matrixgen-manifest.json"
SCHEMA = 1
MAX_BYTES = 16 * 2**20


class NewerManifestError(InputError):
    """Not damage, so --force does not set it aside."""


@dataclass(frozen=True)
class Manifest:
    policy: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    # The `uses:` refs of each workflow as rendered, before any bump.
    actions: Mapping[str, list[str]] = field(default_factory=dict)
    # What an unfinished run set out to write, so that the next one knows those files as its own.
    pending: Mapping[str, list[str]] = field(default_factory=dict)

    def digests(self, path: str) -> set[str]:
        return {*self.pending.get(path, ()), *([self.files[path]] if path in self.files else [])}

    def text(self) -> str:
        fields = {name: value for name, value in vars(self).items() if value or name == "files"}
        return json.dumps({"schema": SCHEMA, **fields}, indent=2) + "\n"


def as_checked_in(data: bytes) -> str:
    """A CRLF checkout, or an editor's byte-order mark, is no change."""
    return data.decode("utf-8", "surrogateescape").removeprefix(BOM).replace("\r\n", "\n")


def digest(path: str, text: str) -> str:
    """A bumped action is no edit either."""
    stable = without_refs(text) if path.lower().endswith((".yml", ".yaml")) else text
    return hashlib.sha256(stable.encode("utf-8", "surrogateescape")).hexdigest()


def _texts(value: Any, nested: bool) -> bool:
    if not isinstance(value, dict):
        return False
    lists = list(value.values()) if nested else [list(value.values())]
    return all(isinstance(items, list) and all(isinstance(item, str) for item in items) for items in lists)


def parse_manifest(text: str, name: str) -> Manifest:
    advice = "restore it from git, or run `matrixgen render --force` to write every file anew"
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "a merge conflict" if "<<<<<<<" in text else getattr(error, "msg", "not JSON")
        raise InputError.at(
            Place(name, getattr(error, "lineno", 0)), f"the manifest is damaged: {cause}", advice
        ) from None
    schema = data.get("schema") if isinstance(data, dict) else None
    if isinstance(schema, int) and schema > SCHEMA:
        raise NewerManifestError.at(Place(name), f"the manifest is in format {schema}", "upgrade matrixgen")
    if schema == SCHEMA and isinstance(data.get("policy", ""), str) and _texts(data.get("files"), nested=False):
        actions, pending = data.get("actions", {}), data.get("pending", {})
        if _texts(actions, nested=True) and _texts(pending, nested=True):
            return Manifest(data.get("policy", ""), data["files"], actions, pending)
    raise InputError.at(Place(name), "the manifest is damaged: it lacks a field, or has one of the wrong type", advice)
