"""Web archives: WARC, WET and ARC. Pages become rows, and every other record is counted by its type."""

import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from fastwarc.warc import ArchiveIterator, WarcRecord

from omnitable.ingest import limits
from omnitable.ingest.formats.base import BadFile, Block, BlockBuilder, Format, Stretch, too_large
from omnitable.ingest.formats.pages import decode_page
from omnitable.ingest.formats.streams import format_of_content, open_bytes
from omnitable.model.units import KB, MB

#: The column that a page of each media type goes in.
_COLUMNS = {"text/html": "html", "application/xhtml+xml": "html", "text/plain": "text"}
_PAGE_TYPES = ("response", "resource", "conversion")
_CHARSET = re.compile(r"charset\s*=\s*([^\s;,]+)", re.IGNORECASE)
_HTML_START = re.compile(rb"\s*<(?:!doctype html|html|head)", re.IGNORECASE)
_HEADER_BYTES = 256 * KB


class Capture(NamedTuple):
    """A record of either kind of archive."""

    type: str
    url: str
    media_type: str | None
    #: At most one byte more than the limit for a record. Empty for a type that is never a page.
    content: bytes


def read(stretch: Stretch) -> Iterator[Block]:
    block, position, offset = BlockBuilder(), 0, 0
    with open_bytes(stretch.file) as (stream, _):
        kind = format_of_content(head := stream.read(64).lstrip())
    if head and kind not in ("warc", "arc"):
        raise BadFile("it does not begin like a WARC or an ARC file")
    with open_bytes(stretch.file) as (stream, tell):
        for position, capture in enumerate(_arc_captures(stream) if kind == "arc" else _warc_captures(stream), 1):
            _add(block, position, capture)
            if block.size >= limits.BLOCK_BYTES:
                yield block.finish(position, tell() - offset)
                block, offset = BlockBuilder(), tell()
    yield block.finish(position)


def _add(block: BlockBuilder, position: int, capture: Capture) -> None:
    if capture.type not in _PAGE_TYPES:
        block.skipped[capture.type] += 1
        return
    media_type, response = capture.media_type, None
    try:
        if capture.type == "response" and capture.content[:5].upper() == b"HTTP/":
            response = _parse_http(capture.content, "none")
            if not 200 <= (response.http_headers.status_code or 0) < 300:
                block.skipped[f"response with status {response.http_headers.status_code}"] += 1
                return
            media_type = response.http_headers.get("Content-Type") or media_type
        essence = re.split("[;,]", media_type or "")[0].strip().lower()
        if essence and essence not in _COLUMNS:
            block.skipped[f"{capture.type} that is not HTML or text"] += 1
            return
        body = capture.content if response is None else _body(response, capture.content)
    except (OSError, ValueError) as error:
        block.reject(position, f"its HTTP response cannot be decoded ({error})", capture.content)
        return
    if not essence and not _HTML_START.match(body):
        block.skipped[f"{capture.type} that is not HTML or text"] += 1
    elif max(len(body), len(capture.content)) > limits.RECORD_BYTES:
        block.reject(position, too_large("the page has"), capture.content[:MB])
    else:
        stated = _CHARSET.search(media_type or "")
        charset = "utf-8" if capture.type == "conversion" else stated[1] if stated else None
        page = {"url": capture.url, _COLUMNS.get(essence, "html"): decode_page(body, charset, block.notes)}
        block.add(position, page, capture.content)
        block.size += max(0, len(body) - len(capture.content))


def _parse_http(content: bytes, decode: Any) -> WarcRecord:
    record = WarcRecord()
    record.set_bytes_content(content)
    record.is_http = True
    record.parse_http(decode, _HEADER_BYTES, quirks_mode=True)
    return record


def _body(response: WarcRecord, content: bytes) -> bytes:
    """The payload with its chunking and compression undone."""
    stored = response.reader.read()
    headers = response.http_headers
    if not stored or not (headers.get("Transfer-Encoding") or headers.get("Content-Encoding")):
        return stored
    try:
        reader = _parse_http(content, "all").reader
        parts: list[bytes] = []
        while sum(map(len, parts)) <= limits.RECORD_BYTES and (part := reader.read(MB)):
            parts.append(part)
        return b"".join(parts)
    except OSError:
        # Some crawlers store the decoded page under the headers that it came with.
        if re.match(rb"(?:\xef\xbb\xbf)?\s*<", stored):
            return stored
        raise


def _content(stream: Any, length: int, wanted: bool) -> bytes:
    content: bytes = stream.read(min(length, limits.RECORD_BYTES + 1)) if wanted and length else b""
    rest = length - len(content)
    while rest:
        if not (passed := len(stream.read(min(rest, MB)))):
            raise EOFError("it ends in the middle of a record")
        rest -= passed
    return content


class _Tail:
    """A stream that remembers how it ended. FastWARC takes a cut header for the end of the file."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._offset = stream, 0
        self.last = b""

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self._offset, self.last = self._offset + len(data), (self.last + data[-4:])[-4:]
        return data

    def tell(self) -> int:
        return self._offset


def _warc_captures(stream: IO[bytes]) -> Iterator[Capture]:
    tail: Any = _Tail(stream)
    for record in ArchiveIterator(tail, parse_http=False, stream_detect=False, max_header_len=_HEADER_BYTES):
        headers = record.headers
        if not (headers.get("Content-Length") or "").strip().isdigit():
            raise EOFError("a record's header has no length")
        kind = (headers.get("WARC-Type") or "unknown").lower()
        media_type = headers.get("WARC-Identified-Payload-Type" if record.is_http else "Content-Type")
        url = (headers.get("WARC-Target-URI") or "").removeprefix("<").removesuffix(">")
        yield Capture(kind, url, media_type, _content(record.reader, record.content_length, kind in _PAGE_TYPES))
    if tail.last and not tail.last.endswith(b"\n"):
        raise EOFError("its last record is not closed")


def _arc_captures(stream: IO[bytes]) -> Iterator[Capture]:
    """FastWARC does not read ARC. Each record is a line, `URL IP DATE TYPE ... LENGTH`, and then that many bytes."""
    while line := stream.readline(_HEADER_BYTES):
        if line.isspace():
            continue
        if not line.endswith(b"\n"):
            raise EOFError("it ends in the middle of a record's header")
        found = re.fullmatch(r"(.+?) \S+ \d{8,} (\S*) .*?(\d+)\s*", line.decode(errors="backslashreplace"))
        if not found:
            raise BadFile(f"{line[:60]!r} is not the header of an ARC record")
        kind = "filedesc" if found[1].startswith("filedesc:") else "response"
        media_type = None if found[2] == "no-type" else found[2]
        yield Capture(kind, found[1], media_type, _content(stream, int(found[3]), kind in _PAGE_TYPES))


FORMAT = Format(read)
