"""Keep the credentials in a policy's addresses out of messages, which end up in public CI logs."""

import re
from dataclasses import replace
from functools import lru_cache

from matrixgen.errors import Problem

# People paste passwords without escaping them, so one may hold a slash, a space, a quote or an @.
_SECRETS = re.compile(
    r"""
      (?<=//) [^/\s:"']{0,200}+ : .{0,2000} (?=@)                 # //user:password@
    | (?<=//) [^/\s"']{1,2000} (?=@)                              # //token@
    | (?<=["']) [\w.%+-]{1,200}+ : (?!//) [^\s"']{1,2000} (?=@(?!sha256:))    # the same without a scheme
    | (?<=/t/) [\w-]+                                             # conda's token
    | (?<=\?) [\w.-]{1,200}+ = [^\s"']*                           # a query
    """,
    re.VERBOSE,
)


# Thousands of mistakes can quote one long line.
@lru_cache(maxsize=16)
def redact(text: str) -> str:
    return _SECRETS.sub("***", text)


def redacted(problem: Problem) -> Problem:
    place = problem.place and replace(problem.place, text=redact(problem.place.text))
    return Problem(redact(problem.cause), redact(problem.help), place)
