"""What a repository's build files tell: its name, its kind of package, and who reads the architecture list."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from matrixgen.adopt.draft import Setting
from matrixgen.errors import BadValueError, InputError
from matrixgen.files.paths import inside
from matrixgen.files.text import read_text
from matrixgen.units import MIB

_NAMES = {
    "setup.cfg": r"(?m)^name\s*[=:]\s*([\w.-]+)",
    "setup.py": r"""\bsetup\(\s*(?:[^()]*,\s*)?name\s*=\s*["']([\w.-]+)["']""",
    "CMakeLists.txt": r"""(?im)^\s*project\s*\(\s*"?([\w.-]+)""",
}


def _text(root: Path, name: str) -> str:
    """Empty for a file that is missing or unreadable: init only looks for hints."""
    with suppress(InputError, BadValueError):
        return read_text(inside(root, name), 2 * MIB)
    return ""


def _pyproject(root: Path, *key: str) -> Any:
    with suppress(tomllib.TOMLDecodeError, RecursionError, KeyError, TypeError):
        node = tomllib.loads(_text(root, "pyproject.toml"))
        for step in key:
            node = node[step]
        return node
    return None


def project_name(root: Path) -> Setting:
    for key in (("project", "name"), ("tool", "poetry", "name")):
        if isinstance(name := _pyproject(root, *key), str) and re.fullmatch(r"[\w.-]+", name):
            return Setting(name, "from pyproject.toml")
    for file, pattern in _NAMES.items():
        if match := re.search(pattern, _text(root, file)):
            return Setting(match[1], f"from {file}")
    return Setting("".join(filter(str.isprintable, root.name)).strip() or "package", "the folder's name", guessed=True)


def package_kind(root: Path) -> Setting:
    if isinstance(backend := _pyproject(root, "build-system", "build-backend"), str):
        return Setting("wheel", f"built by {backend}")
    if _text(root, "setup.py") or _pyproject(root, "project"):
        return Setting("wheel", "built by setuptools")
    if project := next(
        (path for glob in ("*", "*/*", "src/*/*") for path in sorted(root.glob(f"{glob}.csproj"))), None
    ):
        return Setting("nuget", f"from {project.relative_to(root).as_posix()}", guessed=True)
    return Setting("wheel", "no build backend was found, so add [build] steps", guessed=True)


def torch_settings(root: Path) -> dict[str, Setting]:
    settings = {}
    if re.search(r"CUDAExtension\s*\(", _text(root, "setup.py")):
        settings["gpus.dialect"] = Setting("torch", "setup.py builds a torch extension")
    elif re.search(r"(?i)find_package\s*\(\s*Torch\b", _text(root, "CMakeLists.txt")):
        settings["gpus.dialect"] = Setting("torch-cmake", "CMakeLists.txt uses torch")
    requires = str(_pyproject(root, "build-system", "requires"))
    if settings and (pin := re.search(r"""["']torch *== *([0-9]+(?:\.[0-9]+){1,2})""", requires)):
        settings["pins.torch"] = Setting(pin[1], "from pyproject.toml")
    return settings
