"""Input that cannot be used. `cli.main` catches InputError once and exits with status 2."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, order=True)
class Place:
    """A file as the user would name it, a line in it (0 for the whole file) and that line's text."""

    file: str
    line: int = 0
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Problem:
    cause: str
    help: str = ""
    place: Place | None = None


class InputError(Exception):
    """Every problem found, so that one run reports them all."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(*self.problems)  # Pickle calls the class with these, as when a worker process fails.

    def __str__(self) -> str:
        return "; ".join(problem.cause for problem in self.problems)

    @classmethod
    def at(cls, place: Place | None, cause: str, advice: str = "") -> Self:
        return cls(Problem(cause, advice, place))


def try_all(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The result for each item, or one InputError with the problems of all that failed."""
    results = []
    problems: list[Problem] = []
    for item in items:
        try:
            results.append(work(item))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return results


class BadValueError(ValueError):
    """A value that does not parse. Whoever knows where it was written adds the place."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.help = advice

    def at(self, place: Place | None) -> Problem:
        return Problem(self.cause, self.help, place)


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Name the closest known word; failing that give `otherwise`, or list the choices."""
    import difflib

    by_lower = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]}?"
    return otherwise or f"choose from {', '.join(by_lower.values())}"
