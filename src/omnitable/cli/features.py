"""Commands that declare and compute features."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from omnitable.backfill.error_limit import DEFAULT_ERROR_RATE
from omnitable.cli.common import (
    command_line,
    json_option,
    note,
    pairs,
    say,
    say_json,
    say_table,
    workers_option,
    workspace,
)
from omnitable.model.display import Count
from omnitable.model.units import counted, listed, show_duration

if TYPE_CHECKING:
    from omnitable.backfill.coordinator import BackfillReport
    from omnitable.features.register import RegisterReport


@click.command()
@click.argument("table")
@click.argument("files", metavar="[FILE.py]...", nargs=-1)
@click.option("--recipe", metavar="NAME", help="A built-in recipe.")
@click.option("--set", "settings", multiple=True, callback=pairs, metavar="KEY=VALUE", help="A setting of the recipe.")
@click.option("--keep-values", multiple=True, metavar="FEATURE", help="Its edit only mends failed rows.")
@json_option
def register(table: str, files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Register the features of a file or a recipe, and say what became stale."""
    report = workspace().table(table).register(*files, **options)
    (say_json if as_json else _say_registered)(report)


def _say_registered(report: RegisterReport) -> None:
    def due(rows: int, name: str) -> str:
        return f"{counted(rows, 'row')} {'stale' if name in report.stale else 'missing'}" if rows else "ready"

    say_table(
        ["feature", "version", "change", "state", "columns"],
        [
            (f.feature, f.version, f.outcome, due(f.rows_to_compute, f.feature), listed(f.columns, 4))
            for f in report.features
        ],
    )
    if waiting := [feature for feature in report.features if feature.rows_to_compute]:
        known = [feature.seconds for feature in waiting if feature.seconds is not None]
        time = show_duration(sum(known))
        estimate = (
            ""
            if not known
            else f" (estimated time: {time}{'' if len(known) == len(waiting) else ', plus the new features'})"
        )
        say(f"\nTo catch up{estimate}: {command_line('backfill', report.table)}")
    if any(feature.outcome == "kept values" for feature in report.features):
        say(f"\nTo mend the failed cells: {command_line('backfill', report.table, '--retry-errors')}")


@click.command()
@click.argument("table")
@click.argument("columns", metavar="[COLUMN]...", nargs=-1)
@click.option("--batch", multiple=True, metavar="NAME", help="Only these batches.")
@click.option("--dry-run", is_flag=True, help="Show what would be reused, computed and fused.")
@click.option("--retry-errors", is_flag=True, help="Run failed cells again, and the cells below them.")
@click.option(
    "--max-error-rate",
    type=click.FloatRange(0, 1),
    default=DEFAULT_ERROR_RATE,
    show_default=True,
    help="Stop when a feature fails on more than this share of its rows. 1 never stops.",
)
@workers_option
@json_option
def backfill(table: str, columns: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Compute what is missing: the named columns and what they need, or all features."""
    _say_backfilled(workspace().table(table).backfill(columns, **options), as_json)


def _say_backfilled(report: BackfillReport, as_json: bool) -> None:
    if as_json:
        say_json(report)
    elif not report.computed:
        say("Nothing to compute.")
    elif report.dry_run:
        names = dict.fromkeys([*report.reused, *report.computed])
        rows = [(name, Count(report.reused.get(name, 0)), Count(report.computed.get(name, 0))) for name in names]
        say_table(["feature", "rows reused", "rows to compute"], rows)
        say(f"\nFused into one scan of {listed(report.reads) or 'no column'}: {', '.join(report.fused)}.")
    else:
        rows = [(name, Count(rows), Count(report.failed.get(name, 0))) for name, rows in report.computed.items()]
        say_table(["feature", "computed", "failed"], rows)
    if failed := sum(report.failed.values()):
        note(f"{counted(failed, 'cell')} failed. See why: {command_line('errors', report.table)}")


COMMANDS = [register, backfill]
