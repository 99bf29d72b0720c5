"""Files that are one record each: text, source code, HTML and PDF."""

from collections.abc import Iterator

from omnitable.ingest import limits
from omnitable.ingest.formats.base import BadFile, Block, BlockBuilder, Format, Stretch, too_large
from omnitable.ingest.formats.streams import not_utf8, open_bytes

CUT_PDF = "A PDF has no end marker, and may be cut short; it is stored as it is"


def read(stretch: Stretch) -> Iterator[Block]:
    file, block = stretch.file, BlockBuilder()
    with open_bytes(file) as (stream, _):
        # Asking for the limit at once would allocate it.
        content = stream.read(min(file.source.size, limits.RECORD_BYTES) + 1)
        if len(content) > file.source.size:
            parts = [content]
            while sum(map(len, parts)) <= limits.RECORD_BYTES and (part := stream.read(limits.BLOCK_BYTES)):
                parts.append(part)
            content = b"".join(parts)
    if len(content) > limits.RECORD_BYTES:
        raise BadFile(too_large("it has"))
    try:
        if file.format == "pdf":
            block.add(1, {"path": file.relative, "content": content}, content)
            if b"%%EOF" not in content[-limits.BLOCK_BYTES :]:
                block.notes[CUT_PDF] += 1
        elif file.format == "text":
            text = content.decode(file.reading.encoding or "utf-8").removeprefix("\ufeff")
            block.add(1, {"path": file.relative, "text": text}, content)
        else:
            from omnitable.ingest.formats.pages import decode_page

            encoding = file.reading.encoding
            html = content.decode(encoding) if encoding else decode_page(content, None, block.notes)
            block.add(1, {"url": file.relative, "html": html}, content)
    except UnicodeDecodeError as error:
        block.reject(1, str(error) if file.reading.encoding else not_utf8(error), content)
    yield block.finish(1)


FORMAT = Format(read)
