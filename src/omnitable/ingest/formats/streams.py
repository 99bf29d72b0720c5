"""Opening a source file, and undoing its compression."""

import bz2
import io
import lzma
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from omnitable.ingest.formats.base import BadFile, Input

_MAGIC = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
}
COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")


def open_raw(location: str) -> IO[bytes]:
    if os.path.isabs(location):
        return open(location, "rb")
    import fsspec

    stream: IO[bytes] = fsspec.open(location, "rb").open()
    return stream


def compression_of(stream: IO[bytes]) -> str | None:
    """By the first bytes, since names mislead."""
    head = stream.read(6)
    stream.seek(0)
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


@contextmanager
def open_bytes(file: Input) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
    """The file's content, and a way to tell how far into the file it is. A cut stream raises; it never just ends."""
    with open_raw(file.location) as raw:
        stream: Any = raw
        match compression_of(raw):
            case "gzip":
                from isal import igzip

                stream = igzip.open(raw)
            case "zstd":
                stream = io.BufferedReader(_Zstd(raw))
            case "bzip2":
                stream = bz2.open(raw)  # noqa: SIM115
            case "xz":
                stream = lzma.open(raw)  # noqa: SIM115
        yield stream, raw.tell


class _Zstd(io.RawIOBase):
    """zstandard's own stream reader takes a cut frame for the end of the file."""

    def __init__(self, raw: IO[bytes]) -> None:
        import zstandard

        self._raw, self._decompressor = raw, zstandard.ZstdDecompressor(max_window_size=1 << 31)
        self._frame: Any = None
        self._input, self._output = b"", memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        while not self._output:
            data, self._input = self._input or self._raw.read(1 << 15), b""
            if not data:
                if self._frame is not None:
                    raise BadFile("it ends in the middle of a zstd frame")
                return 0
            self._frame = self._frame or self._decompressor.decompressobj()
            self._output = memoryview(self._frame.decompress(data))
            if self._frame.eof:
                self._input, self._frame = self._frame.unused_data, None
        size = min(len(target), len(self._output))
        target[:size], self._output = self._output[:size], self._output[size:]
        return size
