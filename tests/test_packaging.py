"""matrixgen as its users get it."""

import os
import shutil
import subprocess
import sys
import zipfile

from tests.conftest import REPO


def test_the_wheel_renders_the_same_bytes_outside_the_checkout(matrixgen_wheel, tmp_path):
    with zipfile.ZipFile(matrixgen_wheel) as wheel:
        wheel.extractall(tmp_path / "site")
    project = tmp_path / "project"
    for folder in ("policies", "out"):
        shutil.copytree(REPO / folder, project / folder)
    program = "import sys, matrixgen.cli as cli; print(cli.__file__); sys.exit(cli.main(['render', '--check']))"
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", program], cwd=project, env=env, capture_output=True, text=True)
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "no drift")
