"""Run a command, and take its wall time, its CPU time and its peak memory. Linux only."""

import compileall
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import matrixgen

MIB = 2**20


class Run(NamedTuple):
    wall: float
    cpu: float
    memory: int
    output: bytes


def compile_package() -> None:
    """As pip does when it installs."""
    compileall.compile_dir(Path(matrixgen.__file__).parent, quiet=1)


def run(*command: object, cwd: Path | None = None, highest_status: int = 0) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, cwd=cwd) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if not 0 <= os.waitstatus_to_exitcode(status) <= highest_status:
        sys.exit(f"{command} failed")
    return Run(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, output)


def cpu_seconds(work, *arguments) -> float:
    """For work in this process. Other load on the machine disturbs processor time least."""
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def report(name: str, runs: list[Run]) -> Run:
    """Print and return the median times and the highest memory."""
    wall, cpu = (statistics.median(getattr(one, field) for one in runs) for field in ("wall", "cpu"))
    memory = max(one.memory for one in runs)
    print(f"{name:<44} {wall:7.3f} s wall {cpu:7.3f} s CPU {memory / MIB:6.0f} MiB", flush=True)
    return Run(wall, cpu, memory, runs[0].output)
