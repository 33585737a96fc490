"""Replace files so that a crash, a full disk or a second run never leaves one half written."""

import os
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from matrixgen.errors import InputError, Place
from matrixgen.files.paths import shown

_LOCK_SECONDS = 60


def _try_lock(descriptor: int) -> bool:
    """Written here because importing filelock would take a tenth of the time of a render."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Keep other matrixgen runs from writing to this project. The lock dies with its process."""
    # In the temporary folder, so that the project gains no stray file; by home, so that users do not share one.
    key = zlib.crc32(os.fsencode(f"{os.path.expanduser('~')}\0{root.resolve()}"))  # noqa: PTH111 (must not raise)
    deadline = time.monotonic() + _LOCK_SECONDS
    with Path(tempfile.gettempdir(), f"matrixgen-{key:08x}.lock").open("ab") as file:
        while not _try_lock(file.fileno()):
            if time.monotonic() > deadline:
                raise InputError.at(Place(shown(root)), "another matrixgen is writing here", "try again when it ends")
            time.sleep(0.05)
        yield


def staging_path(path: Path) -> Path:
    """One fixed name for each file, so that the next run clears what a killed one left."""
    return path.with_name(f".{path.name}.matrixgen-tmp")


def replace_files(contents: Mapping[Path, bytes], executable: Collection[Path] = ()) -> None:
    """Write every file beside its place, then move them in, in order. Call this under `locked`."""
    path = None
    try:
        for path, data in contents.items():
            _stage(path, data, path in executable)
        for path in contents:
            staging_path(path).replace(path)
    except OSError as error:
        advice = "free some space or mend the permissions, then run the command again"
        raise InputError.at(
            Place(shown(path)) if path else None, f"cannot write the file: {error.strerror}", advice
        ) from None
    finally:
        for written in contents:
            with suppress(OSError):
                staging_path(written).unlink()


def _stage(path: Path, data: bytes, executable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = staging_path(path)
    staged.unlink(missing_ok=True)
    with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, 0o777 if executable else 0o666)) as file:
        file.write(data)
        if path.exists():
            # Only a replacement can lose anything in a power cut, so only it waits for the disk.
            file.flush()
            os.fsync(file.fileno())
    if path.exists():
        mode = stat.S_IMODE(path.stat().st_mode)
        staged.chmod(mode | (mode & 0o444) >> 2 if executable else mode)
