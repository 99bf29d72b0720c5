"""The tables that the query benchmark reads, in OmniTable's form and in its peers'. Each is made once and kept."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import duckdb

import omnitable as ot
from benchmarks.harness import Context
from benchmarks.harness.cache import made_once

ID = "_ai_unique_id_"
SOURCE_COLUMNS = ["id", "url", "source", "text"]
#: Three stages of features, each backfilled apart so that it has files of its own. No value follows the row order.
STAGES = [
    {
        "alpha_share": "hash(url, id, 1) % 10000 / 10000",
        "n_words": "(hash(url, id, 2) % 5000)::INT",
        "line_length": "hash(url, id, 3) % 10000 / 100",
        "rules_ok": "hash(url, id, 4) % 10 < 7",
    },
    {
        "lang": "['en', 'de', 'fr', 'zh', 'ja'][1 + (hash(url, id, 5) % 5)::INT]",
        "lang_score": "hash(url, id, 6) % 10000 / 10000",
        "n_lines": "(hash(url, id, 7) % 100)::INT",
        "keep": "hash(url, id, 8) % 10 < 6",
    },
    {
        "score": "hash(url, id, 9) % 1000000 / 1000000",
        "toxicity": "hash(url, id, 10) % 10000 / 10000",
        "topic": "(hash(url, id, 11) % 100)::INT",
    },
]
GROUPS = [SOURCE_COLUMNS, *map(list, STAGES)]
COLUMNS = ", ".join(column for group in GROUPS for column in group)


def documents(context: Context, size: int) -> Path:
    """A folder with a workspace of `size` bytes of text in 15 columns, `joined.parquet`, and `group0..3.parquet`."""
    corpus = context.corpus(size)

    def make(folder: Path) -> None:
        with ot.connect(folder / "ws") as ws:
            _fill(ws, corpus.folder, STAGES)
            for name, columns in {
                "joined": COLUMNS,
                **{f"group{n}": ", ".join(g) for n, g in enumerate(GROUPS)},
            }.items():
                _copy(ws.sql(f"SELECT {ID}, {columns} FROM web"), folder / f"{name}.parquet")

    return _kept(context, f"documents-{corpus.folder.parent.name}-{corpus.folder.name}", make)


def many_rows(context: Context, rows: int) -> Path:
    """A folder with a workspace of the same 15 columns, where the texts are short."""
    rows = round(rows * context.scale)

    def make(folder: Path) -> None:
        with ot.connect(folder / "ws") as ws:
            _fill(ws, _short_records(context, rows), STAGES)

    return _kept(context, f"rows-{rows}", make)


def many_columns(context: Context, columns: int, rows: int, declared: int = 0) -> Path:
    """A folder with a workspace of the 15 columns and more: `declared` features, never computed, and stored signals."""
    rows = round(rows * context.scale)

    def make(folder: Path) -> None:
        with ot.connect(folder / "ws") as ws:
            _fill(ws, _short_records(context, rows, columns - 15 - declared), STAGES)
            if declared:
                ws.table("web").register([ot.sql_feature(f"rule_{n}", f"score > {n}") for n in range(declared)])
            else:
                _copy(ws.sql("SELECT * EXCLUDE (_ai_append_name_) FROM web"), folder / "joined.parquet")

    return _kept(context, f"columns-{columns}-{declared}-{rows}", make)


def _short_records(context: Context, rows: int, signals: int = 0) -> Path:
    path = context.scratch / "records.parquet"
    extra = "".join(f", hash(range, {n}) % 1000 / 1000 AS signal_{n}" for n in range(signals))
    records = f"""SELECT range AS id, 'https://site' || hash(range) % 5000 || '.example/' || range AS url,
                  'crawl' AS source, 'Record number ' || range AS text {extra} FROM range(?)"""
    duckdb.connect().sql(records, params=[rows]).to_parquet(str(path))
    return path


def _fill(ws: ot.Workspace, source: Path, stages: list[dict[str, str]]) -> None:
    web = ws.table("web")
    web.ingest(source)
    for stage in stages:
        web.register([ot.sql_feature(name, sql) for name, sql in stage.items()])
        web.backfill()


def _copy(result: object, path: Path) -> None:
    duckdb.connect().from_arrow(result).to_parquet(str(path), compression="zstd")


def _kept(context: Context, name: str, make: Callable[[Path], None]) -> Path:
    # A change to how tiles or the catalog are written makes the tables again.
    package = Path(ot.__file__).parent
    code = b"".join((package / path).read_bytes() for path in ("storage/tile_writer.py", "catalog/schema.py"))
    return made_once(context.work / "tables" / f"{name}-{hashlib.sha256(code).hexdigest()[:8]}", make)
