"""From a block of records to typed columns with ids."""

import reprlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from omnitable.ingest import convert, ids
from omnitable.ingest.formats.base import Block, Reject
from omnitable.ingest.job import Job, JobResult, Types, resolve_types
from omnitable.ingest.mapping import Clash, map_columns, map_record, untouched
from omnitable.model.rows import Indices
from omnitable.model.types import describe_type, to_mask

#: By place in the block, the reason.
Refused = dict[int, str]
Columns = dict[str, pa.Array]
Records = list[dict[str, Any]]


class Rows(NamedTuple):
    ids: pa.Array
    positions: Indices
    #: The job's stretch that each row is from.
    stretches: Indices
    #: By field. A field that the block lacks is left out.
    columns: dict[str, pa.Array]
    #: Each with its stretch.
    rejects: list[tuple[int, Reject]]

    def counts(self) -> dict[int, int]:
        """How many rows each stretch has."""
        counts = np.bincount(self.stretches)
        return {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}


class Preparer:
    """Prepares a job's blocks, and adds what it sees to the job's result."""

    def __init__(self, job: Job, result: JobResult) -> None:
        self.job, self.result = job, result
        self.types: Types = job.types or {}

    def prepare(self, blocks: Sequence[tuple[int, Block]]) -> Rows:
        """One block of columns, or any number of blocks of records, each given with its stretch."""
        job, shape = self.job, self.result.shape
        counts = [len(block.positions) for _, block in blocks]
        stretches = np.repeat([number for number, _ in blocks], counts)
        positions = np.concatenate([block.positions for _, block in blocks])
        refused: Refused = {}
        records = cache(lambda: self._records(blocks, refused))
        columns, loose = self._mapped(blocks[0][1].columns, records)
        shape.add_columns(columns, 0 if loose else len(positions))
        shape.add_values(loose)
        shape.check_width()
        if job.types is None:
            self.types = resolve_types(shape, job.held)

        forms = self._forms(columns, loose, len(positions))
        if keys := job.id_rule.keys:
            for at in np.flatnonzero(to_mask(ids.is_empty(forms))).tolist():
                refused.setdefault(at, f"it has no value for the table's key ({', '.join(keys)})")
        if job.id_rule.keep_duplicates:
            parts = [job.stretches[number] for number, _ in blocks]
            origins = [f"{part.file.source.uri}\0{part.file.source.stamp}\0{part.start}" for part in parts]
            forms = ids.with_origin(forms, origins, counts, positions)

        typed = {}
        for name in [*columns, *set().union(*loose)]:
            array = convert.from_array(columns[name], self.types[name]) if name in columns else None
            typed[name] = self._from_records(records(), name, refused) if array is None else array

        rejects = [(number, reject) for number, block in blocks for reject in block.rejects]
        rows = Rows(ids.hash_forms(forms), positions, stretches, typed, rejects)
        return _without(rows, blocks, refused) if refused else rows

    def _mapped(self, columns: Columns | None, records: Callable[[], Records]) -> tuple[Columns, Records]:
        """The fields that can stay columns, and so keep their types, and the others as records."""
        if columns is None:
            return {}, records()
        if (mapped := map_columns(columns, self.job.mapping, self.result.matched)) is not None:
            return mapped, []
        kept = untouched(columns, self.job.mapping)
        return kept, [{name: value for name, value in record.items() if name not in kept} for record in records()]

    def _records(self, blocks: Sequence[tuple[int, Block]], refused: Refused) -> Records:
        records = [record for _, block in blocks for record in block.records()]
        for at, record in enumerate(records if self.job.mapping else ()):
            try:
                records[at] = map_record(record, self.job.mapping, self.result.matched)
            except Clash as clash:
                records[at], refused[at] = {}, str(clash)
        return records

    def _forms(self, columns: Columns, loose: Records, length: int) -> pa.Array:
        keys = self.job.id_rule.keys
        if loose and not columns:
            return ids.of_values([{key: record.get(key) for key in keys} for record in loose] if keys else loose)
        fields = columns | {name: [record.get(name) for record in loose] for name in set().union(*loose)}
        return ids.of_columns({name: values for name, values in fields.items() if not keys or name in keys}, length)

    def _from_records(self, records: Records, name: str, refused: Refused) -> pa.Array:
        values, kind = [record.get(name) for record in records], self.types[name]
        array, misfits = convert.from_values(values, kind)
        for at in misfits:
            shown = reprlib.repr(values[at])
            refused.setdefault(at, f"{name} = {shown} does not fit the column's type, {describe_type(kind)[:200]}")
        if misfits and {name: kind} not in self.result.strict_about:
            self.result.strict_about.append({name: kind})
        return array


def _without(rows: Rows, blocks: Sequence[tuple[int, Block]], refused: Refused) -> Rows:
    places = [(number, block, at) for number, block in blocks for at in range(len(block.positions))]
    rejects = list(rows.rejects)
    for place, reason in refused.items():
        number, block, at = places[place]
        rejects.append((number, Reject(int(block.positions[at]), reason, block.raw_bytes(at))))
    keep = np.delete(np.arange(len(places)), list(refused))
    columns = {name: array.take(keep) for name, array in rows.columns.items()}
    return Rows(rows.ids.take(keep), rows.positions[keep], rows.stretches[keep], columns, sorted(rejects))
