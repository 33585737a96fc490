"""What every command prints: JSON, and problems with their place."""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Mapping

from matrixgen.cli.annotations import SERVICES, annotation
from matrixgen.errors import Place, Problem

_LONGEST_SOURCE_LINE = 160


def add_plain_format(parser: argparse.ArgumentParser, *more: str) -> None:
    parser.add_argument(
        "--format", choices=("text", "json", *more), default="text", help="how to print the result (default: text)"
    )


def print_json(fields: Mapping[str, object]) -> None:
    print(json.dumps({"schema": 1, **fields}, indent=2))


def printable(text: str) -> str:
    """One line without control characters, so that a file's text cannot steer a terminal or a CI log."""
    escaped = re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    return re.sub(r"##(?=\[|vso\[)|^(\s*):(?=:)", lambda match: match[0] + " ", escaped)


def diagnostic(heading: str, cause: str, place: Place | None, advice: str) -> str:
    lines = [heading, f"  {cause}"]
    if place and place.text.strip():
        text = place.text.strip()
        if len(text) > _LONGEST_SOURCE_LINE:
            text = f"{text[:_LONGEST_SOURCE_LINE]} ..."
        lines.append(f"  {place.line} | {text}")
    if advice:
        lines.append(f"  help: {advice}")
    return "\n".join(map(printable, lines))


def place_fields(place: Place | None) -> dict[str, object]:
    return {"file": place and place.file, "line": (place and place.line) or None}


def problem_fields(problem: Problem) -> dict[str, object]:
    return {"message": problem.cause, "help": problem.help, **place_fields(problem.place)}


def use_utf8() -> None:
    """For output that a CI service reads, whatever the console's code page is."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def print_annotation(service: str, severity: str, title: str, place: Place | None, text: str) -> None:
    use_utf8()
    print(annotation(service, severity, title, place, text))


def print_problem(problem: Problem, severity: str, form: str) -> None:
    heading = f"{severity} {problem.place}" if problem.place else severity
    text = diagnostic(heading, problem.cause, problem.place, problem.help)
    if form in SERVICES:
        print_annotation(form, severity, "matrixgen", problem.place, text)
    else:
        print(text, end="\n\n", file=sys.stderr)


def print_problems(problems: Iterable[Problem], form: str) -> None:
    problems = list(problems)
    for problem in problems:
        print_problem(problem, "error", form)
    if form == "json":
        print_json({"errors": list(map(problem_fields, problems))})


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
