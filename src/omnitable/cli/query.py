"""Commands that read rows."""

from typing import Any

import click

from omnitable.cli.common import json_option, label_option, note, say, say_json, say_json_rows, say_table, workspace
from omnitable.model import display
from omnitable.model.units import counted, listed, show_size

at_option = click.option("--at", metavar="SNAPSHOT", help="Read as of a snapshot or a tag.")
missing_option = click.option(
    "--missing",
    type=click.Choice(["error", "skip", "null"]),
    default="error",
    help="Where a feature is not ready: fail (the default), skip those batches, or read NULL.",
)


@click.command()
@click.argument("query")
@at_option
@missing_option
@click.option("--explain", is_flag=True, help="Show what would be read, and read nothing.")
@click.option("--max-rows", type=click.IntRange(0), default=100, show_default=True, help="Rows to show without --json.")
@json_option
def sql(query: str, explain: bool, max_rows: int, as_json: bool, **options: Any) -> None:
    """Run a read-only query, in DuckDB's dialect."""
    if explain:
        scans = workspace().explain(query, **options)
        if as_json:
            say_json({"scans": scans})
        elif scans:
            say_table(list(scans[0]), [list(scan.values()) for scan in scans])
        return
    result = workspace().sql(query, **options)
    if as_json:
        say_json_rows(result.to_batches())
        return
    table, more = result.head(max_rows)
    say_table(table.column_names, display.rows_of(table))
    if more:
        note(f"Only the first {counted(max_rows, 'row')} are shown. Use --max-rows, or --json for all.")


@click.command()
@click.argument("table")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@json_option
def get(table: str, ids: tuple[str, ...], as_json: bool) -> None:
    """Print a whole row, by its id or an unambiguous start of it."""
    for row in workspace().table(table).get_many(ids):
        if as_json:
            say_json(row)
        else:
            for name, value in row.items():
                say(f"{name}: {'NULL (failed)' if name in row.failed else 'NULL' if value is None else value}")
        if row.not_ready:
            note(f"Not computed yet, and left out: {listed(row.not_ready)}.")
        if row.failed:
            note(f"NULL because of a failed cell: {listed(row.failed)}.")


@click.command()
@click.argument("query")
@click.argument("directory", metavar="DIR")
@click.option("--format", type=click.Choice(["parquet", "jsonl"]), default="parquet", show_default=True)
@click.option("--compression", help="zstd (Parquet's default), gzip, snappy, or none (JSONL's default).")
@click.option("--shard-size", default="64MB", show_default=True, help="Data in each file, before compression.")
@label_option
@click.option("--overwrite", is_flag=True, help="Replace an earlier export in DIR.")
@at_option
@missing_option
@json_option
def export(query: str, directory: str, as_json: bool, **options: Any) -> None:
    """Write a query's result as a dataset, all or nothing."""
    report = workspace().export(query, directory, **options)
    note(*report.notes)
    if as_json:
        say_json(report)
    else:
        say(
            f"Exported {counted(report.rows, 'row')} to {directory}: "
            f"{counted(report.shards, 'shard')}, {show_size(report.bytes)}."
        )


COMMANDS = [sql, get, export]
