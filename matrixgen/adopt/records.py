"""Files that tell of the past or hold a program's data. Their versions are meant to differ from today's."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from matrixgen.adopt.tree import is_with_build_files

_HISTORY = re.compile(
    r"(?:.*/)?(?:change(?:s|[-_]?logs?)|history|news|release[-_]?notes|whats[-_]?new|migration[-_]?notes)"
    r"(?:(?:[-_.][^/]*)?\.(?:mdx?|rst|txt)|(?:\.d)?/.*\.(?:mdx?|rst))?"
    r"|.*(?:[-_]|work|dev)log\.(?:mdx?|rst|txt)"
    r"|(?:.*/)?(?:\.changes(?:et)?|blogs?|_posts)/.*\.(?:mdx?|rst)|\.github/issue_template/.*|.*\.(?:deps|assets)\.json"
    r"|(?!\.github/)(?:.*[-._/])?lock(?:ed)?(?:[-._][\w.-]*)?\.(?:json|ya?ml|txt)"
)
# What CMake, pip and the trackers of experiments write, and some projects commit.
_BY_TOOL = re.compile(
    r"(?:^|/)(?:cmakefiles|[^/]*\.(?:egg|dist)-info|conda-meta|wandb|mlruns|\.hydra|\.ipynb_checkpoints)/"
    r"|(?:^|/)(?:cmakecache\.txt|cmake_install\.cmake|compile_commands\.json|(?:build|rules)\.ninja)$"
)
_DATED = re.compile(r"(?<![0-9])20[12][0-9]([-_]?)(?:0[1-9]|1[0-2])\1[0-3][0-9](?![0-9])")
_RESULT_FOLDERS = r"results?|logs?|outputs?|reports?|receipts|evidence|(?:\w+[-_])?runs"
_RESULTS = re.compile(rf"(?:^|/)(?:{_RESULT_FOLDERS})/")
_MADE_UP = re.compile(r"(?:^|/)(?:fixtures|test_?data|_*snapshots_*|goldens?)/")
_DATA = re.compile(
    rf"(?:^|/)(?:docs?|website|data\w*|assets|bench\w*|\.claude|{_RESULT_FOLDERS})/(?!(?:.*/)?[^/]*(?:version|presets)[^/]*$)"
    r"|(?:result|report|baseline|hash|metrics|summary)[^/]*$"
)
_MEASUREMENTS = re.compile(r"bench|result|report|(?<![a-z])perf(?:ormance)?(?![a-z])")
_SETTINGS_NAME = re.compile(r"version|presets|settings|matrix|package|launch|tasks|devcontainer|vcpkg")
_MOST_JSON_FILES = 8  # In one folder.
_MOST_JSON_VALUES = 30


def is_record(path: str, syntax: str) -> bool:
    lowered = path.lower()
    if _HISTORY.fullmatch(lowered) or _BY_TOOL.search(lowered):
        return True
    if syntax in ("", "settings", "yaml") and _DATED.search(path.rpartition("/")[0]):
        return True
    if not syntax and lowered.endswith(".txt") and is_about_past_run(path):
        return True
    if syntax in ("json", "docs", "") and (_RESULTS.search(lowered) or _MADE_UP.search(lowered)):
        return True
    return syntax == "json" and bool(_DATA.search(lowered) or _DATED.search(path))


def is_about_past_run(page: str) -> bool:
    """Such a page says which toolkit that run had. Only its commands choose one."""
    return bool(_MEASUREMENTS.search(page.lower()) or _DATED.search(page)) and "readme" not in page.lower()


def json_collections(paths: Iterable[str]) -> set[str]:
    """JSON files that lie among many others, as one that a program writes for each kernel does."""
    files = [path.rpartition("/") for path in paths if path.endswith(".json") and not is_with_build_files(path)]
    counts = Counter(folder for folder, _, _ in files)
    crowded = ((folder, name) for folder, _, name in files if counts[folder] > _MOST_JSON_FILES)
    return {f"{folder}/{name}" for folder, name in crowded if not _SETTINGS_NAME.search(name.lower())}


def is_json_table(path: str, values: Collection[object]) -> bool:
    """A table of every toolkit there is, which a program looks things up in. A CI's matrix may be as long."""
    is_settings = is_with_build_files(path) or _SETTINGS_NAME.search(path.rpartition("/")[2].lower())
    return len(values) > _MOST_JSON_VALUES and not is_settings
