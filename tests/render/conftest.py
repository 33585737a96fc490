import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.render.standins import Machine

BASE = 'name = "demo"\nmatrix.cuda = ["12.8.1"]\ngpus.require = ["T4", "H100"]\n'


@pytest.fixture
def render(cli, policy):
    """Render the three-line policy plus more lines, and return the result."""

    def run(more="", *flags, base=BASE, status=0):
        policy(base + textwrap.dedent(more))
        result = cli("render", *flags)
        assert result.status == status, result.text
        return result

    return run


@dataclass
class Shell:
    """One of the two script languages, with a stand-in machine to run it on."""

    platform: str
    suffix: str
    machine: Machine
    render: object

    def script(self, name, more="", package="wheel"):
        self.render(f'matrix.platform = "{self.platform}"\nmatrix.package = "{package}"\n' + textwrap.dedent(more))
        return Path("out", self.target(package), f"{name}.{self.suffix}").absolute()

    def target(self, package="wheel"):
        return f"{package}-{self.platform}-cu128"


@pytest.fixture
def bash(tmp_path_factory, render):
    return Shell("linux-x86_64", "sh", Machine(tmp_path_factory.mktemp("machine")), render)


@pytest.fixture
def pwsh(tmp_path_factory, render, tools):
    return Shell(
        "windows-x86_64", "ps1", Machine(tmp_path_factory.mktemp("machine"), pwsh=tools.prefix / "bin/pwsh"), render
    )


@pytest.fixture(params=["bash", "pwsh"])
def shell(request):
    return request.getfixturevalue(request.param)
