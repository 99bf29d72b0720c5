"""What `profile` finds, and how it is shown."""

import html
from dataclasses import dataclass, field
from typing import NamedTuple

from omnitable.model import display
from omnitable.model.display import Count
from omnitable.model.units import counted

QUANTILES = {"p1": 0.01, "p10": 0.1, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p90": 0.9, "p99": 0.99}
#: More profiles than this are shown one to a line.
MOST_IN_FULL = 12

_BAR_WIDTH = 40
_SPARKS = " ▁▂▃▄▅▆▇█"


class Bin(NamedTuple):
    """The values from `low` up to `high`. Only the last bin includes its `high`."""

    low: float
    high: float
    rows: int


@dataclass
class ColumnProfile:
    column: str
    type: str
    #: None where all batches are described together.
    batch: str | None
    rows: int
    nulls: int
    #: What the numbers below describe: "value", "length" (characters, bytes or items), or None where there are none.
    measure: str | None = None
    #: NaN and infinite values, which the numbers leave out.
    non_finite: int = 0
    min: float | str | None = None
    max: float | str | None = None
    mean: float | None = None
    quantiles: dict[str, float] = field(default_factory=dict)
    histogram: list[Bin] = field(default_factory=list)
    #: An estimate. None for long values.
    distinct: int | None = None
    #: The commonest values, as text, with their exact counts.
    top: list[tuple[str, int]] = field(default_factory=list)

    def __str__(self) -> str:
        where = "" if self.batch is None else f" in {self.batch}"
        facts = [counted(self.rows, "row"), f"{self.nulls:,} NULL ({self.nulls / max(1, self.rows):.1%})"]
        facts += [f"{self.non_finite:,} NaN or infinite"] * bool(self.non_finite)
        facts += [f"about {self.distinct:,} distinct"] if self.distinct else []
        lines = [display.printable(f"{self.column} ({self.type}){where}: {', '.join(facts)}")]
        if self.min is not None:
            numbers = {"min": self.min, **self.quantiles, "max": self.max, "mean": self.mean}
            shown = "  ".join(f"{name} {_number(value)}" for name, value in numbers.items() if value is not None)
            lines.append("  " + "length: " * (self.measure == "length") + shown)
        if sum(rows for _, rows in self.top) < self.rows - self.nulls:
            lines += _bars([(f"{_number(low)} to {_number(high)}", rows) for low, high, rows in self.histogram])
        if self.top:
            lines += ["  commonest:", *_bars([(display.cell(value, 40), rows) for value, rows in self.top])]
        return "\n".join(lines)


@dataclass(repr=False)
class Profile:
    table: str
    snapshot: int
    columns: list[ColumnProfile]
    notes: list[str]

    def __getitem__(self, column: str) -> ColumnProfile:
        """The first profile of a column."""
        return {found.column: found for found in reversed(self.columns)}[column]

    def __repr__(self) -> str:
        if len(self.columns) <= MOST_IN_FULL:
            return "\n\n".join(map(str, self.columns))
        by_batch = any(found.batch is not None for found in self.columns)
        header = ["column", *["batch"] * by_batch, "nulls", "of", "min", "median", "max", "histogram", "commonest"]
        rows = [
            [found.column, *[found.batch] * by_batch, Count(found.nulls), found.measure or "", *_summary(found)]
            for found in self.columns
        ]
        return display.text_table(header, rows)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _summary(found: ColumnProfile) -> list[str]:
    most = max((rows for _, _, rows in found.histogram), default=0)
    spark = "".join(_SPARKS[-(-rows * 8 // most)] for _, _, rows in found.histogram)
    top = f"{display.cell(found.top[0][0], 24)} ({found.top[0][1] / found.rows:.0%})" if found.top else ""
    return [*map(_number, (found.min, found.quantiles.get("p50"), found.max)), spark, top]


def _number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _bars(counts: list[tuple[str, int]]) -> list[str]:
    most, width = max((rows for _, rows in counts), default=0), max((len(label) for label, _ in counts), default=0)
    return [
        f"  {label:>{width}}  {rows:>{len(f'{most:,}')},}  {'█' * -(-rows * _BAR_WIDTH // most)}".rstrip()
        for label, rows in counts
    ]
