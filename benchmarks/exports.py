"""The real English files as separate batches, curated, exported, and opened in other tools."""

import json
from pathlib import Path

import click
import duckdb
import pyarrow.dataset

from benchmarks.harness import Context, print_table
from benchmarks.harness.documents import data_files, is_english, text_field, texts_of

QUERY = "SELECT clean_text AS text, _ai_append_name_ AS batch FROM web WHERE rules_ok"
MIN_ENGLISH_SHARE = 0.8


def run(context: Context) -> None:
    workspace = context.fresh("ws")
    batches = []
    for path in filter(_is_english_file, data_files(context.documents)):
        mapping = [] if text_field(path) == "text" else ["--map", f"{text_field(path)}=text"]
        report = context.omnitable(workspace, "ingest", "web", path, *mapping, "--json").json()
        batches.append([report[key] for key in ("batch", "rows", "duplicates", "rejected")])
    print_table("Ingested.", ["batch", "rows", "duplicates", "rejected"], batches)
    context.omnitable(workspace, "register", "web", "--recipe", "web")
    context.omnitable(workspace, "backfill", "web", "rules_ok", "clean_text")
    lines = context.omnitable(workspace, "sql", QUERY, "--json").output.split("\n")
    expected = [json.loads(line)["text"] for line in lines if line]
    opened = []
    for form, reader in [("parquet", "parquet"), ("jsonl", "json")]:
        folder = context.fresh(form)
        context.omnitable(workspace, "export", QUERY, folder, "--format", form)
        texts = {
            "pyarrow": pyarrow.dataset.dataset(folder / "data", format=reader).to_table()["text"].to_pylist(),
            "DuckDB": [row[0] for row in duckdb.execute(f"FROM read_{reader}(?)", [f"{folder}/data/*"]).fetchall()],
            "datasets": context.peer("datasets", "exports_datasets.py", folder).json(),
        }
        for tool, found in texts.items():
            if found != expected:
                raise click.ClickException(f"{tool} read other texts from the {form} export than the query gives.")
            opened.append([form, tool, len(found)])
    print_table("Each tool read the query's texts, in order.", ["format", "tool", "rows"], opened)


def _is_english_file(path: Path) -> bool:
    verdicts = [is_english(text) for text in texts_of(path)]
    return sum(verdicts) > MIN_ENGLISH_SHARE * len(verdicts)
