"""The decompressors that are not in every Python's standard library, and what they raise on corrupt data."""

import lzma
import sys
from typing import cast

from isal import igzip_lib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["CORRUPT", "zstd"]

# bz2 and gzip raise OSError. isal's stubs call its exception class an instance.
CORRUPT = (cast("type[Exception]", igzip_lib.IsalError), lzma.LZMAError, zstd.ZstdError, OSError, EOFError)
