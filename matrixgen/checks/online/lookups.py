"""A question about one pin of one target, and the three answers that it can have."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from matrixgen.policy.pins import Pin
from matrixgen.policy.project import Target

PRESENT, ABSENT, UNCHECKED = "present", "absent", "unchecked"


@dataclass(frozen=True)
class Answer:
    """Its words are always our own. An address, or what a server or a client said, may hold credentials."""

    result: str
    cause: str = ""
    advice: str = ""


class CouldNotAskError(Exception):
    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause)
        self.answer = Answer(UNCHECKED, cause, advice)


class Request(Protocol):
    """Equal requests are sent once, however many targets need them."""

    def send(self, timeout: float, /) -> Any:
        """The reply, or CouldNotAskError."""


@dataclass(frozen=True)
class Lookup:
    target: Target
    pin: Pin
    # Who is asked, as a finding names it: "index nightly".
    source: str
    request: Request
    judge: Callable[[Any], Answer]


@dataclass(frozen=True)
class LocalAddress:
    """Stands in for a request to a file:// address of the policy's, which may have come in a stranger's change."""

    advice: str

    def send(self, _timeout: float, /) -> Any:
        raise CouldNotAskError("a file:// address in a policy is not read", self.advice)


def is_local(url: str) -> bool:
    return url.lower().startswith("file:")
