"""The `ingest` command."""

from typing import Any

import click

from omnitable.cli.common import (
    command_line,
    json_option,
    label_option,
    note,
    pairs,
    say,
    say_json,
    workers_option,
    workspace,
)
from omnitable.model.units import counted, listed


@click.command()
@click.argument("table")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--batch", metavar="NAME", help="The batch's name. Default: after its source.")
@click.option(
    "--map", multiple=True, callback=pairs, metavar="FIELD=COLUMN", help="Rename a field, or lift a nested one."
)
@click.option("--format", help="The files' format, where their names do not tell.")
@label_option
@click.option("--key", multiple=True, metavar="COLUMN", help="Make ids from these columns only.")
@click.option("--keep-duplicates", is_flag=True, help="Give every record an id of its own.")
@click.option("--strict", is_flag=True, help="Commit nothing if any record is rejected.")
@click.option("--skip-bad-files", is_flag=True, help="Go on without files that cannot be read.")
@workers_option
@json_option
def ingest(table: str, sources: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Add one batch of rows from files, folders, globs or URLs."""
    report = workspace().table(table).ingest(sources, **options)
    if report.stray_files:
        note(f"Skipped {counted(len(report.stray_files), 'file')} with no data: {listed(report.stray_files)}.")
    if report.held_files:
        note(f"Skipped {counted(len(report.held_files), 'file')} that the table holds: {listed(report.held_files)}.")
    note(*(f"Skipped {file}: {problem}." for file, problem in report.bad_files.items()), *report.notes)
    if report.rejected:
        note("See what was rejected: " + command_line("sql", "SELECT file, line, reason FROM sys.rejects"))
    if as_json:
        say_json(report)
    elif report.batch is None:
        say("Nothing new to ingest.")
    else:
        counts = (
            f"{counted(report.rows, 'row')}, {counted(report.duplicates, 'duplicate')}, {report.rejected:,} rejected"
        )
        say(f"Batch {report.batch!r} of {report.table}: {counts}.")


COMMANDS = [ingest]
