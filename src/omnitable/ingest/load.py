"""Inside a worker: read a job's stretches, and write their rows as tiles that no table lists yet."""

import os
from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from omnitable.ingest.formats import load_format
from omnitable.ingest.formats.base import BadFile, Block, Reject, Stretch
from omnitable.ingest.job import Job, JobResult, Part, Segment, StretchResult, Types, can_follow
from omnitable.ingest.prepare import Preparer, Rows
from omnitable.model import names
from omnitable.model.entries import StoredFile
from omnitable.model.types import ID_BYTES, widen
from omnitable.model.units import GB, MB
from omnitable.storage import id_index
from omnitable.storage.store import stream_checksum
from omnitable.storage.tile_writer import write_records, write_tiles

SEGMENT_BYTES = 48 * MB
#: A larger file is recognised by its size and time alone, since a checksum would mean reading it twice.
MOST_CHECKSUM_BYTES = 1 * GB

_REJECTS = pa.schema({"position": pa.int64(), "reason": pa.string(), "raw": pa.large_binary()})


def file_checksum(location: str, size: int) -> str | None:
    if size > MOST_CHECKSUM_BYTES or not os.path.isabs(location):
        return None
    with open(location, "rb", buffering=0) as stream:
        return stream_checksum(stream)


def load(job: Job, on_progress: Callable[[int], None]) -> JobResult:
    """`on_progress` is told of source bytes as they are done."""
    result = JobResult([StretchResult() for _ in job.stretches])
    preparer, writer = Preparer(job, result), _SegmentWriter(job, result)
    for number, (stretch, outcome) in enumerate(zip(job.stretches, result.stretches, strict=True)):
        told = 0
        try:
            for block in _blocks(stretch, outcome):
                rows = preparer.prepare(block, stretch)
                outcome.accepted += len(rows.ids)
                outcome.rejected += len(rows.rejects)
                outcome.end = max(block.end, int(block.positions[-1]) if len(block.positions) else 0, outcome.end)
                if rows.rejects and not outcome.first_reject:
                    outcome.first_reject = rows.rejects[0]._replace(raw=b"")
                result.notes += block.notes
                result.skipped += block.skipped
                writer.add(number, rows, preparer.types)
                if (done := min(block.offset, stretch.size)) - told > 4 * MB:
                    on_progress(done - told)
                    told = done
        except BadFile as problem:
            outcome.problem, result.complete = str(problem), False
        on_progress(stretch.size - told)
    writer.flush()
    return result


def _blocks(stretch: Stretch, outcome: StretchResult) -> Iterator[Block]:
    file = stretch.file
    try:
        yield from load_format(file.format).read(stretch)
        if stretch.start == 0:
            outcome.checksum = file_checksum(file.location, file.source.size)
    except (BadFile, MemoryError):
        raise
    except EOFError as error:
        raise BadFile(f"it is cut short ({error})") from error
    except Exception as error:  # Each decoder has errors of its own for a file that it cannot read.
        raise BadFile(f"it cannot be read as {file.format} ({str(error).strip() or type(error).__name__})") from error


class _SegmentWriter:
    def __init__(self, job: Job, result: JobResult) -> None:
        self.store, self.result = job.store, result
        self._types: Types = {}
        self._waiting: list[tuple[int, Rows]] = []
        self._size = 0

    def add(self, stretch: int, rows: Rows, types: Types) -> None:
        if types != self._types and not can_follow(self._types, types, self.result.shape.inexact_paths()):
            self.result.complete = False
        if not self.result.complete:  # Only the types are of use now: the job will be run again.
            self._waiting.clear()
            return
        self._types = types
        self._waiting.append((stretch, rows))
        self._size += sum(array.nbytes for array in rows.columns.values()) + len(rows.ids) * (24 + len(types))
        self._size += sum(len(reject.raw) + 200 for reject in rows.rejects)
        if self._size >= SEGMENT_BYTES:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._size = self._waiting, [], 0
        if not waiting or not self.result.complete:
            return
        parts = []
        for stretch, group in groupby(waiting, key=lambda item: item[0]):
            blocks = [rows for _, rows in group]
            rejects = [reject for rows in blocks for reject in rows.rejects]
            parts.append(Part(stretch, sum(len(rows.ids) for rows in blocks), self._write_rejects(rejects)))
        blocks = [rows for _, rows in waiting if len(rows.ids)]
        types = {name: kind for name, kind in self._types.items() if any(name in rows.columns for rows in blocks)}
        count, tiles, index = sum(part.rows for part in parts), [], None
        if count:
            ids = pa.chunked_array([rows.ids for rows in blocks], ID_BYTES)
            columns = [ids, pa.chunked_array([rows.positions for rows in blocks])]
            for name, kind in types.items():
                chunks = [widen(rows.columns.get(name, pa.nulls(len(rows.ids))), kind) for rows in blocks]
                columns.append(pa.chunked_array(chunks, kind))
            labels = _distinct([names.ID, names.SOURCE_POSITION, *types])
            tiles = write_tiles(self.store, pa.table(columns, names=labels), range(len(columns)), 0)
            index = id_index.write_run(self.store, "index", id_index.entries_of(ids, np.arange(count)))
        self.result.segments.append(Segment(count, types, tiles, index, parts))

    def _write_rejects(self, rejects: list[Reject]) -> StoredFile | None:
        if not rejects:
            return None
        return write_records(self.store, "rejects", pa.Table.from_pylist([r._asdict() for r in rejects], _REJECTS))


def _distinct(fields: list[str]) -> list[str]:
    """Names inside a tile, for other tools' benefit. We find a tile's columns by position."""
    taken: set[str] = set()
    return [names.free_name(field, taken) for field in fields]
