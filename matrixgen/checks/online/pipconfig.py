"""The user's pip settings, read from where pip documents them. pip itself may not be installed beside matrixgen."""

import configparser
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from matrixgen.checks.online.lookups import CouldNotAskError
from matrixgen.files.text import decode_loosely

_NAME = "pip.ini" if sys.platform == "win32" else "pip.conf"


def _shared_and_personal() -> tuple[list[Path], list[Path]]:
    """The folders of the machine's and of the user's files."""
    home, env = Path(os.path.expanduser("~")), os.environ  # noqa: PTH111  (Path.home raises without a home.)
    if sys.platform == "win32":
        shared, personal = env.get("PROGRAMDATA", "C:/ProgramData"), env.get("APPDATA", home)
        return [Path(shared, "pip")], [home / "pip", Path(personal, "pip")]
    if sys.platform == "darwin":
        support = Path("Library/Application Support/pip")
        return ["/" / support], [home / ".pip", home / support if (home / support).is_dir() else home / ".config/pip"]
    shared_roots = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    personal_root = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    return [*(Path(root, "pip") for root in shared_roots), Path("/etc")], [home / ".pip", personal_root / "pip"]


def _files() -> Iterator[Path]:
    """Weakest first."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    shared, personal = _shared_and_personal()
    replaced = named and Path(named).exists()
    environment = Path(os.environ.get("VIRTUAL_ENV") or sys.prefix)
    yield from (folder / _NAME for folder in (*shared, *([] if replaced else personal), environment))
    if named:
        yield Path(named)


def pip_settings() -> dict[str, str]:
    """What `pip install` would use, by option name: `index-url`, `extra-index-url`, `cert`."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _files():
        parser = configparser.RawConfigParser()
        try:
            parser.read_string(decode_loosely(path.read_bytes()))
        except OSError:
            continue
        except configparser.Error:
            raise CouldNotAskError(f"{path} cannot be parsed", "run `pip config debug`") from None
        for name in sections.keys() & parser.sections():
            sections[name] |= {key.replace("_", "-").removeprefix("--"): value for key, value in parser.items(name)}
    env = {key[4:].lower().replace("_", "-"): value for key, value in os.environ.items() if key.startswith("PIP_")}
    return {key: value.strip() for layer in (*sections.values(), env) for key, value in layer.items() if value.strip()}
