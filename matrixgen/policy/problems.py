"""Turn pydantic's errors into problems with a line, a cause and a suggestion."""

from collections.abc import Iterator

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from matrixgen.errors import BadValueError, Problem, suggest
from matrixgen.policy.document import Document
from matrixgen.policy.keys import all_keys, fields, table_at
from matrixgen.policy.lines import KeyPath
from matrixgen.policy.model import Override, Policy
from matrixgen.policy.table import BadValuesError, kind_of

_EXAMPLES = {"name": 'name = "my-package"', "matrix": 'matrix.cuda = ["12.8.1"]', "cuda": 'cuda = ["12.8.1"]'}


def dotted_key(path: KeyPath) -> str:
    return ".".join(part for part in path if isinstance(part, str) and part != "[key]")


def problems_in(error: ValidationError, document: Document) -> list[Problem]:
    details = error.errors(include_url=False)
    unknown = [_unknown_key(detail["loc"]) for detail in details if detail["type"] == "extra_forbidden"]
    problems = []
    for detail in details:
        # A key is not missing when it is only misspelled or misplaced, or on a line that did not parse.
        if detail["type"] == "missing":
            meant = (f"did you mean {detail['loc'][-1]}?", f"it belongs at {dotted_key(detail['loc'])}")
            if document.syntax_problems or any(found.help.startswith(meant) for found in unknown):
                continue
        problems += [found.at(document.place(*path)) for path, found in _explain(detail)]
    return problems


def _explain(detail: ErrorDetails) -> Iterator[tuple[KeyPath, BadValueError]]:
    path, error = detail["loc"], detail.get("ctx", {}).get("error")
    if isinstance(error, BadValueError):
        error = BadValuesError([((), error)])
    if isinstance(error, BadValuesError):
        for below, found in error.errors:
            key = dotted_key((*path, *below))
            yield (*path, *below), BadValueError(f"{key}: {found.cause}", found.help)
    elif detail["type"] == "extra_forbidden":
        yield path, _unknown_key(path)
    elif detail["type"] == "missing":
        example = _EXAMPLES.get(str(path[-1]), f'{path[-1]} = "..."')
        yield path, BadValueError(f"{dotted_key(path)} is missing", f"add {example}")
    elif detail["type"] in ("model_type", "dict_type"):
        model = table_at(Policy, path) if detail["type"] == "model_type" else None
        advice = f"its keys are {', '.join(fields(model))}" if model else 'write { NAME = "value" }'
        yield path, BadValueError(f"{dotted_key(path)}: expected a table, but found {kind_of(detail['input'])}", advice)
    else:
        yield path, BadValueError(f"{dotted_key(path)}: {detail['msg']}")


def _unknown_key(path: KeyPath) -> BadValueError:
    key, table = str(path[-1]), path[:-1]
    model = table_at(Policy, table)
    cause = f"unknown key {dotted_key(path)}"
    if table[:1] == ("override",) and key in fields(table_at(Policy, table[2:]) or Override):
        return BadValueError(cause, f"{dotted_key(path[2:])} holds for the whole policy; move it out of the override")
    advice = suggest(key, fields(model or Policy))
    homes = [known for known in (*fields(Policy), *all_keys(Policy)) if known.rpartition(".")[2] == key]
    if homes and not advice.startswith("did you mean"):
        advice = f"it belongs at {homes[0]}; a key below a [table] line is part of that table"
    return BadValueError(cause, advice)
