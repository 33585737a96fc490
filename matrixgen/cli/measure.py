"""`matrixgen measure`: record the size of a build."""

import argparse
from collections.abc import Iterator, Sequence

from matrixgen.binaries.arguments import named_paths, with_packages
from matrixgen.checks.matching import is_parent, match_target
from matrixgen.cli.findings import add_format
from matrixgen.cli.output import print_json, printable
from matrixgen.cli.policies import add_policy_option, load_one
from matrixgen.cli.reading import add_limit, read_files
from matrixgen.cuda.spellings import cmake_list, parse_list
from matrixgen.cuda.versions import dotted
from matrixgen.errors import BadValueError, InputError, Problem, suggest
from matrixgen.files.paths import shown
from matrixgen.policy.project import Project, Target
from matrixgen.sizing.measurements import (
    MAX_SIZE,
    Measurement,
    bare_total,
    load_measurements,
    measurement_fields,
    sizes_path,
)
from matrixgen.sizing.recording import measurement_of, record, with_new
from matrixgen.sizing.variants import with_codes, with_compression, with_kernels
from matrixgen.units import format_size, parse_size

_STATES = {"on": True, "true": True, "yes": True, "1": True, "off": False, "false": False, "no": False, "0": False}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="a wheel, a NuGet package, a folder or a pattern")
    add_policy_option(parser)
    parser.add_argument("--target", metavar="ID", help="the target that was built (default: found from each file)")
    parser.add_argument("--size", metavar="SIZE", help='the total of a build whose file is gone, as "341 MiB"')
    parser.add_argument("--archs", metavar="LIST", help="the list that it was built with")
    parser.add_argument(
        "--kernel", action="append", default=[], metavar="NAME=on|off", help="a kernel's state in it; may be repeated"
    )
    parser.add_argument(
        "--compress",
        type=str.lower,
        choices=("default", "size", "speed", "balance", "none"),
        help="the nvcc.compress that it was built with",
    )
    parser.add_argument("--replace", action="store_true", help="forget the earlier measurements of these targets")
    add_limit(parser)
    add_format(parser)


def run(args: argparse.Namespace) -> int:
    if bool(args.files) == (args.size is not None):
        advice = 'run `matrixgen measure FILE`, or `matrixgen measure --target ID --size "341 MiB"`'
        raise BadValueError("give files or --size, not both" if args.files else "there is nothing to measure", advice)
    project = load_one(args.policy)
    load_measurements(project)  # A damaged sizes file should not wait for gigabytes to be read.
    new = with_new((), _of_files(project, args) if args.files else [_of_size(project, args)])
    changed = record(project, new, forget_earlier=args.replace)
    path = shown(sizes_path(project.path))
    if args.format == "json":
        print_json({"path": path, "changed": changed, "measurements": list(map(measurement_fields, new))})
        return 0
    for measurement in new:
        lines = _lines(measurement, project.target(measurement.target), bool(args.archs))
        print("\n".join(map(printable, lines)), end="\n\n")
    print(printable(f"Recorded in {path}." if changed else f"{path} already has this."))
    return 0


def _as_built(target: Target, args: argparse.Namespace) -> Target:
    target = with_kernels(target, _kernel_states(target, args.kernel))
    if args.archs is not None:
        target = with_codes(target, parse_list(args.archs))
    return with_compression(target, args.compress) if args.compress else target


def _kernel_states(target: Target, arguments: Sequence[str]) -> dict[str, bool]:
    known, states = target.settings.kernels, dict[str, bool]()
    for argument in arguments:
        name, _, state = (part.strip() for part in argument.lower().partition("="))
        if name not in known:
            advice = suggest(name, known) if known else "declare it under [kernels] first"
            raise BadValueError(f"{target.id} has no kernel {name!r}", advice)
        if state not in _STATES or states.setdefault(name, _STATES[state]) != _STATES[state]:
            raise BadValueError(f"--kernel does not give one state for {name}", f"write {name}=on or {name}=off")
    return states


def _of_size(project: Project, args: argparse.Namespace) -> Measurement:
    if args.target is None and len(project.targets) > 1:
        raise BadValueError("--size needs --target", f"choose from {', '.join(one.id for one in project.targets)}")
    target = _as_built(project.targets[0] if args.target is None else project.target(args.target), args)
    if not 0 < (size := parse_size(args.size)) <= MAX_SIZE:
        raise BadValueError(f"no package has a size of {args.size}", "give the size of the built file")
    if not target.codes:
        raise BadValueError("the list of architectures is empty", "give the build's list with --archs")
    return bare_total(target, size)


def _of_files(project: Project, args: argparse.Namespace) -> list[Measurement]:
    wanted = None if args.target is None else project.target(args.target).id
    measurements = []
    problems: list[Problem] = []
    for contents in read_files(with_packages(named_paths(args.files)), args.max_expanded):
        try:
            if not is_parent(project, contents):
                target = _as_built(match_target(project, contents, wanted), args)
                measurements.append(measurement_of(contents, target, target.codes if args.archs else ()))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    if not measurements:
        raise BadValueError("a parent NuGet package has no binaries to measure", "name the package of a platform")
    return measurements


def _lines(measurement: Measurement, target: Target, archs_given: bool) -> Iterator[str]:
    kernels = (f"{name} {'on' if enabled else 'off'}" for name, enabled in measurement.kernels.items())
    settings = [f"CUDA {dotted(measurement.cuda)}", f"compression {measurement.compress}", *kernels]
    yield f"{measurement.target}  {format_size(measurement.bytes)}  {measurement.file or 'a bare total'}"
    yield f"  {', '.join(settings)}"
    if measurement.packed:
        for name, size in (*sorted(measurement.packed.items()), ("rest", measurement.rest)):
            yield f"  {name!s:<13}{format_size(size):>10}"
    else:
        yield f"  {cmake_list(sorted(measurement.codes))}"
    if not archs_given and measurement.packed and (extra := measurement.codes.difference(target.codes)):
        yield f"  note: the policy lacks {cmake_list(sorted(extra))}, so estimates take that as dropped."
        yield "  If the build adds it whatever the list says, name the build's list with --archs."
    if measurement.built_with:
        yield f"  note: the file was built with CUDA {dotted(measurement.built_with)}, not with the pinned toolkit."
    if measurement.cuda != target.cuda:
        yield f"  note: the policy pins CUDA {dotted(target.cuda)}, so estimates from this file are guesses."
