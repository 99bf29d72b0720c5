"""What a format's reader is given, and what it gives back."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from omnitable.ingest.convert import plain_type, to_json
from omnitable.model.entries import SourceFile
from omnitable.model.rows import Indices
from omnitable.model.types import whole
from omnitable.model.units import MB

#: Readers give blocks of about this size, which stay in the processor's cache from parsing to hashing.
BLOCK_BYTES = 1 * MB
#: A file that can be split is cut into stretches of about this size.
STRETCH_BYTES = 32 * MB
MOST_RECORD_BYTES = 256 * MB


class BadFile(Exception):
    """A file that is cut short, unreadable or not of its format. The message does not need to name it."""


@dataclass(frozen=True)
class Input:
    """A file to ingest."""

    source: SourceFile
    #: Where to read it: the URI itself, or a temporary copy of a stream.
    location: str
    #: Its path below the source that the user named.
    relative: str
    format: str
    encoding: str | None = None


class Stretch(NamedTuple):
    """The part of a file that one worker reads. The format says what `start` and `stop` count."""

    file: Input
    start: int = 0
    stop: int | None = None
    #: Its share of the file's bytes.
    size: int = 0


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
    #: How many of the stretch's bytes have been read, for the progress bar.
    offset: int = 0
    #: Things to tell the user, each with how often it happened.
    notes: Counter[str] = field(default_factory=Counter)
    #: By type, entries that are not records at all.
    skipped: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of_records(cls, records: list[dict[str, Any]], positions: list[int], **details: Any) -> "Block":
        return cls(np.array(positions, dtype=np.int64), lambda: records, **details)

    @classmethod
    def of_arrow(cls, table: pa.Table | pa.RecordBatch, first_position: int) -> "Block":
        columns: dict[str, pa.Array] = {}
        for name, column in zip(table.schema.names, table.columns, strict=True):
            while name in columns:
                name += "_2"
            columns[name] = whole(column.cast(plain_type(column.type)))
            columns[name].validate(full=True)

        def records() -> list[dict[str, Any]]:
            return list(pa.table(columns).to_pylist(maps_as_pydicts="lossy"))

        return cls(np.arange(first_position, first_position + len(table)), records, columns)

    def raw_bytes(self, places: list[int]) -> list[bytes]:
        if self.raw:
            return [self.raw(at) for at in places]
        records = self.records()
        return [to_json(records[at]).encode() for at in places]


def whole_file(file: Input) -> list[Stretch]:
    return [Stretch(file, size=file.source.size)]


@dataclass(frozen=True)
class Format:
    read: Callable[[Stretch], Iterator[Block]]
    split: Callable[[Input], list[Stretch]] = whole_file
