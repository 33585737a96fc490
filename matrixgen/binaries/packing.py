"""How many bytes of a zip file some of a library's bytes take, or would take."""

import zlib
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from matrixgen.binaries.fatbin import Entry
from matrixgen.binaries.sources import Source

_WINDOW = 32 * 1024  # As far as deflate looks back.
_FEWEST_SAMPLES, _MOST_SAMPLES = 8, 64


def packed_bytes(source: Source, entries: Sequence[Entry]) -> int:
    if source.packed_offset(0) is None:
        return _estimate(source, entries)
    return round(sum((source.packed_offset(e.end) or 0) - (source.packed_offset(e.start) or 0) for e in entries))


def _estimate(source: Source, entries: Sequence[Entry]) -> int:
    """Deflate evenly spaced samples, since deflating it all would take minutes for a large library."""
    starts = [0, *accumulate(entry.end - entry.start for entry in entries)]
    total = starts.pop()
    samples = min(max(total // (4 * _WINDOW), _FEWEST_SAMPLES), _MOST_SAMPLES)
    if total <= samples * _WINDOW and len(entries) <= _MOST_SAMPLES:
        return round(sum(_deflated(source, entry.start, entry.end) for entry in entries))
    ratios = []
    for sample in range(samples):
        position = total * (2 * sample + 1) // (2 * samples)
        index = bisect_right(starts, position) - 1
        entry = entries[index]
        start = entry.start + (position - starts[index]) // _WINDOW * _WINDOW
        end = min(start + _WINDOW, entry.end)
        ratios.append(_deflated(source, start, end) / (end - start))
    return round(total * sum(ratios) / samples)


def _deflated(source: Source, start: int, end: int) -> int:
    before = source.read(max(start - _WINDOW, 0), min(start, _WINDOW))
    deflater = zlib.compressobj(wbits=-15, zdict=before)
    return len(deflater.compress(source.read(start, end - start)) + deflater.flush())
