"""Ingest, curate and export in one call, in a table that the demo made for itself."""

import glob
import hashlib
import itertools
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omnitable.demos.sample import sample_pages
from omnitable.governance.funnel import Funnel
from omnitable.ingest.report import IngestReport
from omnitable.model import names
from omnitable.model.display import rows_of
from omnitable.model.errors import IngestError, UsageError, public
from omnitable.model.units import counted
from omnitable.workspace import Workspace

DEMO_WORKSPACE = "omnitable-demo"
#: The label on the demo's batch. Its value stands for the sources as they were.
_LABEL = "omnitable_demo"
#: A column of strings shorter than this, on average, holds names or addresses and not documents.
_LEAST_DOCUMENT = 100


@dataclass
class DemoReport:
    workspace: str
    table: str
    text_column: str
    export: str
    #: Its `kept` rows are the ones exported.
    funnel: Funnel
    notes: list[str]


@public
def demo(
    *sources: str | os.PathLike[str], workspace: str | os.PathLike[str] | None = None, workers: int | None = None
) -> DemoReport:
    """Run the web recipe on `sources`, or on a generated sample, and export what it keeps.

    The workspace is ./omnitable-demo by default, and the export lies beside it. A second run reuses the first's work.
    """
    folder = os.path.expanduser(workspace or DEMO_WORKSPACE)
    with Workspace(folder) as ws:
        paths = [os.fspath(source) for source in sources] or [_write_sample(Path(folder))]
        label = _digest(paths, ws)
        name = _own_table(ws, label)
        table, export = ws.table(name), _export_folder(folder, name)
        ingested = table.ingest(paths, labels={_LABEL: label}, skip_bad_files=True, workers=workers)
        column, text_notes = _find_text(ws, name)
        table.register(recipe="web", settings={} if column == "text" else {"text": column})
        table.backfill("keep", "rules_ok", workers=workers)
        ws.export(f"SELECT {names.ID}, clean_text AS text FROM {name} WHERE keep", export, overwrite=True)
        funnel = table.report(examples=0)
    return DemoReport(folder, name, column, export, funnel, _notes(ingested) + text_notes + funnel.notes)


def _write_sample(folder: Path) -> str:
    path = folder / "demo-sample.jsonl"
    folder.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text("".join(json.dumps(page) + "\n" for page in sample_pages()))
    return str(path)


def _digest(sources: Sequence[str], ws: Workspace) -> str:
    """Changes when a source file is added, removed or edited."""
    facts: list[object] = [source for source in sources if "://" in source]
    for source in sources:
        matches = [source] if os.path.exists(source) else glob.glob(os.path.expanduser(source), recursive=True)
        for top in sorted(Path(match).resolve() for match in matches):
            if top.is_dir() and Path(ws.path).resolve().is_relative_to(top):
                raise UsageError(f"The demo would read its own output, as {ws.path} is in {top}. Move it with -w DIR.")
            for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
                with suppress(OSError):  # Ingest reports what cannot be read.
                    facts.append((str(path), path.stat().st_size, path.stat().st_mtime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _own_table(ws: Workspace, label: str) -> str:
    """The table of an earlier run on these sources, if it holds nothing else. Failing that, a name not in use."""
    taken = {names.fold(name) for name in ws.tables()}
    for number in itertools.count(1):
        name = "demo" if number == 1 else f"demo_{number}"
        if name in taken:
            if {batch.labels.get(_LABEL) for batch in ws.table(name).status().batches} == {label}:
                break
        elif not os.path.lexists(_export_folder(ws.path, name)):
            break
    return name


def _export_folder(workspace: str, table: str) -> str:
    """Beside the workspace, since an export cannot lie inside one."""
    return os.path.join(f"{os.path.abspath(workspace)}-export", table)


def _find_text(ws: Workspace, table: str) -> tuple[str, list[str]]:
    """The column to curate, and notes on the files that keep their text elsewhere."""
    strings = [c.name for c in ws.table(table).status().columns if c.type == "string" and c.feature is None]
    column = next((name for name in strings if names.fold(name) == "text"), None)
    html = next((name for name in strings if names.fold(name) == "html"), None)
    if column is None and html is None:
        if (column := _likeliest_text(ws, table, strings, None)) is None:
            raise IngestError(
                "The files have no field 'text' or 'html', and no other field seems to hold documents. To name one: "
                + names.command(ws.path, "register", table, "--recipe", "web", "--set", "text=COLUMN")
            )
        return column, [f"The files have no field 'text', so the text is taken from {column!r}."]
    read = ", ".join(names.quote(name) for name in (column, html) if name)
    query = f"SELECT {names.SOURCE_FILE}, count(*) FROM {table} GROUP BY 1 HAVING count(coalesce({read})) = 0"
    notes = []
    for file, rows in sorted(_rows(ws, query)):
        other = _likeliest_text(ws, table, strings, file)
        hint = f" Its text seems to be in {other!r}: run the demo on it alone, or ingest it with --map {other}=text."
        notes.append(f"{file} has no 'text', so its {counted(rows, 'row')} count as no_text.{hint if other else ''}")
    return column or "text", notes


def _likeliest_text(ws: Workspace, table: str, strings: Sequence[str], file: str | None) -> str | None:
    """The column with the longest strings, markup aside, in the first rows of one file or of all."""
    if not strings:
        return None
    quoted = [names.quote(name) for name in strings]
    lengths = ", ".join(f"avg(if(ltrim({name}) LIKE '<%', 0, coalesce(strlen({name}), 0)))" for name in quoted)
    where = "" if file is None else f"WHERE {names.SOURCE_FILE} = ?"
    query = f"SELECT {lengths} FROM (SELECT {', '.join(quoted)} FROM {table} {where} LIMIT 100)"
    [means] = _rows(ws, query, None if file is None else [file])
    mean, name = max(zip((mean or 0 for mean in means), strings, strict=True))
    return name if mean >= _LEAST_DOCUMENT else None


def _rows(ws: Workspace, query: str, parameters: Sequence[str] | None = None) -> list[tuple[Any, ...]]:
    return rows_of(ws.sql(query, parameters).to_arrow())


def _notes(report: IngestReport) -> list[str]:
    notes = [f"Skipped {file}: it is not in a known format." for file in report.stray_files]
    notes += [f"Skipped {file}: {problem}." for file, problem in report.bad_files.items()]
    if report.rejected:
        notes.append(f"{counted(report.rejected, 'record')} could not be read: see sys.rejects.")
    if report.duplicates:
        notes.append(f"{counted(report.duplicates, 'record')} repeated an earlier one: see sys.duplicates.")
    return notes
