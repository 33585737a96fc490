import shutil
import subprocess

import cmarkgfm
import pytest

from tests.conftest import REPO


@pytest.fixture
def diff(cli, policy):
    """Compare two policies, given as text."""

    def run(old, new, *flags):
        return cli("diff", policy(old, "old.toml"), policy(new, "new.toml"), *flags)

    return run


@pytest.fixture
def real(tmp_path, monkeypatch):
    """A copy of the real policies and their sizes, in the current directory."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(REPO / "policies", tmp_path / "policies")


@pytest.fixture
def git(tmp_path, monkeypatch):
    """Run git in a new repository, which is the current directory, without the user's configuration."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "no-config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *map(str, arguments)], check=True, capture_output=True)

    run("init", "--initial-branch=main")
    return run


@pytest.fixture
def commit(git):
    def run():
        git("add", "--all")
        git("commit", "--allow-empty", "--message=Change")

    return run


@pytest.fixture
def as_html():
    """GitHub's own Markdown parser, with raw HTML let through so that any would show."""
    return lambda text: cmarkgfm.github_flavored_markdown_to_html(text, cmarkgfm.Options.CMARK_OPT_UNSAFE)
