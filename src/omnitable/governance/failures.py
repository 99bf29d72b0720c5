"""The cells that are failed now, with their messages."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from omnitable.model import names
from omnitable.model.entries import Version
from omnitable.model.rows import RowSet
from omnitable.model.state import TableState
from omnitable.storage.scan import read_cells
from omnitable.storage.store import Store
from omnitable.storage.tile_reader import read_records

SCHEMA = pa.schema(
    {
        names.ID: pa.string(),
        "feature": pa.string(),
        "kind": pa.string(),
        "message": pa.string(),
        "version": pa.int64(),
        "batch": pa.string(),
        "run": pa.int64(),
        "traceback": pa.string(),
    }
)


def failed_cells(store: Store, state: TableState, versions: Iterable[Version], rows: RowSet | None = None) -> pa.Table:
    """One row for each failed cell of these versions among `rows` (the visible ones by default), in row order."""
    rows = state.visible if rows is None else rows
    waiting: dict[int, RowSet] = defaultdict(RowSet, {v.cells: state.failed(v) & rows for v in versions})
    found = []
    for fill in reversed(state.fills):  # A cell that failed twice is described by its last failure.
        owners = {key: state.versions[key].cells for key in fill.failed if key in state.versions}
        wanted = {key: fill.failed[key] & waiting[owner] for key, owner in owners.items()}
        if fill.errors and any(wanted.values()):
            for record in read_records(store, fill.errors).to_pylist():
                if record["row"] in wanted.get(record["version"], ()):
                    version = state.versions[record["version"]]
                    found.append(record | {"feature": version.name, "version": version.number, "run": fill.run})
            for key, owner in owners.items():
                waiting[owner] -= wanted[key]
    found.sort(key=lambda record: (record["row"], record["feature"]))
    distinct, places = np.unique(np.array([record["row"] for record in found], dtype=np.int64), return_inverse=True)
    ids, batches = read_cells(store, state, [state.id_column, state.column(names.BATCH)], distinct)
    table = pa.Table.from_pylist(found, SCHEMA)
    for name, values in ((names.ID, ids), ("batch", batches)):
        table = table.set_column(SCHEMA.get_field_index(name), name, values.take(places))
    return table
