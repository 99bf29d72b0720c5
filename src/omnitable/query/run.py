"""Running one read-only query over a snapshot."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import duckdb
import pyarrow as pa

from omnitable.catalog.database import Catalog
from omnitable.catalog.reader import load_table, resolve_snapshot, table_names
from omnitable.model import names
from omnitable.model.errors import QueryError, UsageError, not_found, suggestion
from omnitable.model.state import TableState
from omnitable.query.analysis import Analysis
from omnitable.query.table_scan import Context, TableScan
from omnitable.sql import duck, syntax

BATCH_ROWS = 8192
_WRITING = {"create", "copy", "insert", "update", "delete", "merge", "alter", "set", "export", "import"}

#: By name, a function from a snapshot to the rows of `sys.<name>`.
SystemTables = Mapping[str, Callable[[int], pa.RecordBatchReader]]


def numbered(parameters: Sequence[Any] | Mapping[str, Any] | None) -> dict[str, Any]:
    """Parameters by the names that DuckDB gives them: `?` is 1, 2 and so on."""
    if isinstance(parameters, Mapping):
        return dict(parameters)
    return {str(number): value for number, value in enumerate(parameters or (), 1)}


class Query:
    def __init__(
        self,
        catalog: Catalog,
        text: str,
        context: Context,
        at: int | str | None = None,
        system_tables: SystemTables | None = None,
    ) -> None:
        if context.missing not in ("error", "skip", "null"):
            raise UsageError(f"missing is 'error', 'skip' or 'null', not {context.missing!r}.")
        self.text, self.context = text, context
        self.snapshot = resolve_snapshot(catalog, at)
        self._table_names = table_names(catalog, self.snapshot)
        self._system_tables = system_tables or {}
        self.states: list[TableState] = []
        with self._errors():
            _refuse_writes(text)
            self._analysis = Analysis(text)
        lists_tables = not self._analysis.words.isdisjoint(("show", "information_schema", "duckdb_views"))
        self.states = [
            load_table(catalog, name, self.snapshot)
            for name in self._table_names
            if self._analysis.opaque or lists_tables or names.fold(name) in self._analysis.words
        ]

    @cached_property
    def _scans(self) -> list[TableScan]:
        return [TableScan(state, self._analysis, self.context) for state in self.states]

    def explain(self) -> list[dict[str, Any]]:
        """Run the query over scans that give no rows, and report what each was asked for."""
        explained: list[dict[str, Any]] = []
        self.context.explained = explained
        with self.open() as (_, batches):
            for _ in batches:
                pass
        return explained

    @contextmanager
    def open(self) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        """Run the query. Its batches can be read inside the block."""
        with _database() as connection, self._errors():
            try:
                self._register(connection)
                relation = connection.sql(self.text, params=self.context.parameters or None)
                reader = relation.to_arrow_reader(BATCH_ROWS)
                schema = duck.result_schema(relation.types, reader.schema)
                yield schema, self._batches(reader, schema)
            finally:
                connection.interrupt()
                connection.close()
                # Read-ahead threads stop here, and not at some later collection of garbage.
                while self.context.streams:
                    self.context.streams.pop().close()

    def _batches(self, reader: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        try:
            for batch in reader:
                yield batch if batch.schema == schema else batch.cast(schema)
        except (OSError, pa.ArrowException) as error:  # DuckDB's, passed through Arrow's stream.
            raise duckdb.Error(str(error)) from None

    def _register(self, connection: duck.Connection) -> None:
        for scan in self._scans:
            connection.register(scan.state.name, scan)
        if "sys" in self._analysis.words:
            connection.execute("CREATE SCHEMA sys")
            for name in self._system_tables.keys() & self._analysis.words:
                connection.register(f"sys {name}", _Restartable(partial(self._system_tables[name], self.snapshot)))
                connection.execute(f"CREATE VIEW sys.{name} AS FROM {names.quote(f'sys {name}')}")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raised, self.context.error = self.context.error, None
            raise raised or self._reworded(str(error)) from None

    def _reworded(self, message: str) -> Exception:
        """DuckDB sees only the tables and columns that a query names, so it cannot suggest the others."""
        if table := re.search(r'Table with name "?(.+?)"? does not exist', message):
            known = [*self._table_names, *(f"sys.{name}" for name in self._system_tables)]
            wanted = table[1] if "sys" not in self._analysis.words or "." in table[1] else f"sys.{table[1]}"
            return not_found("The workspace has no table", wanted, known)
        column = re.search(
            r'(?:Referenced column|does not have a column named) "(.+?)"(?: was not found| not found|\s*\n|$)', message
        )
        if column and self.states and not any(state.find_column(column[1]) for state in self.states):
            known = [c.name for state in self.states for c in state.columns.values()]
            owner = f"Table {self.states[0].name!r} has" if len(self.states) == 1 else "The query's tables have"
            return QueryError(f"{owner} no column {column[1]!r}.{suggestion(column[1], known)}")
        return QueryError(message)


class _Restartable:
    """A stream that DuckDB can scan more than once."""

    def __init__(self, start: Callable[[], pa.RecordBatchReader]) -> None:
        self._start = start
        self.schema = start().schema

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._start().__arrow_c_stream__()


@contextmanager
def _database() -> Iterator[duck.Connection]:
    spill = tempfile.mkdtemp(prefix="omnitable-")
    try:
        yield duck.connect(temp_directory=spill)
    finally:
        shutil.rmtree(spill, ignore_errors=True)


def _refuse_writes(text: str) -> None:
    statements = duck.scratch().extract_statements(text)
    if len(statements) != 1:
        raise QueryError("Give one query at a time." if statements else "The query is empty.")
    kind = statements[0].type.name
    if kind == "EXPLAIN":
        raise QueryError("Use --explain to see what a query would read.")
    # PIVOT makes a temporary type and then selects, so it counts as several statements in one.
    if kind != "SELECT" and not (kind == "MULTI" and _WRITING.isdisjoint(syntax.keywords(text))):
        raise QueryError("Queries are read-only. Change a table with ingest, register, backfill and delete.")
