"""Ingest: JSON against DuckDB, other formats against their bare readers, and memory."""

from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import GB, MB, Context, print_ratios, print_table
from benchmarks.harness.cache import made_once


class Workload(NamedTuple):
    #: A function of scripts/ingest_inputs.py.
    kind: str
    #: A reader of scripts/ingest_bare.py.
    peer: str
    corpus_size: int = 500 * MB
    rows: int = 0


WORKLOADS = {
    "web text, one file": Workload("one_file", "duckdb-json"),
    "web text, one gzip file": Workload("gzip", "duckdb-json"),
    "web text, small files": Workload("small_files", "duckdb-json", 100 * MB),
    "web text, one array": Workload("array", "duckdb-json"),
    "short rows": Workload("short_rows", "duckdb-json", 100 * MB, 4_000_000),
    "chats": Workload("chats", "duckdb-json"),
    "tool calls": Workload("tool_calls", "duckdb-json", 100 * MB),
    "Parquet": Workload("parquet", "polars-parquet"),
    "Arrow": Workload("arrow", "pyarrow"),
    "CSV": Workload("delimited", "polars-csv"),
    "xlsx": Workload("workbook", "calamine", 100 * MB),
    "WARC": Workload("warc", "fastwarc"),
    "text files": Workload("text_files", "duckdb-text", 100 * MB),
}
MANY_ROWS = Workload("short_rows", "", 100 * MB, 20_000_000)
LONG_ROWS = Workload("long_rows", "", 100 * MB, 3 * GB // MB)


def run(context: Context) -> None:
    speeds = [compare(context, name, workload) for name, workload in WORKLOADS.items() if context.wants(name)]
    if speeds:
        header = ["input", "MB on disk", "seconds", "peer", "peer's seconds", "times as fast"]
        print_table("From files to a committed batch, whole processes", header, speeds)
    if context.wants("memory, 1 MB rows"):
        peak_memory(context, "1 MB rows", LONG_ROWS)
    if context.wants("memory, many rows"):
        add_small_batch(context, peak_memory(context, "short rows", MANY_ROWS))


def make_input(context: Context, workload: Workload) -> Path:
    corpus, rows = context.corpus(workload.corpus_size).folder, round(workload.rows * context.scale)
    path = context.work / "ingest" / corpus.parent.name / f"{workload.kind}-{rows}-{corpus.name}"
    return made_once(path, lambda folder: context.script("ingest_inputs.py", workload.kind, corpus, folder, rows))


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / MB


def compare(context: Context, name: str, workload: Workload) -> list[object]:
    folder = make_input(context, workload)
    ours, theirs = context.medians(
        {
            f"{name}: OmniTable": lambda: context.omnitable(context.fresh("ws"), "ingest", "t", folder),
            f"{name}: peer": lambda: context.script("ingest_bare.py", workload.peer, folder, context.fresh("copy")),
        }
    ).values()
    return [name, megabytes(folder), ours, workload.peer, theirs, theirs / ours]


def peak_memory(context: Context, name: str, workload: Workload) -> Path:
    folder, workspace = make_input(context, workload), context.fresh("large")
    done = context.omnitable(workspace, "ingest", "t", folder, "--json")
    figures = [done.json()["rows"], megabytes(folder), done.seconds, done.tree_memory / MB]
    print_table(f"Memory on {name}", ["rows", "MB", "seconds", "peak MB, all processes"], [figures])
    return workspace


def add_small_batch(context: Context, large: Path) -> None:
    batches = iter(range(2 * context.repeats))

    def add(workspace: Path) -> float:
        path = context.scratch / f"{next(batches)}.jsonl"
        path.write_text("".join(f'{{"id": {n}, "text": "{path.stem}", "score": 0.5}}\n' for n in range(1000)))
        return context.omnitable(workspace, "ingest", "t", path).seconds

    seconds = context.medians(
        {
            "memory, many rows: an empty table": lambda: add(context.fresh("ws")),
            "memory, many rows: the large table": lambda: add(large),
        }
    )
    print_ratios("Adding 1,000 rows", seconds)
