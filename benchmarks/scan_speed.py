"""Time `matrixgen scan` on 20,000 files, against one `grep` over the same files.

    python benchmarks/scan_speed.py CHECKOUT...

The checkouts are copied as often as it takes, so the files have the sizes and the contents of real ones.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES = 20_000
RUNS = 3


def fill(folder: Path, checkouts: list[Path]) -> list[Path]:
    sources = [
        (checkout, path)
        for checkout in checkouts
        for path in sorted(checkout.rglob("*"))
        if path.is_file() and ".git" not in path.parts
    ]
    copies = []
    for index, (checkout, path) in zip(range(FILES), itertools.cycle(sources)):
        copy = folder / f"{checkout.name}{index // len(sources)}" / path.relative_to(checkout)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copies.append(Path(shutil.copyfile(path, copy)))
    return copies


def fastest(command: list[str], folder: Path) -> tuple[float, str]:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        times.append(time.perf_counter() - start)
        if done.returncode > 1:
            sys.exit(done.stderr.decode())
    return min(times), done.stdout.decode(errors="replace")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        copies = fill(folder, [Path(checkout).resolve() for checkout in sys.argv[1:]])
        print(f"{len(copies)} files, {sum(path.stat().st_size for path in copies) / 2**20:.0f} MiB; best of {RUNS}")
        grep, _ = fastest(["grep", "-rIiEc", r"cud(a|nn).*[0-9]|arch.*[0-9]|sm_?[0-9]", "."], folder)
        print(f"grep: {grep:.1f} s")
        for label in ("a plain folder", "a git repository"):
            seconds, output = fastest([sys.executable, "-m", "matrixgen", "scan", "--no-policy"], folder)
            total = next(line for line in output.splitlines() if line.endswith("files read"))
            print(f"scan of {label}: {seconds:.1f} s, {seconds / grep:.1f} times grep ({total})")
            subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)


if __name__ == "__main__":
    main()
