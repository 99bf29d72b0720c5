"""DuckDB connections, and expressions evaluated over Arrow columns."""

import threading
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from omnitable.model.types import JSON

Connection = duckdb.DuckDBPyConnection

_local = threading.local()


def connect(**settings: Any) -> Connection:
    """A database that downloads nothing and cannot see Python's variables."""
    fixed = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    connection = duckdb.connect(config=fixed | settings)
    # Results must not depend on where the machine stands.
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


@cache
def _sealed() -> Connection:
    return connect(enable_external_access=False, threads=1)


def scratch() -> Connection:
    """This thread's connection for small jobs. It has no access to files."""
    if not hasattr(_local, "connection"):
        _local.connection = _sealed().cursor()
    connection: Connection = _local.connection
    return connection


def evaluate(
    expressions: Sequence[str], table: pa.Table, parameters: Mapping[str, Any] | None = None
) -> list[pa.ChunkedArray]:
    """Row expressions over `table`, in its order."""
    connection = scratch()
    connection.register("_rows", table)
    try:
        # The line breaks end any trailing comment.
        items = ", ".join(f"(\n{expression}\n) AS c{at}" for at, expression in enumerate(expressions))
        relation = connection.sql(f"SELECT {items} FROM _rows", params=dict(parameters) if parameters else None)
        result = relation.to_arrow_table()
        return list(result.cast(result_schema(relation.types, result.schema)).columns)
    finally:
        connection.unregister("_rows")


def result_schema(types: Sequence[Any], schema: pa.Schema) -> pa.Schema:
    """A result's Arrow schema with JSON marked as such. DuckDB hands it over as plain text."""
    return pa.schema(field.with_type(_mark_json(kind, field.type)) for kind, field in zip(types, schema, strict=True))


def _mark_json(duck: Any, arrow: pa.DataType) -> pa.DataType:
    if "JSON" not in str(duck):
        return arrow
    if pa.types.is_struct(arrow):
        members = zip(duck.children, arrow, strict=True)
        return pa.struct(field.with_type(_mark_json(kind, field.type)) for (_, kind), field in members)
    if pa.types.is_list(arrow):
        return pa.list_(_mark_json(duck.children[0][1], arrow.value_type))
    return JSON if str(duck) == "JSON" else arrow
