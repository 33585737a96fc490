"""`[[sync]]` and `[scan]`: the policy's hold on files that the project keeps for itself."""

import re
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, model_validator

from matrixgen.cuda.codes import Code
from matrixgen.cuda.spellings import parse_list
from matrixgen.errors import BadValueError
from matrixgen.policy import placeholders
from matrixgen.policy.selector import Selector, When
from matrixgen.policy.table import Context, Many, Reader, Table, Word, exact_text, whole_number
from matrixgen.policy.values import ProjectPath

MOST_MATCHES = 1000


def _template(value: object, info: ValidationInfo[Context]) -> str:
    return placeholders.checked(exact_text(value), info.context, placeholders.SYNC_NAMES)


def _separator(value: object) -> str:
    text = exact_text(value)
    if not re.fullmatch(r"""(?:[ ;,:|="'-]|gencode|generate-code)+""", text):
        raise BadValueError(f"{text!r} cannot stand between a list's items", 'write ";", "," or " "')
    return text


def _codes(value: object) -> tuple[Code, ...]:
    return tuple(parse_list(exact_text(value)))


Template = Annotated[str, Reader(_template, str | float)]


class Sync(Table):
    path: ProjectPath = Field(description="A file of yours to keep current, or a glob of such files.")
    when: When = Field(Selector(), description="The targets whose values it takes.")
    block: Word | None = Field(None, description="The name of a marked block.")
    line: Template | None = Field(None, description="A line with placeholders, as 'ARG CUDNN={pins.cudnn}'.")
    key: Word | None = Field(None, description="A key in a TOML, YAML or JSON file.")
    value: Template | None = Field(None, description="The value for that key.")
    count: Annotated[int, whole_number(1, MOST_MATCHES)] = Field(1, description="How many places `line` must match.")
    after: Word | None = Field(None, description="Text that the file has once; `line` takes the first places after it.")
    nth: Annotated[int, whole_number(1, MOST_MATCHES)] | None = Field(
        None, description="Which one of the `count` places is meant, from 1; all when left out."
    )
    separator: Annotated[str, Reader(_separator, str)] | None = Field(
        None, description="What stands between a list's items; by default what the file has."
    )
    without: Annotated[tuple[Code, ...], Reader(_codes, str)] = Field(
        (), description="For a list that the file appends to: the codes that its earlier parts hold."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = [self.block, self.line, self.key]
        if kinds.count(None) != 2 or (self.key is None) != (self.value is None):
            raise BadValueError("it is not clear what to keep current", "give one of block, line, or key with value")
        for key, is_set in (("count", self.count > 1), ("after", self.after), ("nth", self.nth)):
            if is_set and self.line is None:
                raise BadValueError(f"{key} goes only with line", "remove it")
        if self.nth and self.nth > self.count:
            raise BadValueError("nth is above count", "set count to the number of places that `line` matches")
        for key in ("separator", "without"):
            if getattr(self, key) and self.block:
                raise BadValueError(f"{key} goes only with line or key", "remove it")
        return self


class Scan(Table):
    exclude: Many[Word] = Field((), description="Globs of the files that `scan` passes over.")
