"""The runs that a GitHub job's matrix stands for."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from matrixgen.adopt.pipelines import Job

Row = dict[str, str]  # The keys of a nested table are joined to that table's.

_MOST_ROWS = 4096  # Before `exclude`, after which GitHub runs at most 256.
_LITERAL_LIST = re.compile(r"fromjson\(\s*'(\[[^'{]*\])'", re.IGNORECASE)


def rows_of(job: Job) -> list[Row] | None:
    """After `exclude` and `include`. None where only a running workflow can tell."""
    try:
        axes = dict(_workflow(job.source.text)["jobs"][job.name].get("strategy", {}).get("matrix", {}))
    except (LookupError, TypeError, ValueError, AttributeError):
        return None
    excluded, included = axes.pop("exclude", []), axes.pop("include", [])
    axes = {key: _choices(values) for key, values in axes.items()}
    if not all(isinstance(values, list) for values in (excluded, included, *axes.values())):
        return None
    if not all(isinstance(one, dict) for one in excluded + included) or math.prod(map(len, axes.values())) > _MOST_ROWS:
        return None
    product = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    rows = [row for row in product if row and not any(_has(row, one) for one in excluded)]
    added = []
    for extra in included:
        fitting = [row for row in rows if all(row[key] == extra[key] for key in axes.keys() & extra.keys())]
        for row in fitting:
            row.update(extra)
        added += [] if fitting else [extra]
    return [dict(_flat(row)) for row in (*rows, *added)]


@lru_cache(maxsize=16)
def _workflow(text: str) -> Any:
    try:
        # This loader keeps each scalar as text, so that 12.10 is not 12.1.
        return YAML(typ="base").load(text)
    except (YAMLError, RecursionError, TypeError, ValueError):
        return None


def _choices(values: object) -> object:
    """An expression may choose between lists, a short one for pull requests and the full one for a release."""
    lists = _LITERAL_LIST.findall(values) if isinstance(values, str) else []
    return max((re.findall(r'[^\s\[\],"]+', listed) for listed in lists), key=len) if lists else values


def _flat(row: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in row.items():
        inner = value.items() if isinstance(value, dict) else [("", value)]
        yield from ((f"{key}_{name}".rstrip("_"), text) for name, text in inner if isinstance(text, str))


def _has(value: object, part: object) -> bool:
    if isinstance(value, dict) and isinstance(part, dict):
        return all(_has(value.get(key), item) for key, item in part.items())
    return value == part
