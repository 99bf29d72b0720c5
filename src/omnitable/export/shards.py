"""Writing a stream of rows as shards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from omnitable.model.errors import QueryError, UsageError
from omnitable.model.types import replace_leaves
from omnitable.model.units import MB
from omnitable.query.json_lines import json_lines
from omnitable.storage.store import checksum

ROW_GROUP_BYTES = 16 * MB
COMPRESSIONS = {"parquet": ("zstd", "snappy", "gzip", "none"), "jsonl": ("none", "gzip", "zstd")}
_SUFFIXES = {"none": "", "gzip": ".gz", "zstd": ".zst"}


@dataclass(frozen=True)
class ShardFormat:
    name: str
    compression: str

    @classmethod
    def choose(cls, name: str, compression: str | None) -> "ShardFormat":
        if name not in COMPRESSIONS:
            raise UsageError(f"There is no export format {name!r}. They are: {', '.join(COMPRESSIONS)}.")
        if compression not in (None, *COMPRESSIONS[name]):
            raise UsageError(f"For {name}, the compression is one of: {', '.join(COMPRESSIONS[name])}.")
        return cls(name, compression or COMPRESSIONS[name][0])

    @property
    def suffix(self) -> str:
        return ".parquet" if self.name == "parquet" else ".jsonl" + _SUFFIXES[self.compression]

    def write(self, table: pa.Table, path: str) -> dict[str, Any]:
        """Write one shard, and return its entry for the manifest."""
        (_write_parquet if self.name == "parquet" else _write_jsonl)(table, path, self.compression)
        with pa.memory_map(path) as file:
            data = file.read_buffer()
        return {"rows": len(table), "bytes": len(data), "xxh3_64": checksum(data)}


def gather(schema: pa.Schema, batches: Iterable[pa.RecordBatch], shard_bytes: int) -> Iterator[pa.Table]:
    """Tables of about `shard_bytes` in memory. An empty result gives one, so that its columns can be read."""
    waiting, size, given = [], 0, False
    for batch in batches:
        while len(batch):
            fitting = max(1, (shard_bytes - size) * len(batch) // max(1, batch.nbytes))
            head, batch = batch.slice(0, fitting), batch.slice(min(fitting, len(batch)))
            waiting.append(head)
            size += head.nbytes
            if len(batch) or size >= shard_bytes:
                yield pa.Table.from_batches(waiting, schema)
                waiting, size, given = [], 0, True
    if waiting or not given:
        yield pa.Table.from_batches(waiting, schema)


def _write_parquet(table: pa.Table, path: str, compression: str) -> None:
    columns = [_for_parquet(name, table[name]) for name in table.column_names]
    table = pa.Table.from_arrays(columns, names=table.column_names)
    narrow = [name for name in table.column_names if table[name].nbytes < 100 * len(table)]
    pq.write_table(
        table,
        path,
        row_group_size=max(1, len(table) * ROW_GROUP_BYTES // max(1, table.nbytes)),
        compression=compression,
        compression_level=1 if compression == "zstd" else None,
        use_dictionary=narrow,
        write_statistics=narrow,
        data_page_version="1.0",  # What every reader understands.
    )


def _for_parquet(name: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Parquet holds no intervals and no unions, but it does hold durations."""

    def stored(leaf: pa.DataType) -> pa.DataType:
        if pa.types.is_union(leaf):
            raise QueryError(f"Parquet cannot hold the UNION in column {name!r}. Cast it to JSON or VARCHAR.")
        return pa.duration("us") if pa.types.is_interval(leaf) else leaf

    kind = replace_leaves(values.type, stored)
    if kind == values.type:
        return values
    return pa.chunked_array([pa.array(_as_durations(name, values.to_pylist()), kind)])


def _as_durations(name: str, value: Any) -> Any:
    if isinstance(value, pa.MonthDayNano):
        if value.months:
            raise QueryError(f"Parquet cannot hold the months of the INTERVAL in column {name!r}. Cast it to VARCHAR.")
        return value.days * 86_400_000_000 + value.nanoseconds // 1000
    if isinstance(value, dict):
        return {key: _as_durations(name, item) for key, item in value.items()}
    return type(value)(_as_durations(name, item) for item in value) if isinstance(value, list | tuple) else value


def _write_jsonl(table: pa.Table, path: str, compression: str) -> None:
    with _open_compressed(path, compression) as stream:
        for batch in table.to_batches():
            stream.write(json_lines(batch, nan_as_null=False))


def _open_compressed(path: str, compression: str) -> Any:
    if compression == "gzip":
        from isal import igzip

        return igzip.IGzipFile(path, "wb", mtime=0)
    return pa.output_stream(path, None if compression == "none" else compression)
