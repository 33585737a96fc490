"""Paths that stay inside a project."""

import os
import posixpath
import re
from pathlib import Path

from matrixgen.errors import BadValueError


def shown(path: Path) -> str:
    """A path for messages: relative to the current directory when it lies near it, with forward slashes."""
    try:
        relative = Path(os.path.relpath(path))
    except (ValueError, OSError):  # Another drive, or a current directory that is gone.
        return path.as_posix()
    return (path if relative.parts[:3] == ("..",) * 3 else relative).as_posix()


def project_path(text: str) -> str:
    """Normalise a path that must lie in the project, judging by its text alone."""
    path = posixpath.normpath(text.strip().replace("\\", "/"))
    if not text.strip() or re.search(r"[\x00-\x1f\x7f]", path):
        raise BadValueError(f"{text!r} is not a path", "write a path relative to the project root")
    if re.match(r"/|~|[A-Za-z]:|\.\.(/|$)", path):
        raise BadValueError(f"{text!r} is outside the project", "write a path below the project root")
    if any(re.fullmatch(r"(\.git|git~1)[. ]*(:.*)?", part) for part in path.lower().split("/")):
        raise BadValueError(f"{text!r} is inside git's own folder", "choose another path")
    return path


def inside(root: Path, relative: str) -> Path:
    """The real location of a project path, which no symbolic link may lead out of the project."""
    real_root, path = os.path.realpath(root), project_path(relative)
    real = os.path.realpath(f"{real_root}/{path}")
    if real != os.path.normpath(f"{real_root}/{path}"):
        if not Path(real).is_relative_to(real_root):
            raise BadValueError(f"{relative} leads out of the project through a symbolic link", "remove the link")
        project_path(Path(real).relative_to(real_root).as_posix())
    return Path(real)
