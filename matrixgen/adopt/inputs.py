"""Which files `scan` reads, and as what kind of text."""

import re
import stat
from pathlib import Path

from matrixgen.adopt.records import is_record
from matrixgen.adopt.tree import is_with_build_files
from matrixgen.files.text import decode_loosely
from matrixgen.render.banner import MARK
from matrixgen.render.sync.blocks import without_blocks
from matrixgen.render.sync.sources import Source, syntax_of
from matrixgen.units import MIB, format_size

LARGEST_FILE = 2 * MIB
_LARGEST_SETTINGS = MIB // 8  # Above this, a JSON file or one of an unknown kind is data.
_HEAD = 512
_CODE_OR_DATA = re.compile(
    r".*\.(?:[ch](?:c|pp|xx)?|cuh?|inl|cs|java|go|rs|[cm]?[jt]sx?|css|html?|svg|ipynb|csv|tsv|log|out|lock|sum|patch|diff|sha\w*)"
    r"|licen[cs]e.*|notice.*|codeowners|\.\w*ignore|\.git\w+"
)
_TEXT_PAGE = re.compile(
    r"(?:.*/)?(?:(?:readme|install|building|compil)[^/]*|.*\.rst|.*\.md|docs?/.*)\.txt|.*\.(?:adoc|org)"
)
_WITHOUT_ADDRESS = re.compile(r"^(?!.*://|[\w.-]+ ?==).+", re.MULTILINE)


def read_source(root: Path, path: str) -> Source | None:
    """None for a file of a kind that holds no values. Raises OSError."""
    name, syntax = path.rpartition("/")[2].lower(), syntax_of(path)
    syntax = syntax or ("docs" if _TEXT_PAGE.fullmatch(path.lower()) else "")
    syntax = "settings" if name in ("meson_options.txt", "meson.options") else syntax
    # Among the build files, one of an unknown kind is most likely some tool's settings.
    # A text file elsewhere may be anything, so only its addresses and requirements are read.
    is_loose_text = not syntax and name.endswith(".txt") and not is_with_build_files(path)
    is_placed = is_with_build_files(path) or is_loose_text or "." not in name
    may_be_settings = is_placed and not _CODE_OR_DATA.fullmatch(name)
    if (not syntax and not may_be_settings) or is_record(path, syntax):
        return None
    file = root / path
    status = file.lstat()
    is_small = status.st_size <= _LARGEST_SETTINGS
    if not stat.S_ISREG(status.st_mode) or (syntax == "json" and not is_small):
        return None
    with file.open("rb") as stream:
        head = stream.peek(_HEAD)[:_HEAD].decode("latin-1")
        is_settings = may_be_settings and is_small and not re.search(r"[\0\x7f]", head)
        syntax = syntax or syntax_of(path, head) or ("settings" if is_settings else "")
        if not syntax:
            return None
        if status.st_size > LARGEST_FILE:
            raise OSError(f"larger than {format_size(LARGEST_FILE)}")
        data = stream.read()
    text = decode_loosely(data)
    # Alone, a carriage return ends a line only where nothing else does. Elsewhere it is a pasted progress bar.
    text = text.replace("\r\n", "\n").replace("\r", " " if "\n" in text else "\n")
    if f"{MARK} from" in text[:200]:
        return None
    text = without_blocks(text)
    return Source(path, syntax, _WITHOUT_ADDRESS.sub("", text) if is_loose_text else text)
