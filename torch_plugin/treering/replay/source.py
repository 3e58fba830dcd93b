"""A recording's bytes: decompressed if need be, within the size limit, and with progress."""

import gzip
import io
import zlib
from typing import TYPE_CHECKING, BinaryIO

from treering.replay.history import MAX_FILE_BYTES, Progress, Unreadable, too_long
from treering.units import format_size

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BLOCK_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise too_long(f"{format_size(MAX_FILE_BYTES)} for a file, once decompressed")


class Source:
    """Can be read from its start any number of times. The file must be seekable."""

    def __init__(self, file: BinaryIO, progress: Progress) -> None:
        self.file = file
        self.progress = progress
        self.size_bytes = file.seek(0, io.SEEK_END)
        check_size(self.size_bytes)
        file.seek(0)
        self.compressed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC

    def open(self, stage: str) -> io.BufferedReader:
        """Starts a pass over the content, which ends the one before."""
        self.file.seek(0)
        return io.BufferedReader(_Pass(self, stage), BLOCK_BYTES)


class _Pass(io.RawIOBase):
    def __init__(self, source: Source, stage: str) -> None:
        self._source = source
        self._stage = stage
        self._content = gzip.GzipFile(fileobj=source.file) if source.compressed else source.file
        self._read_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        try:
            block = self._content.read(min(len(view), BLOCK_BYTES))
        except EOFError:
            raise Unreadable(
                "its gzip data is truncated", "copy or compress the whole file again"
            ) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Unreadable(
                f"its gzip data is damaged ({error})", "copy or compress the file again"
            ) from None
        self._read_bytes += len(block)
        check_size(self._read_bytes)
        self._source.progress(self._stage, self._source.file.tell(), self._source.size_bytes)
        view[: len(block)] = block
        return len(block)
