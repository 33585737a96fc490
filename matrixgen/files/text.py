"""Read a text file however it was saved."""

import codecs
from pathlib import Path

from matrixgen.errors import InputError, Place
from matrixgen.files.paths import shown
from matrixgen.units import format_size

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SMALL = 2**16
BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError.at(Place(shown(path)), "this is not a regular file")
        with path.open("rb") as file:
            # Python sets aside as many bytes as it is asked for, and most files are far below their limit.
            data = file.read(min(limit + 1, _SMALL))
            if len(data) == _SMALL:
                data += file.read(limit + 1 - _SMALL)
    except OSError as error:
        raise InputError.at(Place(shown(path)), f"cannot read the file: {error.strerror}") from None
    if len(data) > limit:
        raise InputError.at(Place(shown(path)), f"the file is larger than the limit of {format_size(limit)}")
    return data


def encoding_of(data: bytes) -> str:
    """A codec that keeps any byte-order mark as a character, so that encoding again gives the same bytes."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2] and any(data[:2]):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


def decode(data: bytes, name: str) -> str:
    """The text without a byte-order mark, and with LF line endings."""
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        cause = f"byte 0x{data[error.start]:02x} is not valid {encoding.upper()}"
        raise InputError.at(Place(name, line), cause, "save the file as UTF-8") from None
    return text.lstrip(BOM).replace("\r\n", "\n").replace("\r", "\n")


def decode_loosely(data: bytes) -> str:
    """For text that is only looked at, where a stray byte is no reason to stop. Line endings stay."""
    return data.decode(encoding_of(data), "replace").lstrip(BOM)


def read_text(path: Path, limit: int) -> str:
    return decode(read_bytes(path, limit), shown(path))
