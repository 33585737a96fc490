import subprocess
import textwrap

import pytest


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Write files into a temporary project, which becomes the current directory. Bytes are written as they are."""
    monkeypatch.chdir(tmp_path)

    def write(contents):
        for name, content in contents.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())

    return write


@pytest.fixture
def git(tmp_path):
    def run(*args):
        settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "core.autocrlf=false"]
        return subprocess.run(["git", *settings, *args], cwd=tmp_path, check=True, capture_output=True).stdout.decode()

    run("init", "--quiet")
    return run
