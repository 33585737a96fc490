import argparse
import json
from collections.abc import Iterator
from typing import Any

from matrixgen.cli.output import print_json, printable
from matrixgen.cli.policies import WHICH, load_all
from matrixgen.cuda.drivers import driver_text
from matrixgen.cuda.loading import Level
from matrixgen.cuda.spellings import cmake_list, torch_list
from matrixgen.cuda.versions import dotted
from matrixgen.errors import BadValueError, suggest
from matrixgen.policy.describe import settings_of
from matrixgen.policy.placeholders import plain
from matrixgen.policy.project import Project, Target
from matrixgen.policy.variables import variables_of
from matrixgen.sizing.estimate import Estimate, estimate, estimate_fields
from matrixgen.sizing.measurements import load_measurements


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", nargs="?", metavar="POLICY", help=f"the policy file ({WHICH})")
    parser.add_argument("--target", metavar="ID", help="only this target")
    parser.add_argument("--value", metavar="FIELD", help="print one JSON field bare, as pins.cudnn")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print (default: text)")


def _fields(project: Project, target: Target, size: Estimate | None) -> dict[str, Any]:
    variables = variables_of(target)
    return {
        "id": target.id,
        "policy": project.document.name,
        "axes": dict(target.axes),
        "cmake_cuda_architectures": cmake_list(target.codes),
        "torch_cuda_arch_list": torch_list(target.codes),
        "nvcc_flags": list(variables.nvcc_flags),
        "cmake_defines": {name: plain(text) for name, text in variables.cmake_defines.items()},
        "env": {name: plain(text) for name, text in variables.env.items()},
        "pins": {name: pin.version for name, pin in target.pins.items()},
        "driver": driver_text(target.driver.on(target.platform.os)),
        "budget_bytes": target.budget,
        **estimate_fields(size),
        "capabilities": {str(capability): str(level) for capability, level in target.capabilities.items()},
        "lines": {".".join(map(str, key)): target.place(*key).line for key in settings_of(target)},
    }


def _value(fields: dict[str, Any], name: str) -> str:
    flat = fields | {
        f"{table}.{key}": value
        for table, inner in fields.items()
        if isinstance(inner, dict)
        for key, value in inner.items()
    }
    found = name if name in flat else next((key for key in flat if key.lower() == name.strip().lower()), None)
    if found is None:
        raise BadValueError(f"{fields['id']} has no field {name!r}", suggest(name, flat, f"try {', '.join(fields)}"))
    value = flat[found]
    if isinstance(value, list):
        return "\n".join(value)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _rows(target: Target, size: Estimate | None, fields: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """A name, its value, and where that comes from."""
    source = str(target.place("gpus", "archs")) if target.settings.gpus.archs else "derived"
    yield "CMake list", fields["cmake_cuda_architectures"], source
    yield "torch list", fields["torch_cuda_arch_list"], source
    for level in (Level.EXACT, Level.COMPATIBLE, Level.JIT, Level.NONE):
        if served := [str(capability) for capability, found in target.capabilities.items() if found == level]:
            yield f"level {level}", " ".join(served), ""
    yield "driver", f"{fields['driver']} or later, for {target.driver.why}", ""
    if size:
        yield "estimate", str(size), size.basis
    settings = settings_of(target)
    if ("pins", "cuda", "version") not in settings:
        yield "pins.cuda", dotted(target.cuda), str(target.document.place("matrix", "cuda"))
    for key, text in settings.items():
        if key != ("gpus", "archs"):
            yield ".".join(map(str, key)).removesuffix(".version" * (key[0] == "pins")), text, str(target.place(*key))


def _text(target: Target, size: Estimate | None, fields: dict[str, Any]) -> str:
    rows = list(_rows(target, size, fields))
    width = max(len(name) for name, _, _ in rows)
    lines = [f"  {name:<{width}}  {value}{f'   ({source})' * bool(source)}" for name, value, source in rows]
    return "\n".join(map(printable, [target.id, *lines]))


def run(args: argparse.Namespace) -> int:
    projects = load_all([args.policy] if args.policy else [])
    chosen = [(project, target) for project in projects for target in project.targets]
    if args.target:
        names = [target.id for _, target in chosen]
        chosen = [pair for pair in chosen if pair[1].id == args.target.strip().lower()]
        if not chosen:
            raise BadValueError(f"there is no target {args.target!r}", suggest(args.target, names))
    measured = {project: load_measurements(project) for project in projects}
    sized = [(project, target, estimate(target, measured[project])) for project, target in chosen]
    described = [(target, size, _fields(project, target, size)) for project, target, size in sized]
    if args.value:
        values = {_value(fields, args.value) for *_, fields in described}
        if len(values) > 1:
            advice = f"name the policy, and add --target {chosen[0][1].id} or another"
            raise BadValueError(f"the targets differ in {args.value}", advice)
        print(values.pop())
    elif args.format == "json":
        print_json({"targets": [fields for *_, fields in described]})
    else:
        print("\n\n".join(_text(*one) for one in described))
    return 0
