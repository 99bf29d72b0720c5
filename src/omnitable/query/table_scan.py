"""A logical table as a source that DuckDB scans."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb._sources import ArrowScanSource, nodes

from omnitable.model import names
from omnitable.model.entries import Column
from omnitable.model.errors import OmniTableError
from omnitable.model.rows import Indices, Mask, RowSet, among, from_indices, to_indices, union
from omnitable.model.state import TableState
from omnitable.model.types import blank_outside, to_mask
from omnitable.model.units import MB
from omnitable.query import readiness
from omnitable.query.analysis import Analysis, Condition
from omnitable.query.readiness import Findings, Missing
from omnitable.sql.duck import evaluate
from omnitable.storage import id_index
from omnitable.storage.scan import Rectangle, map_ahead
from omnitable.storage.store import Store
from omnitable.storage.tile_writer import WIDE_BYTES

CHUNK_BYTES = 16 * MB
#: The first chunk is small, so that a LIMIT is met at once.
FIRST_CHUNK_ROWS = 2048


@dataclass
class Context:
    """What the scans of one query share."""

    store: Store
    missing: Missing = "error"
    #: In an export, `*` names every column, and rows whose filter reads a failed cell are left out.
    exporting: bool = False
    parameters: Mapping[str, Any] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)
    #: DuckDB reports a scan's error as text. The error itself waits here.
    error: BaseException | None = None
    #: Told of rows as they are passed: (more rows in all, more rows done).
    on_progress: Callable[[int, int], None] = lambda total, done: None
    #: If set, scans describe themselves here and give no rows.
    explained: list[dict[str, Any]] | None = None
    streams: list[Any] = field(default_factory=list)


class TableScan(ArrowScanSource):
    schema_is_stable = True

    def __init__(self, state: TableState, analysis: Analysis, context: Context) -> None:
        super().__init__(self)
        self.state, self.context = state, context
        self.needs = analysis.needs(state)
        self.scope = union(self._rows_meeting(conditions, state.visible) for conditions in self.needs.references)
        self.id_is_unused = not (analysis.has_star or analysis.indirect or names.ID in analysis.words)
        self.columns = self._exposed(analysis)
        self.schema = pa.schema([(name, column.type) for name, column in self.columns])

    def _exposed(self, analysis: Analysis) -> list[tuple[str, Column]]:
        """The columns that DuckDB is told of. A query that names its columns pays nothing for the others."""
        state, context = self.state, self.context
        named = {word: column for word in sorted(analysis.words) if (column := state.find_column(word))}
        extra = [(word, column) for word, column in named.items() if word not in state.columns]
        if not (analysis.has_star or analysis.indirect):
            current = [column for word, column in named.items() if word in state.columns and word != names.ID]
            return [(column.name, column) for column in (state.id_column, *current)] + extra
        current = list(state.columns.values())
        if context.missing == "error" and not (context.exporting or analysis.indirect or analysis.describes):
            omitted = readiness.unready(state, (c for key, c in state.columns.items() if key not in named), self.scope)
            if omitted:
                context.findings.omitted[state.name] = [column.name for column in omitted]
                current = [column for column in current if column not in omitted]
        return [(column.name, column) for column in current] + extra

    def _rows_meeting(self, conditions: Sequence[Condition], rows: RowSet) -> RowSet:
        """Narrow `rows` by the conditions that need no tile: those on the batch, and lookups by id."""
        state = self.state
        for condition in conditions:
            if condition.columns == {names.BATCH}:
                table = pa.table({names.BATCH: pa.array([batch.name for batch in state.all_batches], pa.string())})
                passed = zip(state.all_batches, self.may_pass([condition], table), strict=True)
                rows = rows & union(batch.rows for batch, passes in passed if passes)
            elif (
                condition.columns == {names.ID} and (ids := _listed_ids(condition, self.context.parameters)) is not None
            ):
                needles = id_index.entries_of(pa.array(ids, pa.binary(16)), np.arange(len(ids)))
                rows = rows & from_indices(id_index.find(self.context.store, state.index_runs, needles)[1])
        return rows

    def may_pass(self, conditions: Sequence[Condition], table: pa.Table) -> Mask:
        """Rows that may meet all the conditions. DuckDB applies them again, so letting a row through is safe."""
        used = {name: self.context.parameters.get(name) for condition in conditions for name in condition.parameters}
        try:
            return to_mask(evaluate([f"({') AND ('.join(c.sql for c in conditions)})::BOOLEAN"], table, used)[0])
        except duckdb.Error:  # Perhaps on a row that the query itself never gets to.
            return np.ones(len(table), dtype=bool)

    # DuckDB's side

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.stream(None, ())[0]

    def rows(self) -> int:
        return len(self.scope)

    def accepts(self, predicate: nodes.Node) -> bool:
        """DuckDB finds conditions on the batch through CTEs and subqueries, where our own analysis does not."""
        return self._columns_of(predicate) == {names.BATCH}

    def _columns_of(self, node: Any) -> set[str]:
        if isinstance(node, nodes.Col):
            return {node.parts[0]}
        return set().union(*map(self._columns_of, node._children()))

    def stream(self, columns: Sequence[int] | None, filters: Sequence[nodes.Node]) -> tuple[object, bool]:
        wanted = self.columns if columns is None else [self.columns[at] for at in columns]
        schema = pa.schema([(name, column.type) for name, column in wanted])
        try:
            rows = self._rows_meeting([Condition(f.fragment(), frozenset([names.BATCH])) for f in filters], self.scope)
            batches = self._batches(schema, [column for _, column in wanted], rows)
        except OmniTableError as error:
            self.context.error = error
            raise
        self.context.streams.append(batches)
        return pa.RecordBatchReader.from_batches(schema, batches).__arrow_c_stream__(), True

    # Reading

    def _batches(self, schema: pa.Schema, columns: list[Column], rows: RowSet) -> Iterator[pa.RecordBatch]:
        rows = self._settle_readiness(columns, rows)
        read = _ChunkReader(self, schema, columns, rows)
        if self.context.explained is not None:
            self.context.explained.append(read.describe(rows))
            rows = RowSet()
        self.context.on_progress(len(rows), 0)

        def batches() -> Iterator[pa.RecordBatch]:
            head = RowSet(rows[:FIRST_CHUNK_ROWS]) if len(rows) > FIRST_CHUNK_ROWS else rows
            try:
                for part, ahead in ((head, False), (rows - head, True)):
                    chunks = self.state.tile_map.chunks(read.stored, part, CHUNK_BYTES)
                    for count, table in (map_ahead if ahead else map)(read, chunks):
                        yield from table.to_batches()
                        self.context.on_progress(0, count)
            except (OmniTableError, KeyboardInterrupt) as error:
                self.context.error = error
                raise

        return batches()

    def _settle_readiness(self, columns: list[Column], rows: RowSet) -> RowSet:
        """The rows to scan, once cells that are not ready or have failed are dealt with."""
        state, context, findings = self.state, self.context, self.context.findings
        gaps = readiness.unready(state, columns, rows)
        if gaps and context.missing == "error":
            limited = [batch.name for batch in state.batches_holding(rows)] if rows != state.visible else []
            raise readiness.not_ready(context.store.root, state, gaps, limited)
        if gaps and context.missing == "skip":
            skipped = state.batches_holding(union(gaps.values()))
            rows = rows - union(batch.rows for batch in skipped)
            before = findings.skipped_batches.get(state.name, [])
            findings.skipped_batches[state.name] = list(dict.fromkeys(before + [batch.name for batch in skipped]))
        findings.columns.update(f"{state.name}.{readiness.label(state, column)}" for column in columns)
        unsafe = RowSet()
        for column in columns:
            if version := state.producer(column):
                label = readiness.label(state, column)
                key, spoiled = f"{state.name}.{label}", state.spoiled(version) & rows
                findings.versions[key] = {"version": version.number, "fingerprint": version.fingerprint}
                readiness.remember(findings.read_as_null, key, state.missing(version, rows))
                readiness.remember(findings.failed, key, spoiled)
                if context.exporting and names.fold(label) in self.needs.filtered:
                    unsafe |= spoiled
        readiness.remember(findings.left_out, state.name, unsafe)
        return rows - unsafe


class _ChunkReader:
    """Reads a chunk of rows: the filter's columns first, then the others only where a row is left."""

    def __init__(self, scan: TableScan, schema: pa.Schema, columns: list[Column], rows: RowSet) -> None:
        self.scan, self.schema, self.columns, self.state = scan, schema, columns, scan.state
        # DuckDB asks for the first column when it needs none, as for count(*). If the id is not named, it is not read.
        self.only_counts = scan.id_is_unused and [column.name for column in columns] == [names.ID]
        self.stored = [] if self.only_counts else [column.id for column in columns]
        self.gaps = readiness.unready(self.state, columns, rows)
        by_name = {names.fold(name): column for name, column in zip(schema.names, columns, strict=True)}
        narrow = {name: column for name, column in by_name.items() if not self._is_wide(column, rows)}
        self.filters = [[c for c in conditions if c.columns <= narrow.keys()] for conditions in scan.needs.references]
        worth_it = len(narrow) < len(by_name) or len(by_name) > 8
        if not (worth_it and all(self.filters)):
            self.filters = []
        self.first = {name: narrow[name] for conditions in self.filters for c in conditions for name in c.columns}

    def _is_wide(self, column: Column, rows: RowSet) -> bool:
        start = rows.min() if rows else 0
        stop = min(start + 10_000, rows.max() + 1) if rows else 0
        return self.state.tile_map.raw_bytes([column.id], start, stop) > WIDE_BYTES * (stop - start)

    def __call__(self, chunk: RowSet) -> tuple[int, pa.Table]:
        if self.only_counts:
            return len(chunk), pa.table([pa.nulls(len(chunk), pa.string())], schema=self.schema)
        rows = to_indices(chunk)
        cells = Rectangle(self.state, self.columns, chunk.min(), chunk.max() + 1)
        values = self._read(cells, rows, [column.id for column in self.first.values()])
        if self.filters:
            table = pa.table({name: values[column.id] for name, column in self.first.items()})
            passed = np.logical_or.reduce([self.scan.may_pass(conditions, table) for conditions in self.filters])
            rows, mask = rows[passed], pa.array(passed)
            values = {key: column.filter(mask) for key, column in values.items()}
        values |= self._read(cells, rows, [key for key in cells.columns if key not in values])
        return len(chunk), pa.table([values[column.id] for column in self.columns], schema=self.schema)

    def _read(self, cells: Rectangle, rows: Indices, keys: list[int]) -> dict[int, pa.ChunkedArray]:
        values = cells.read(self.scan.context.store, rows, keys)
        for column, missing in self.gaps.items():
            if column.id in values:  # A tile may still hold a value that no longer counts.
                values[column.id] = blank_outside(values[column.id], ~among(rows, missing))
        return values

    def describe(self, rows: RowSet) -> dict[str, Any]:
        state = self.state
        tiles = {
            extent.tile.file
            for key in self.stored
            for extent in state.tile_map.extents(key)
            if rows.range_cardinality(extent.start, extent.stop)
        }
        return {
            "table": state.name,
            "batches": len(state.batches_holding(rows)),
            "rows": len(rows),
            "columns": [] if self.only_counts else self.schema.names,
            "read_first": list(self.first),
            "tiles": len(tiles),
            "bytes": sum(file.size for file in tiles),
        }


def _listed_ids(condition: Condition, parameters: Mapping[str, Any]) -> list[bytes] | None:
    """The ids of a condition of the form `id = x` or `id IN (x, ...)`. None for any other."""
    value = r"(?:'[^']*'|\$\w+)"
    listed = re.fullmatch(rf"\((?:{names.ID} = ({value})|{names.ID} IN \(({value}(?:, {value})*)\))\)", condition.sql)
    if not listed:
        return None
    items = re.findall(value, listed[1] or listed[2])
    texts = [parameters.get(item[1:]) if item[0] == "$" else item[1:-1] for item in items]
    return [bytes.fromhex(text) for text in texts if isinstance(text, str) and re.fullmatch("[0-9a-f]{32}", text)]
