"""Opening a source file, and undoing its compression and encoding."""

import codecs
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from omnitable.ingest import limits
from omnitable.ingest.formats.base import BadFile, Input, too_large
from omnitable.model.units import KB, MB

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4")
_COMPRESSION = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<bzip2>BZh[1-9](?:1AY|\x17rE))"
    rb"|(?P<xz>\xfd7zXZ)|(?P<lz4>\x04\x22\x4d\x18)"
)
_SIGNATURES = re.compile(
    rb"(?P<parquet>PAR1)|(?P<arrow>ARROW1|\xff\xff\xff\xff)|(?P<warc>WARC/\d)|(?P<arc>filedesc:)|(?P<pdf>%PDF-)"
    rb"|(?P<xlsx>PK\x03\x04.*(?:xl/|\[Content_Types\]))|(?P<json>(?:\xef\xbb\xbf)?\s*[\[{])",
    re.DOTALL,
)
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_ASCII_IN_UTF_16 = re.compile(rb"\0?(?:[\t-~]\0){3}")
HEAD_BYTES = 4 * KB


def open_raw(file: Input) -> IO[bytes]:
    if file.filesystem is None:
        return open(file.location, "rb")
    return io.BufferedReader(file.filesystem.open(file.location, "rb"), 64 * KB)


def compression_of(stream: IO[bytes]) -> str | None:
    """By the first bytes, since names mislead."""
    found = _COMPRESSION.match(stream.read(8))
    stream.seek(0)
    return found.lastgroup if found else None


def format_of_content(head: bytes) -> str | None:
    found = _SIGNATURES.match(head)
    return found.lastgroup if found else None


def decompressed(raw: IO[bytes]) -> IO[bytes]:
    """The content of all members or frames. A cut or damaged stream raises; it never just ends."""
    compression = compression_of(raw)
    if compression == "gzip":
        from isal import igzip

        stream: IO[bytes] = igzip.open(raw)
        return stream
    return io.BufferedReader(_Frames(raw, compression), 64 * KB) if compression else raw


@contextmanager
def open_bytes(file: Input) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
    """The file's content, and a way to tell how far into the file it is."""
    if not file.source.size and file.relative.lower().endswith(COMPRESSED_SUFFIXES):
        raise BadFile("it is cut short: a compressed file is never empty")
    with open_raw(file) as raw:
        yield decompressed(raw), raw.tell


@contextmanager
def open_text(file: Input, mac_lines: bool = False) -> Iterator[tuple[IO[bytes], Callable[[], int]]]:
    """The same, as UTF-8. Bytes that are wrong in the file's encoding stay wrong, and so cost one record each."""
    with open_bytes(file) as (stream, tell):
        if file.reading.encoding or mac_lines:
            text = io.TextIOWrapper(
                stream, file.reading.encoding or "utf-8", "surrogateescape", newline=None if mac_lines else ""
            )
            stream = io.BufferedReader(_Utf8(text), 64 * KB)
        yield stream, tell


@contextmanager
def open_seekable(file: Input) -> Iterator[IO[bytes]]:
    """For formats that are read out of order. A compressed file is first unpacked to a temporary one."""
    with open_raw(file) as raw:
        stream = decompressed(raw)
        if stream is raw:
            yield raw
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy, MB)
            copy.seek(0)
            yield copy


def text_head(file: Input, size: int) -> bytes:
    """The first bytes of a file that has to be text, without a byte order mark."""
    with open_text(file) as (stream, _):
        head = stream.read(size)
    if head.startswith(_UTF_16_MARKS) or _ASCII_IN_UTF_16.match(head):
        raise BadFile("it is not UTF-8 text. If it is UTF-16, pass --encoding utf-16")
    if (actual := format_of_content(head[:HEAD_BYTES])) not in (None, "json"):
        raise BadFile(f"it is not {file.format}, but looks like {actual}. Pass --format {actual}")
    if is_binary(head):
        raise BadFile(f"it is not {file.format}, nor any other text. If it is an archive, unpack it first")
    return head.removeprefix(codecs.BOM_UTF8)


def is_binary(head: bytes) -> bool:
    """A stray NUL does not make a file binary, nor does an old encoding. Both do, and so do many NULs."""
    head = head[:HEAD_BYTES]
    nuls = head.count(0)
    return nuls > 0 and (nuls > len(head) // 8 or "\ufffd" in head.decode(errors="replace")[:-1])


def rest_of_line(stream: IO[bytes], hint: str = "") -> bytes:
    line = stream.readline(limits.RECORD_BYTES + 1)
    if len(line) > limits.RECORD_BYTES:
        raise BadFile(too_large("it has a line of") + hint)
    return line


def not_utf8(error: UnicodeDecodeError) -> str:
    return f"not valid UTF-8 at byte {error.start + 1:,} (for a file in another encoding, pass --encoding)"


class _Frames(io.RawIOBase):
    """The libraries' own file classes take a damaged later frame for the end of the file."""

    def __init__(self, raw: IO[bytes], compression: str) -> None:
        self._raw, self._compression = raw, compression
        self._frame: Any = None
        self._input = b""

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        while True:
            data = b""
            if self._frame is None or self._frame.needs_input:
                data, self._input = self._input or self._raw.read(64 * KB), b""
                if not data and self._frame is None:
                    return 0
                if self._frame is None and not (data := data.lstrip(b"\0")):  # Padding between frames.
                    continue
                self._frame = self._frame or _decompressor(self._compression)
            starved = self._frame.needs_input and not data
            output = self._frame.decompress(data, len(target))
            if self._frame.eof:
                self._input, self._frame = self._frame.unused_data or b"", None
            elif starved and not output:
                raise EOFError(f"it ends in the middle of a {self._compression} frame")
            if output:
                target[: len(output)] = output
                return len(output)


def _decompressor(compression: str) -> Any:
    if compression == "bzip2":
        import bz2

        return bz2.BZ2Decompressor()
    if compression == "xz":
        import lzma

        return lzma.LZMADecompressor()
    if compression == "lz4":
        import lz4.frame

        return lz4.frame.LZ4FrameDecompressor()
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})


class _Utf8(io.RawIOBase):
    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._rest = b""

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        data = self._rest or self._text.read(len(target)).encode(errors="surrogatepass")
        size = min(len(target), len(data))
        target[:size], self._rest = data[:size], data[size:]
        return size
