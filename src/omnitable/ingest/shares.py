"""Dividing files into shares of work, the same way on every run and for any number of workers."""

from collections.abc import Iterator, Sequence

from omnitable.ingest import limits
from omnitable.ingest.formats import load_format
from omnitable.ingest.formats.base import Chunk, Input, Stretch, whole_file
from omnitable.ingest.formats.streams import COMPRESSED_SUFFIXES
from omnitable.ingest.scan import faults_of

Share = tuple[Stretch, ...]

#: A share has at most about this many files.
MOST_FILES = 2000
#: About how much larger compressed data is once it is read.
EXPANSION = 3


def divide(files: Sequence[Input]) -> list[Share]:
    """Large files cut up and small ones put together, in order."""
    shares: list[list[Stretch]] = []
    room = 0
    for stretch in (stretch for file in files for stretch in _split(file)):
        if not shares or cost(stretch) > room:
            shares.append([])
            room = limits.STRETCH_BYTES
        shares[-1].append(stretch)
        room -= cost(stretch)
    return [tuple(share) for share in shares]


def _split(file: Input) -> list[Stretch]:
    try:
        return load_format(file.format).split(file)
    except Exception:  # Reading it will meet the same fault, and report it.
        return whole_file(file)


def cost(stretch: Stretch) -> int:
    """In bytes of plain text."""
    packed = stretch.file.format == "parquet" or stretch.file.relative.lower().endswith(COMPRESSED_SUFFIXES)
    return stretch.size * (EXPANSION if packed else 1) + limits.STRETCH_BYTES // MOST_FILES


def is_sequential(share: Share) -> bool:
    """Whether this is one large file that has to be read from its beginning to find where records end."""
    first = share[0]
    is_whole = first.start == 0 and first.stop is None and first.chunks is None
    return is_whole and cost(first) > limits.STRETCH_BYTES and load_format(first.file.format).chunks is not None


def cut(whole: Stretch) -> Iterator[Stretch]:
    """A sequential file as numbered stretches that carry their content. The last has no `stop`."""
    read = load_format(whole.file.format).chunks
    assert read is not None
    chunks: list[Chunk] = []
    number = size = offset = 0
    with faults_of(whole.file):
        for chunk in read(whole):
            if size >= limits.STRETCH_BYTES:
                yield Stretch(whole.file, number, number + 1, chunks[-1].offset - offset, chunks)
                number, size, offset, chunks = number + 1, 0, chunks[-1].offset, []
            chunks.append(chunk)
            size += len(chunk.data)
    yield Stretch(whole.file, number, None, whole.size - offset, chunks or [Chunk(b"\n", 0)])
