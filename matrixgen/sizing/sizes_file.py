"""The file that keeps the measurements beside the policy."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from matrixgen.cuda.spellings import cmake_list, parse_list
from matrixgen.cuda.versions import dotted, parse_version
from matrixgen.errors import BadValueError, InputError, Place
from matrixgen.files.paths import inside, shown
from matrixgen.files.text import read_text
from matrixgen.policy.project import Project
from matrixgen.sizing.measurements import Measurement, in_order

SCHEMA = 1
MAX_BYTES = 2**20
MAX_SIZE = 2**50
_MEND = "restore the file from version control, or delete it and measure again"
_REQUIRED = ("target", "package", "platform", "cuda", "compress", "kernels", "archs", "bytes")
_OPTIONAL = ("file", "built_with", "codes", "rest_bytes")
_KINDS = {str: "text", int: "a whole number", bool: "true or false", dict: "an object", list: "a list"}

Value = TypeVar("Value")


def sizes_path(policy: Path) -> Path:
    return policy.with_name(f"{policy.stem}.sizes.json")


def real_sizes_path(project: Project) -> Path:
    """Where the sizes file really is, which no link may lead out of the project."""
    path = sizes_path(project.path)
    try:
        return inside(project.root, f"./{path.relative_to(project.root).as_posix()}")
    except BadValueError as error:
        raise InputError(error.at(Place(shown(path)))) from None


def load_measurements(project: Project) -> tuple[Measurement, ...]:
    path = real_sizes_path(project)
    return parse_measurements(read_text(path, MAX_BYTES), shown(path)) if path.exists() else ()


def parse_measurements(text: str, name: str) -> tuple[Measurement, ...]:
    """The measurements in a sizes file's text. Messages call the file `name`."""
    try:
        return _measurements(json.loads(text, object_pairs_hook=_object))
    except json.JSONDecodeError as error:
        line = text.split("\n")[error.lineno - 1]
        advice = "finish the merge that left this conflict marker" if line.startswith("<" * 7) else _MEND
        cause = f"the sizes file is not valid JSON: {error.msg.lower()}" if text.strip() else "the sizes file is empty"
        raise InputError.at(Place(name, error.lineno, line), cause, advice) from None
    except BadValueError as error:
        raise InputError.at(Place(name), f"the sizes file cannot be used: {error.cause}", error.help or _MEND) from None
    except (RecursionError, ValueError):
        raise InputError.at(Place(name), "the sizes file is nested too deep, or has an endless number", _MEND) from None


def _object(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise BadValueError(f"{key!r} appears twice in one object")
        entries[key] = value
    return entries


def _typed(value: object, kind: type[Value], what: str) -> Value:
    if type(value) is not kind:
        raise BadValueError(f"{what} is not {_KINDS[kind]}")
    return value


def _check_keys(entry: Mapping[str, Any], required: Sequence[str], optional: Sequence[str] = ()) -> None:
    # An unknown key would be lost at the next `measure`.
    if unknown := [key for key in entry if key not in (*required, *optional)]:
        raise BadValueError(f"the key {unknown[0]!r} is unknown")
    if missing := [key for key in required if key not in entry]:
        raise BadValueError(f"the key {missing[0]!r} is missing")


def _measurements(data: object) -> tuple[Measurement, ...]:
    top = _typed(data, dict, "its top level")
    schema = _typed(top.get("schema"), int, "schema")
    if schema != SCHEMA:
        cause = f"it is in format {schema}, and this matrixgen reads format {SCHEMA}"
        raise BadValueError(cause, "upgrade matrixgen" if schema > SCHEMA else "")
    _check_keys(top, ("schema", "measurements"))
    measurements = []
    for number, entry in enumerate(_typed(top["measurements"], list, "measurements"), 1):
        try:
            measurements.append(_measurement(_typed(entry, dict, "the entry")))
        except BadValueError as error:
            raise BadValueError(f"in measurement {number}, {error.cause}") from None
    return in_order(measurements)


def _size(value: object, what: str, least: int = 1) -> int:
    size = _typed(value, int, what)
    if not least <= size <= MAX_SIZE:
        raise BadValueError(f"{what} is {size}, which is no size")
    return size


def _measurement(entry: dict[str, Any]) -> Measurement:
    def text(key: str) -> str:
        return _typed(entry.get(key, ""), str, key)

    def table(key: str, read: Callable[[object, str], Value]) -> dict[str, Value]:
        return {name: read(value, f"{key}.{name}") for name, value in _typed(entry.get(key, {}), dict, key).items()}

    _check_keys(entry, _REQUIRED, _OPTIONAL)
    codes = {str(code): code for code in parse_list(text("archs"))}
    packed = table("codes", lambda value, what: _size(value, what, 0))
    if not codes or (packed and packed.keys() != codes.keys()):
        raise BadValueError("archs and codes name different codes" if codes else "archs is empty")
    measurement = Measurement(
        text("target"),
        text("package"),
        text("platform"),
        parse_version(text("cuda")),
        text("compress"),
        table("kernels", lambda value, what: _typed(value, bool, what)),
        frozenset(codes.values()),
        _size(entry["bytes"], "bytes"),
        {codes[name]: size for name, size in packed.items()},
        text("file"),
        parse_version(text("built_with")) if "built_with" in entry else (),
    )
    if len(measurement.cuda) < 2:
        raise BadValueError(f"cuda is {text('cuda')}, which names no toolkit")
    if packed and _size(entry.get("rest_bytes"), "rest_bytes", 0) != measurement.rest:
        raise BadValueError("codes and rest_bytes do not add up to bytes")
    return measurement


def measurement_fields(measurement: Measurement) -> dict[str, object]:
    fields: dict[str, object] = {
        "target": measurement.target,
        "package": measurement.package,
        "platform": measurement.platform,
        "cuda": dotted(measurement.cuda),
        "compress": measurement.compress,
        "kernels": dict(sorted(measurement.kernels.items())),
        "archs": cmake_list(sorted(measurement.codes)),
        "bytes": measurement.bytes,
    }
    if measurement.file:
        fields["file"] = measurement.file
    if measurement.built_with:
        fields["built_with"] = dotted(measurement.built_with)
    if measurement.packed:
        fields["codes"] = {str(code): size for code, size in sorted(measurement.packed.items())}
        fields["rest_bytes"] = measurement.rest
    return fields


def sizes_text(measurements: Iterable[Measurement]) -> str:
    entries = [measurement_fields(measurement) for measurement in in_order(measurements)]
    return json.dumps({"schema": SCHEMA, "measurements": entries}, indent=2) + "\n"
