"""How a CSV or TSV file is laid out, judged from its beginning."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

from omnitable.ingest import limits
from omnitable.ingest.formats.base import BadFile, Input
from omnitable.ingest.formats.headers import Header, Row, find_header, is_blank, usual_width
from omnitable.ingest.formats.streams import text_head
from omnitable.model.units import KB

HEAD_BYTES = 256 * KB
SAMPLE_ROWS = 100
_DELIMITERS = ",;\t|"
_CLOSED = rb'"(?:[^"]++|"")*+"'
#: The last may go on past the beginning of the file that is looked at.
_QUOTED_TSV_CELL = re.compile(rb'(?<![^\t\n])"(?:[^"]++|"")*+(?:"|\Z)')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool
    #: Lines end with a carriage return alone.
    mac_lines: bool = False
    #: A space follows every delimiter.
    spaced: bool = False
    #: The same, with the space outside the quotes: `"a", "b"`.
    padded: bool = False

    def reader(self, text: str, strict: bool = True) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        lines = io.StringIO(text, newline="\n")
        return csv.reader(lines, delimiter=self.delimiter, quoting=quoting, strict=strict, skipinitialspace=self.padded)

    def scan_quotes(self, data: bytes) -> tuple[bool, bool]:
        """Whether `data` ends inside a quoted cell, and whether any such cell goes on after its closing quote."""
        at, irregular = 0, False
        regular, closed = _quote_patterns(self.delimiter, self.padded)
        while self.quoted and (at := data.find(b'"', at)) >= 0:
            run = regular.match(data, at)
            if not run and not (run := closed.match(data, at)):
                return True, irregular
            at, irregular = run.end(), irregular or run.re is closed
        return False, irregular


@cache
def _quote_patterns(delimiter: str, padded: bool) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    edge = re.escape(delimiter.encode()) + rb"\n"
    # A quote opens a cell only at the cell's start. Anywhere else it is a character like any other.
    stray = rb'(?<=[^%b])%b"' % (edge, rb"(?<![%b] )" % edge if padded else b"")
    cell_or_stray = rb"(?:%b|%b(?![^%b\r]))" % (stray, _CLOSED, edge)
    return re.compile(rb'(?:[^"]*+%b)++' % cell_or_stray), re.compile(_CLOSED)


def find_layout(file: Input) -> tuple[Dialect, Header]:
    reading = file.reading
    head = text_head(file, HEAD_BYTES)
    first_break = re.search(rb"\r*\n|\r", re.sub(_CLOSED, b"", head[: 16 * KB]))
    mac_lines = first_break is not None and first_break[0] == b"\r"
    if mac_lines:
        head = head.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    is_whole = len(head) < HEAD_BYTES - 3
    text = head.decode(errors="replace")
    stated = re.match(r'"?sep=([,;\t|])"?\r?\n', text)
    usual = "\t" if file.format == "tsv" else ","
    choices = reading.delimiter or (stated[1] if stated else usual + _DELIMITERS)
    samples = {choice: _sample(text, Dialect(choice, not reading.no_quotes), is_whole) for choice in choices}
    delimiter = max(samples, key=lambda choice: _evidence(samples[choice], choice == usual))
    padded = not reading.no_quotes and reading.header_line != 0 and _is_padded(samples[delimiter])
    dialect = Dialect(delimiter, not reading.no_quotes, mac_lines, padded=padded)
    is_open, irregular = dialect.scan_quotes(head)
    # Tab-separated corpora are mostly written with no quoting at all, and their texts may begin with a quote.
    # A writer that quotes would leave no quote outside a quoted cell.
    has_bare_quotes = dialect.quoted and not padded and delimiter == "\t" and b'"' in _QUOTED_TSV_CELL.sub(b"", head)
    literal_quotes = delimiter == "\t" and (irregular or has_bare_quotes)
    if literal_quotes:
        dialect = Dialect(delimiter, False, mac_lines)
    elif is_open and is_whole:
        raise unclosed_quote()
    rows = _sample(text, dialect, is_whole, reading.header_line or 0)
    header = find_header(rows, reading.header_line)
    later_cells = [cell for _, cells in rows for cell in cells[1:] if cell]
    is_spaced = len(rows) > 1 and reading.header_line != 0 and {cell[0] for cell in later_cells} == {" "}
    if is_spaced or dialect.padded:
        dialect = replace(dialect, spaced=not dialect.padded)
        header.notes["The space after each delimiter was left out"] += 1
    if any("\ufffd" in name for name in header.names) and "\ufffd".encode() not in head:
        raise BadFile("its header is not valid UTF-8. Name the file's encoding with --encoding, such as cp1252")
    if literal_quotes:
        header.notes["The quotes in a tab-separated file do not enclose cells, so they were read as text"] += 1
    return dialect, header


def unclosed_quote() -> BadFile:
    return BadFile("it is cut short, or a quote in it is never closed. If its quotes are just text, pass --no-quotes")


def _sample(text: str, dialect: Dialect, is_whole: bool, extra_rows: int = 0) -> list[Row]:
    reader, rows, line = dialect.reader(text, strict=False), [], 1
    with suppress(csv.Error):
        for cells in islice(reader, SAMPLE_ROWS + extra_rows):
            rows.append((line, cells))
            line = reader.line_num + 1
    return rows if is_whole or len(rows) < 2 else rows[:-1]


def _is_padded(rows: list[Row]) -> bool:
    names = next((cells[1:] for _, cells in rows if len(cells) > 1), [])
    has_quotes = any(cell.startswith(' "') for _, cells in rows for cell in cells[1:])
    return has_quotes and all(name.startswith(" ") for name in names)


def _evidence(rows: list[Row], is_usual: bool) -> tuple[float, int]:
    """How well a delimiter explains the rows: the share that have its usual width, then that width."""
    rows = [row for row in rows if not is_blank(row[1])]
    width = usual_width(rows)
    # Text is full of commas and semicolons, so a delimiter has to divide the header too, or what follows a title.
    has_title = bool(rows) and len(rows[0][1]) != width
    if width < 2 or (has_title and not rows[0][1][0].startswith("sep=") and rows[0][1][0].strip().islower()):
        return (0.5 if is_usual and any(len(cells) > 1 for _, cells in rows[:1]) else 0.0), 0
    return sum(len(cells) == width for _, cells in rows) / len(rows), width
