"""Whole rows by id, through the index."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from omnitable.model import names
from omnitable.model.errors import NotFoundError, UsageError
from omnitable.model.state import TableState
from omnitable.model.units import listed
from omnitable.storage import id_index
from omnitable.storage.scan import read_cells
from omnitable.storage.store import Store


class Row(dict[str, Any]):
    """A row by column name. A column that is not ready is left out, and a failed cell is None."""

    #: Columns that are left out.
    not_ready: list[str]
    #: Columns that are None because their feature, or one above it, failed on this row.
    failed: list[str]


def find_row(store: Store, state: TableState, record_id: str) -> int:
    """The number of the visible row with this id, or with the only id that starts this way."""
    prefix = str(record_id).strip().lower()
    if not re.fullmatch("[0-9a-f]{1,32}", prefix):
        raise UsageError(f"{record_id!r} is not an id. A row's {names.ID} is 32 hexadecimal characters.")
    stored = id_index.find_prefix(store, state.index_runs, prefix)
    visible = [(text, row) for text, row in stored if row in state.visible]
    if len(visible) > 1:
        raise NotFoundError(
            f"Several ids start with {prefix}: {listed([text for text, _ in visible], 3)}. Give more of it."
        )
    if not visible:
        raise NotFoundError(f"Table {state.name!r} has no row with id {prefix}{'; it was deleted' if stored else ''}.")
    return visible[0][1]


def get_rows(store: Store, state: TableState, ids: Sequence[str]) -> list[Row]:
    numbers = [find_row(store, state, record_id) for record_id in ids]
    rows = sorted(set(numbers))
    columns = list(state.columns.values())
    cells = [values.to_pylist(maps_as_pydicts="lossy") for values in read_cells(store, state, columns, np.array(rows))]
    found = {}
    for number, values in zip(rows, zip(*cells, strict=True), strict=True):
        row = found[number] = Row(zip((column.name for column in columns), values, strict=True))
        row.not_ready, row.failed = [], []
        for version in state.features.values():
            if number not in state.done(version):
                row.not_ready += version.spec.columns
            elif number in state.spoiled(version):
                row.failed += version.spec.columns
        for name in row.not_ready:
            del row[name]
    return [found[number] for number in numbers]
