"""The command line. Each command is a module with `configure(parser)` and `run(args)`, imported on use."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from matrixgen import __version__

COMMANDS = {
    "render": "check a policy, then write its scripts, flags and pipelines",
    "check": "run the rules on a policy",
    "show": "print the resolved targets and the line that set each value",
    "inspect": "tell what a built package holds, and which GPUs run it",
    "verify": "check built packages against their targets",
    "measure": "record the size of a build, for estimates and `fit`",
    "fit": "list ways to get under the size budget, best first",
    "diff": "say what a change to a policy means for GPUs, drivers, sizes and pins",
    "report": "write one HTML page of GPUs, sizes, pins and findings",
    "init": "write a first policy, from the repository or from released packages",
    "scan": "list the architecture lists and the CUDA and cuDNN versions in a repository",
    "schema": "print the JSON Schema of a policy, for editors",
    "explain": "say why a rule exists, and how to fix or waive it",
}


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="matrixgen",
        description="Render the build scripts, flags and CI of a GPU package from one checked policy.",
        epilog="Exit status: 0 fine, 1 error findings or drift, 2 input that cannot be used.",
    )
    parser.add_argument("--version", action="version", version=f"matrixgen {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in [chosen] if chosen in COMMANDS else COMMANDS:
        summary = COMMANDS[name]
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == chosen:
            module = importlib.import_module(f"matrixgen.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def _run(argv: Sequence[str]) -> int:
    args = _parser(argv[0] if argv else "").parse_args(argv)

    from matrixgen.cli.output import print_problems
    from matrixgen.errors import BadValueError, InputError, Place, Problem

    try:
        status: int = args.run(args)
    except InputError as error:
        problems = error.problems
    except BadValueError as error:
        problems = (error.at(None),)
    except BrokenPipeError:
        raise
    except OSError as error:
        problems = (
            Problem(error.strerror or str(error), place=Place(str(error.filename)) if error.filename else None),
        )
    else:
        return status
    print_problems(problems, getattr(args, "format", "text"))
    return 2


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # A cp1252 console cannot show every name.
    try:
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more at exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
