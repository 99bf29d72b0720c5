"""The record of exports."""

import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from omnitable.catalog import schema
from omnitable.catalog.database import Catalog


@dataclass(frozen=True)
class ExportRecord:
    id: int
    time: float
    directory: str
    manifest: dict[str, Any]


def record_export(catalog: Catalog, directory: str, manifest: dict[str, Any]) -> None:
    with catalog.write() as connection:
        connection.execute(schema.exports.insert(), {"time": time.time(), "directory": directory, "manifest": manifest})


def list_exports(catalog: Catalog) -> list[ExportRecord]:
    with catalog.read() as connection:
        return [
            ExportRecord(*row) for row in connection.execute(sa.select(schema.exports).order_by(schema.exports.c.id))
        ]
