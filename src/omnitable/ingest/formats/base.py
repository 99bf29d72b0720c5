"""What a format's reader is given, and what it gives back."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from omnitable.ingest import limits
from omnitable.ingest.convert import to_json
from omnitable.model.entries import SourceFile
from omnitable.model.rows import Indices


class BadFile(Exception):
    """A file that is cut short, unreadable or not of its format. The message does not need to name it."""


def too_large(what: str) -> str:
    return f"{what} more than {limits.RECORD_BYTES >> 20} MiB, which is the limit for one record"


class Reading(NamedTuple):
    """What the user has said about how files are laid out."""

    encoding: str | None = None
    delimiter: str | None = None
    #: 0 if there is no header, None to find it.
    header_line: int | None = None
    no_quotes: bool = False
    sheet: str | None = None
    #: The field of each JSON value that holds the records.
    records: str | None = None


@dataclass(frozen=True)
class Input:
    """A file to ingest."""

    source: SourceFile
    #: Its path below the source that the user named.
    relative: str
    format: str
    reading: Reading
    #: Where to read it. This may be a temporary copy or hold credentials, so it is no part of the file's identity.
    location: str = field(repr=False, compare=False)
    #: None for a local file.
    filesystem: Any = field(default=None, repr=False, compare=False)

    def __hash__(self) -> int:
        return hash(self.source.uri)


class Chunk(NamedTuple):
    """The UTF-8 text of some whole records."""

    data: bytes
    #: How many of the file's bytes have been read.
    offset: int
    #: Whether finding its end showed something that only the exact parser can judge.
    irregular: bool = False


@dataclass(frozen=True)
class Stretch:
    """The part of a file that one worker reads. The format says what `start` and `stop` count."""

    file: Input
    start: int = 0
    stop: int | None = None
    #: Its share of the file's bytes.
    size: int = field(default=0, repr=False, compare=False)
    #: Its content, if the file can only be read from the beginning. `start` then counts such stretches.
    chunks: list[Chunk] | None = field(default=None, repr=False, compare=False)


class Reject(NamedTuple):
    position: int
    reason: str
    raw: bytes


@dataclass
class Block:
    """Some consecutive records."""

    #: Each record's line or number, counted from 1 at the start of the stretch.
    positions: Indices
    #: The records exactly as the file has them. Called only when `columns` is missing or will not do.
    records: Callable[[], list[dict[str, Any]]]
    columns: dict[str, pa.Array] | None = None
    #: A record's bytes, by its place in the block, for when it is rejected later. JSON by default.
    raw: Callable[[int], bytes] | None = None
    rejects: list[Reject] = field(default_factory=list)
    #: The last position that was passed, where blank lines or rejects follow the last record.
    end: int = 0
    #: About how many bytes the records have.
    size: int = 0
    #: How many of the file's bytes this block accounts for, for the progress bar.
    progress: int = 0
    #: Things to tell the user, each with how often it happened.
    notes: Counter[str] = field(default_factory=Counter)
    #: By type, entries that are not records at all.
    skipped: Counter[str] = field(default_factory=Counter)

    def raw_bytes(self, at: int) -> bytes:
        return self.raw(at) if self.raw else to_json(self.records()[at]).encode()


class BlockBuilder:
    """Gathers records that are read one at a time."""

    def __init__(self) -> None:
        self.size = 0
        self.rejects: list[Reject] = []
        self.notes: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self._records: list[dict[str, Any]] = []
        self._positions: list[int] = []
        self._raws: list[bytes] = []

    def add(self, position: int, record: dict[str, Any], raw: bytes) -> None:
        self._records.append(record)
        self._positions.append(position)
        self._raws.append(raw)
        self.size += len(raw)

    def reject(self, position: int, reason: str, raw: bytes) -> None:
        self.rejects.append(Reject(position, reason, raw))
        self.size += len(raw)

    def finish(self, end: int, progress: int = 0) -> Block:
        records, positions = self._records, np.array(self._positions, dtype=np.int64)
        details = self.rejects, end, self.size, progress, self.notes, self.skipped
        return Block(positions, lambda: records, None, self._raws.__getitem__, *details)


def whole_file(file: Input) -> list[Stretch]:
    return [Stretch(file, size=file.source.size)]


@dataclass(frozen=True)
class Format:
    read: Callable[[Stretch], Iterator[Block]]
    split: Callable[[Input], list[Stretch]] = whole_file
    #: Finds the ends of records without parsing them, so that a file which cannot be split is still shared out.
    chunks: Callable[[Stretch], Iterator[Chunk]] | None = None
