"""Where git is."""

import os
from pathlib import Path


def git_program() -> str | None:
    """Its full path: given a bare name, Windows would first try a git.exe that came with a pull request."""
    programs = (Path(folder, "git.exe" if os.name == "nt" else "git") for folder in os.get_exec_path())
    return next((str(path) for path in programs if path.is_absolute() and os.access(path, os.X_OK)), None)
