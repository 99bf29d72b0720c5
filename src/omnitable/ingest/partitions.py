"""Folders named `column=value`. Spark, DuckDB and Arrow keep a partition's column there, and not in its files."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from omnitable.ingest.formats import DOCUMENT_FORMATS
from omnitable.ingest.formats.base import Block, Input

_FOLDER = re.compile(r"(?:^|/)([^/=]+)=([^/]*)(?=/)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(file: Input) -> dict[str, str]:
    """From the folders below the source named. A document has them in its path already."""
    folders = () if file.format in DOCUMENT_FORMATS else _FOLDER.findall(file.relative)
    return {unquote(name): unquote(value) for name, value in folders if value != _NULL}


def with_partition(block: Block, partition: dict[str, str]) -> Block:
    """Each record gets the partition's values, where it has none of its own."""

    def records() -> list[dict[str, Any]]:
        return [
            record | {name: value for name, value in partition.items() if record.get(name) is None}
            for record in block.records()
        ]

    columns = None if block.columns is None else _filled(block.columns, partition, len(block.positions))
    return replace(block, records=records, columns=columns, raw=block.raw_bytes)


def _filled(columns: dict[str, pa.Array], partition: dict[str, str], length: int) -> dict[str, pa.Array] | None:
    """None if a column would mix kinds."""
    filled = dict(columns)
    for name, value in partition.items():
        own = columns.get(name)
        if own is None or own.null_count == length:
            filled[name] = pa.repeat(value, length)
        elif own.type == pa.string():
            filled[name] = own.fill_null(value)
        elif own.null_count:
            return None
    return filled
