"""Read a repository for its architecture lists and its CUDA and cuDNN versions."""

import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from matrixgen.adopt.archs import find_archs, with_parts
from matrixgen.adopt.branches import branch_at
from matrixgen.adopt.cues import ARCH_CUES, PIN_CUES, cue_offsets, near
from matrixgen.adopt.followers import find_followers
from matrixgen.adopt.pages import without_comments
from matrixgen.adopt.pins import find_pins
from matrixgen.adopt.tables import cells
from matrixgen.adopt.tree import is_test, is_with_build_files, users_files, without_excluded
from matrixgen.adopt.values import Value
from matrixgen.errors import InputError, Place
from matrixgen.files.paths import shown
from matrixgen.files.text import decode_loosely
from matrixgen.policy.project import Project
from matrixgen.render.banner import MARK
from matrixgen.render.sync.blocks import without_blocks
from matrixgen.render.sync.sources import Source, blanked, lower, syntax_of
from matrixgen.units import MIB, format_size

_LARGEST_FILE = 2 * MIB
_LARGEST_SETTINGS = MIB // 8  # Above this, a JSON file or one of an unknown kind is data.
_HEAD = 512
_CODE_OR_DATA = re.compile(
    r".*\.(?:[ch](?:c|pp|xx)?|cuh?|inl|cs|java|go|rs|[cm]?[jt]sx?|css|html?|svg|ipynb|csv|tsv|log|out|lock|sum|patch|diff|sha\w*)"
    r"|licen[cs]e.*|notice.*|codeowners|\.\w*ignore|\.git\w+"
)
_PYTHON_STRING = re.compile(
    r"""#.*|(?P<long>(?s:\"\"\"(?:[^\\"]++|\\.|"(?!""))*+\"\"\"|\'\'\'.*?\'\'\'))|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
)
# Their values are meant to be old, or are examples.
_HISTORY = re.compile(
    r"(?:.*/)?(?:change(?:s|[-_]?logs?)|history|news|release[-_]?notes|whats[-_]?new)"
    r"(?:(?:[-_.][^/]*)?\.(?:mdx?|rst|txt)|(?:\.d)?/.*\.(?:mdx?|rst))?"
    r"|(?:.*/)?(?:\.changes(?:et)?|blogs?|_posts)/.*\.(?:mdx?|rst)|\.github/issue_template/.*|.*\.(?:deps|assets)\.json"
    r"|(?!\.github/)(?:.*[-._/])?lock(?:ed)?(?:[-._][\w.-]*)?\.(?:json|ya?ml|txt)"
)
_DATA_FOLDER = re.compile(r"(?:^|/)(?:docs?|website|results?|logs?|data\w*|outputs?|assets|reports?)/", re.IGNORECASE)
_TEXT_PAGE = re.compile(r"(?:readme.*|install(?:ation|ing)?|building|compiling|.*\.rst|.*\.md)\.txt|.*\.adoc")
_WITHOUT_ADDRESS = re.compile(r"^(?!.*://|[\w.-]+ ?==).+", re.MULTILINE)


@dataclass(frozen=True)
class Scan:
    values: tuple[Value, ...]
    followers: tuple[Value, ...]  # Names such as nvidia-nccl-cu12, which follow the toolkit but do not choose one.
    paths: tuple[str, ...]  # Every file of the user's, of whatever kind.
    files_read: int
    unread: tuple[tuple[str, str], ...]  # Each file with the reason.


def scan(
    root: Path, exclude: Iterable[str] = (), policies: Iterable[Path] = (), projects: Iterable[Project] = ()
) -> Scan:
    """`exclude` starts at `root`, and each project's `scan.exclude` at the root of that project."""
    if not root.is_dir():
        raise InputError.at(Place(shown(root)), "this is not a folder" if root.exists() else "there is no such folder")
    values: list[Value] = []
    followers: list[Value] = []
    unread = []
    count = 0
    paths = users_files(root, exclude, policies)
    for path in without_excluded(root, paths, projects):
        try:
            source = read_source(root, path)
        except FileNotFoundError:  # Git lists a deleted file until the deletion is staged.
            continue
        except OSError as error:
            unread.append((path, error.strerror or str(error)))
            continue
        if source:
            count += 1
            values += find_values(source)
            followers += _with_branches(source, find_followers(source))
    return Scan(tuple(values), tuple(followers), tuple(paths), count, tuple(unread))


def find_values(source: Source) -> list[Value]:
    page = replace(source, text=without_comments(source)) if source.syntax == "docs" else None
    table_cells = list(cells(page.text)) if page else []
    lowered = lower(source.text)
    searches = [(find, cue_offsets(lowered, cues)) for find, cues in ((find_archs, ARCH_CUES), (find_pins, PIN_CUES))]
    # Build files are few and short, so any that speaks of CUDA is read whole.
    is_read_whole = table_cells or (source.syntax not in ("python", "docs") and "cud" in lowered)
    searches = [(find, offsets) for find, offsets in searches if offsets or is_read_whole]
    found: list[Value] = []
    text = _without_docstrings(source.text) if searches and source.syntax == "python" else source.text
    for find, offsets in searches:
        # Python is the bulk of most repositories, and none of its lines depends on a far one.
        code = replace(source, text=near(text, offsets)) if source.syntax == "python" else page or source
        found += (replace(value, place=source.place(value.place.line)) for value in find(code, table_cells))
    if source.syntax == "python" and is_test(source.file) and "setup" not in source.file.rpartition("/")[2]:
        found = [value for value in found if re.match(r"\w+ *[:=]", value.place.text)]  # A test makes up the others.
    return _with_branches(source, sorted(with_parts(found), key=lambda value: value.place.line))


def _with_branches(source: Source, values: Iterable[Value]) -> list[Value]:
    return [replace(value, branch=branch_at(source, value.place.line, value.column)) for value in values]


def _without_docstrings(text: str) -> str:
    def kept(string: re.Match[str]) -> str:
        if not string["long"]:
            return string[0]
        before = text[max(0, string.start() - 200) : string.start()]
        stands_alone = re.search(r"(?:\A|[^\s(\[,=+\\]\s*?\n)\s*[rRuU]?\Z", before)
        return blanked(string[0]) if stands_alone else string[0]

    return _PYTHON_STRING.sub(kept, text)


def read_source(root: Path, path: str) -> Source | None:
    """None for a file of a kind that holds no values. Raises OSError."""
    name, syntax = path.rpartition("/")[2].lower(), syntax_of(path)
    syntax = syntax or ("docs" if _TEXT_PAGE.fullmatch(name) else "")
    syntax = "settings" if name in ("meson_options.txt", "meson.options") else syntax
    # Among the build files, one of an unknown kind is most likely some tool's settings.
    # A text file elsewhere may be anything, so only its addresses and requirements are read.
    is_loose_text = not syntax and name.endswith(".txt") and not is_with_build_files(path)
    is_placed = is_with_build_files(path) or is_loose_text or "." not in name
    may_be_settings = is_placed and not _CODE_OR_DATA.fullmatch(name)
    if (not syntax and not may_be_settings) or _HISTORY.fullmatch(path.lower()):
        return None
    if syntax == "json" and _DATA_FOLDER.search(path) and "version" not in name:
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
        if status.st_size > _LARGEST_FILE:
            raise OSError(f"larger than {format_size(_LARGEST_FILE)}")
        data = stream.read()
    text = decode_loosely(data)
    # Alone, a carriage return ends a line only where nothing else does. Elsewhere it is a pasted progress bar.
    text = text.replace("\r\n", "\n").replace("\r", " " if "\n" in text else "\n")
    if f"{MARK} from" in text[:200]:
        return None
    text = without_blocks(text)
    return Source(path, syntax, _WITHOUT_ADDRESS.sub("", text) if is_loose_text else text)
