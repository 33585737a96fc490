"""ruamel's emitter with shortcuts that change no byte. It goes through each value twice, a character at a time."""

import re
from collections import deque
from typing import Any

from ruamel.yaml.emitter import Emitter, ScalarAnalysis
from ruamel.yaml.events import Event, StreamEndEvent

# From a letter or digit to a letter or digit, with no character between that means something to YAML there.
_INERT = re.compile(r"\w(?:[\w !-\"$-+\-./;<=>@\\^`|~]*\w)?", re.ASCII)


class QuickEmitter(Emitter):
    """For events without tags, and a width at which no line is folded."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._queue: deque[Event] = deque()
        self.events = self._queue  # type: ignore[assignment]
        self._analyses: dict[str, ScalarAnalysis] = {}

    def emit(self, event: Event) -> None:
        """Wait for the last event, rather than ask after each whether there are enough to look ahead."""
        self._queue.append(event)
        if isinstance(event, StreamEndEvent):
            while self._queue:
                self.event = self._queue.popleft()
                self.state()

    def analyze_scalar(self, scalar: str) -> ScalarAnalysis:
        """ruamel judges the text with each inert stretch cut to one letter, which makes most texts the same."""
        if scalar not in self._analyses:
            outline = _INERT.sub("a", scalar)
            verdict = super().analyze_scalar(scalar) if outline == scalar else self.analyze_scalar(outline)
            fields: dict[str, Any] = vars(verdict) | {"scalar": scalar}
            self._analyses[scalar] = ScalarAnalysis(**fields)
        return self._analyses[scalar]

    def write_plain(self, text: str, split: bool = True) -> None:  # noqa: ARG002
        """Plain text has no line break, so it goes out whole."""
        self.write_indicator(text, need_whitespace=True)

    def process_tag(self) -> None:
        """No event has a tag to write."""
