"""Results as Markdown tables on standard output, and progress on standard error."""

from collections.abc import Iterable, Mapping, Sequence

import click


def note(text: str) -> None:
    click.echo(text, err=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    click.echo(f"\n{title}\n")
    for line in lines:
        click.echo("| " + " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)) + " |")


def print_ratios(title: str, seconds: Mapping[str, float], size: int | None = None) -> None:
    """Each case's time as a multiple of the first one's, with MB/s if the bytes they all worked on are given."""
    if not seconds:
        return
    first, first_seconds = next(iter(seconds.items()))
    print_table(
        title,
        ["case", "seconds", *(["MB/s"] if size else []), f"time against {first}"],
        [
            [name, time, *([size / 1e6 / time] if size else []), f"{time / first_seconds:,.2f}x"]
            for name, time in seconds.items()
        ],
    )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
