"""Keep the built-in templates compiled between runs, since compiling adds about a third to a render."""

import marshal
import pickle
from contextlib import suppress
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket, bc_magic

from matrixgen import __version__


class CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """In Jinja's private folder under the temporary one. An entry that cannot be read or written is a miss."""

    def __init__(self) -> None:
        super().__init__(pattern=f"matrixgen{__version__}-{jinja2.__version__}-%s.cache")

    def load_bytecode(self, bucket: Bucket) -> None:
        """As Jinja does, with its check against Python's version and the source, but in one read and not thousands."""
        header = bc_magic + pickle.dumps(bucket.checksum, 2)
        with suppress(OSError, EOFError, ValueError, TypeError):
            entry = Path(self.directory, self.pattern % bucket.key).read_bytes()
            if entry.startswith(header):
                bucket.code = marshal.loads(entry[len(header) :])

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)
