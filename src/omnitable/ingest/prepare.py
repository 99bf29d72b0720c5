"""From a block of records to typed columns with ids."""

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from omnitable.ingest import convert, ids
from omnitable.ingest.formats.base import BadFile, Block, Reject, Stretch
from omnitable.ingest.job import MOST_COLUMNS, Job, JobResult, Types, resolve_types
from omnitable.ingest.mapping import Clash, map_columns, map_record
from omnitable.model.types import describe_type, to_mask


class Rows(NamedTuple):
    ids: pa.Array
    positions: pa.Array
    #: By field. A field that the block lacks is left out.
    columns: dict[str, pa.Array]
    rejects: list[Reject]


class Preparer:
    """Prepares a job's blocks, and adds what it sees to the job's result."""

    def __init__(self, job: Job, result: JobResult) -> None:
        self.job, self.result = job, result
        self.types: Types = job.types or {}

    def prepare(self, block: Block, stretch: Stretch) -> Rows:
        job, shape = self.job, self.result.shape
        #: By place in the block.
        refused: dict[int, str] = {}
        columns = block.columns
        if columns is not None and job.mapping:
            columns = map_columns(columns, job.mapping, self.result.matched)
        records = self._mapped(block, refused) if columns is None else None
        if columns is None:
            shape.add_values(records or ())
        else:
            shape.add_columns(columns)
        if len(shape.fields or ()) > MOST_COLUMNS:
            raise BadFile(f"its records have more than {MOST_COLUMNS:,} distinct fields. Nest them under one key")
        if job.types is None:
            self.types = resolve_types(shape, job.held)

        forms = self._forms(columns, records, len(block.positions))
        if keys := job.id_rule.keys:
            for at in np.flatnonzero(to_mask(ids.is_empty(forms))).tolist():
                refused.setdefault(at, f"it has no value for the table's key ({', '.join(keys)})")
        if job.id_rule.keep_duplicates:
            source = stretch.file.source
            forms = ids.with_origin(forms, f"{source.uri}\0{source.stamp}\0{stretch.start}", block.positions)

        typed = {}
        for name in columns if columns is not None else {key: None for record in records or () for key in record}:
            array = None if columns is None else convert.from_array(columns[name], self.types[name])
            if array is None:
                records = self._mapped(block, refused) if records is None else records
                array = self._from_records(records, name, refused)
            typed[name] = array

        rows = Rows(ids.hash_forms(forms), pa.array(block.positions), typed, block.rejects)
        return _without(rows, block, refused) if refused else rows

    def _mapped(self, block: Block, refused: dict[int, str]) -> list[dict[str, Any]]:
        if not self.job.mapping:
            return block.records()
        records = []
        for at, record in enumerate(block.records()):
            try:
                records.append(map_record(record, self.job.mapping, self.result.matched))
            except Clash as clash:
                records.append({})
                refused[at] = str(clash)
        return records

    def _forms(
        self, columns: Mapping[str, pa.Array] | None, records: list[dict[str, Any]] | None, length: int
    ) -> pa.Array:
        keys = self.job.id_rule.keys
        if columns is not None:
            return ids.of_columns({name: array for name, array in columns.items() if not keys or name in keys}, length)
        return ids.of_values(
            [{key: record.get(key) for key in keys} for record in records or ()] if keys else records or ()
        )

    def _from_records(self, records: list[dict[str, Any]], name: str, refused: dict[int, str]) -> pa.Array:
        values, kind = [record.get(name) for record in records], self.types[name]
        array, misfits = convert.from_values(values, kind)
        for at in misfits:
            shown = reprlib.repr(values[at])
            refused.setdefault(at, f"{name} = {shown} does not fit the column's type, {describe_type(kind)[:200]}")
        if misfits and {name: kind} not in self.result.strict_about:
            self.result.strict_about.append({name: kind})
        return array


def _without(rows: Rows, block: Block, refused: Mapping[int, str]) -> Rows:
    places = sorted(refused)
    raws = zip(places, block.raw_bytes(places), strict=True)
    rejects = [Reject(int(block.positions[at]), refused[at], raw) for at, raw in raws]
    keep = np.delete(np.arange(len(block.positions)), places)
    columns = {name: array.take(keep) for name, array in rows.columns.items()}
    return Rows(rows.ids.take(keep), rows.positions.take(keep), columns, sorted(rows.rejects + rejects))
