"""Have a conda client solve what the setup script installs, without installing it."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from matrixgen.checks.online.lookups import (
    ABSENT,
    PRESENT,
    UNCHECKED,
    Answer,
    CouldNotAskError,
    LocalAddress,
    Lookup,
    Request,
    is_local,
)
from matrixgen.cuda import redist
from matrixgen.cuda.platforms import manylinuxes
from matrixgen.cuda.versions import dotted
from matrixgen.policy.project import Target
from matrixgen.policy.toolchain import conda_specs

# A solve may first have to download the channel's whole index.
_TIMEOUT_FACTOR = 10
_UNSOLVABLE = re.compile(r"PackagesNotFound|ResolvePackageNotFound|Unsatisfiable")
# Every channel with a toolkit has this, in the platform's own folder.
_WITNESS = "cuda-nvcc"


def _client() -> Path:
    found = (*map(shutil.which, ("micromamba", "mamba", "conda")), *map(os.environ.get, ("MAMBA_EXE", "CONDA_EXE")))
    for path in map(Path, filter(None, found)):
        # Windows looks in the current folder first, and lets cmd read the arguments of a batch file.
        if path.is_absolute() and path.suffix.lower() not in (".bat", ".cmd"):
            return path
    raise CouldNotAskError("no conda client was found", "put micromamba, mamba or conda on PATH")


@dataclass(frozen=True)
class Solve:
    channel: str = field(repr=False)
    subdir: str
    glibc: str
    cuda: str
    specs: tuple[str, ...]

    def send(self, timeout: float, /) -> str | None:
        """The pin that cannot be had, if any."""
        solves = partial(self._solves, _client(), timeout * _TIMEOUT_FACTOR)
        if solves(self.specs):
            return None
        # To mamba, a platform's folder that it failed to download is an empty one.
        if not solves([_WITNESS]):
            cause = f"it shows no usable {_WITNESS} at all for {self.subdir}, so it may not have been read"
            raise CouldNotAskError(cause, f"check that the channel serves {self.subdir}/repodata.json")
        if solves(self.specs):
            return None
        toolkit = [spec for spec in self.specs if not _is_cudnn(spec)]
        return "cudnn" if len(toolkit) < len(self.specs) and solves(toolkit) else "cuda"

    def _solves(self, client: Path, timeout: float, specs: Sequence[str]) -> bool:
        # Solve as the machine that builds, with the image's glibc and the driver that the setup script feigns.
        settings = {"SUBDIR": self.subdir, "OVERRIDE_CUDA": self.cuda, "LOCAL_REPODATA_TTL": "0"}
        settings |= {"OVERRIDE_GLIBC": self.glibc} if self.subdir.startswith("linux") else {"OVERRIDE_WIN": "10"}
        env = os.environ | {f"CONDA_{name}": value for name, value in settings.items()}
        with tempfile.TemporaryDirectory() as folder:
            command = [str(client), "create", "--dry-run", "--json", "--yes", "--prefix", str(Path(folder, "env"))]
            # A cached index would hide a package that was just published. mamba ignores conda's variable for that.
            command += ["--repodata-ttl", "0"] if "mamba" in client.stem.lower() else []
            command += ["--override-channels", "--channel", self.channel, *specs]
            try:
                done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
                report = json.loads(done.stdout)
            except subprocess.TimeoutExpired:
                cause = f"{client.stem} did not finish in {timeout:g} s"
                raise CouldNotAskError(cause, "try again, or raise --timeout") from None
            except (OSError, ValueError):
                report = None
        if isinstance(report, dict):
            if report.get("success"):
                return True
            if "solver_problems" in report or _UNSOLVABLE.search(str(report.get("exception_name"))):
                return False
        advice = f"run `{client.stem} search {_WITNESS}` on that channel to see why"
        raise CouldNotAskError(f"{client.stem} failed before it could solve", advice)


def _is_cudnn(spec: str) -> bool:
    return bool(re.match(r"(lib)?cudnn\b", spec))


def _judge(blamed: str | None, pin: str, target: Target) -> Answer:
    if blamed == pin:
        specs = " ".join(spec for spec in conda_specs(target) if pin == "cudnn" or not _is_cudnn(spec))
        advice = 'pin a version that the channel has, or set toolchain.source = "redist"'
        return Answer(ABSENT, f"there is no solution for {specs}", advice)
    if blamed == "cuda":
        return Answer(UNCHECKED, "it is solved together with the toolkit, which has no solution", "fix that first")
    if pin == "cuda" and not redist.component_versions(target.cuda):
        cause = f"it has {target.toolkit}, but the catalog cannot tell this release's packages from those of another"
        return Answer(UNCHECKED, cause, 'set toolchain.source = "redist" to get exactly this release, or waive this')
    return Answer(PRESENT)


def lookups(target: Target) -> Iterator[Lookup]:
    mirror = target.settings.toolchain.mirror
    glibc = dotted(manylinuxes()[target.settings.wheel.manylinux].glibc)
    solve = Solve(mirror or "conda-forge", target.platform.conda, glibc, dotted(target.cuda[:2]), conda_specs(target))
    request: Request = LocalAddress("serve the channel over HTTP") if is_local(solve.channel) else solve
    source = "toolchain.mirror" if mirror else "conda-forge"
    for name in ("cuda", "cudnn"):
        if name in target.pins:
            yield Lookup(target, target.pins[name], source, request, partial(_judge, pin=name, target=target))
