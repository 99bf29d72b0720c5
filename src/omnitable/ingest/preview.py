"""A dry run: read the beginning of the data, and write nothing."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from omnitable.ingest import limits
from omnitable.ingest.formats.base import Input, whole_file
from omnitable.ingest.job import Job, JobResult, Loaded, Types
from omnitable.ingest.landing import Columns
from omnitable.ingest.scan import scan
from omnitable.model.types import widen

SAMPLE_ROWS = 5
MOST_FILES = 1000


def sample_job(template: Job, files: Sequence[Input]) -> Job:
    """Files from all through the list, since unlike sources tend to be far apart in it."""
    chosen = files[:: -(-len(files) // MOST_FILES) or 1]
    return replace(template, stretches=tuple(stretch for file in chosen for stretch in whole_file(file)))


def read_beginnings(job: Job) -> Loaded:
    """The result is not `complete` if any file was read only in part."""
    result = JobResult.begin(job)
    for _ in scan(job, result, lambda _: None, most_bytes=limits.STRETCH_BYTES // max(1, len(job.stretches))):
        pass
    return [(job, result)]


def first_rows(job: Job, types: Types, columns: Columns) -> pa.Table:
    tables: list[pa.Table] = []
    for rows, _ in scan(replace(job, types=types), JobResult.begin(job), lambda _: None, most_bytes=0):
        nulls = pa.nulls(len(rows.ids))
        cells = {columns.by_field[n].name: widen(rows.columns.get(n, nulls), kind) for n, kind in types.items()}
        tables.append(pa.table(cells))
        if sum(map(len, tables)) >= SAMPLE_ROWS:
            break
    return pa.concat_tables(tables).slice(0, SAMPLE_ROWS) if tables else pa.table({})
