"""Workbooks. Cells keep their types: numbers, dates, booleans and text."""

import datetime
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from omnitable.ingest import limits
from omnitable.ingest.formats.base import BadFile, Block, BlockBuilder, Format, Stretch
from omnitable.ingest.formats.dialect import SAMPLE_ROWS
from omnitable.ingest.formats.headers import find_header
from omnitable.ingest.formats.streams import open_seekable
from omnitable.ingest.shape import EXACT_IN_FLOAT
from omnitable.model.units import MB, listed

BLOCK_CELLS = 50_000
#: Cells beyond column Z.
_FAR_CELL = re.compile(rb'r="([A-Z]{2,3})\d')
_LAST_ROW = re.compile(rb'.* r="[A-Z]*(\d+)"', re.DOTALL)


def read(stretch: Stretch) -> Iterator[Block]:
    reading, start = stretch.file.reading, BlockBuilder()
    with open_seekable(stretch.file) as stream:
        _check_size(stream)
        rows = _rows(CalamineWorkbook.from_filelike(stream), reading.sheet, start.notes)
    sample = rows[: SAMPLE_ROWS + (reading.header_line or 0)]
    texts = [(line, ["" if cell is None else str(_plain(cell)) for cell in row]) for line, row in enumerate(sample, 1)]
    header = find_header(texts, reading.header_line)
    start.notes += header.notes
    start.skipped.update(["title row"] * header.titles)
    yield start.finish(0)
    body = rows[header.line :]
    columns = {
        name: values
        for name, cells in zip(header.names, zip(*body, strict=True), strict=False)
        if (values := _column(cells)).count(None) < len(values) or name not in header.unnamed
    }
    block, first_line = BlockBuilder(), header.line + 1
    for line, cells in enumerate(zip(*columns.values(), strict=True), first_line):
        if any(cell is not None and not (type(cell) is str and not cell.strip()) for cell in cells):
            block.add(line, dict(zip(columns, cells, strict=True)), b"")
        if line % max(1, BLOCK_CELLS // len(columns)) == 0 or line == len(rows):
            full, block = block.finish(line), BlockBuilder()
            full.raw, full.size = None, limits.BLOCK_BYTES
            yield full


def _check_size(stream: IO[bytes]) -> None:
    """The library holds a sheet as a full rectangle, and ends the process if that does not fit in memory."""
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                raise BadFile(f"it unpacks to more than {limits.WORKBOOK_BYTES >> 30} GiB. Save it as CSV")
            for member in archive.infolist():
                if member.filename.startswith("xl/worksheets/") and _area(archive, member) > limits.WORKBOOK_CELLS:
                    raise BadFile(
                        f"a sheet spans more than {limits.WORKBOOK_CELLS:,} cells. Clear its far corner, or save it "
                        "as CSV"
                    )
    stream.seek(0)


def _area(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    width, height, data = 26, 0, b""
    with archive.open(member) as stream:
        while more := stream.read(MB):
            data = data[-32:] + more
            for letters in set(_FAR_CELL.findall(data)):
                width = max(width, sum((code - 64) * 26**power for power, code in enumerate(reversed(letters))))
            if last := _LAST_ROW.match(data):
                height = max(height, int(last[1]))
    return width * height


def _rows(book: CalamineWorkbook, wanted: str | None, notes: Counter[str]) -> list[list[Any]]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is not None and wanted not in book.sheet_names:
        raise BadFile(f"it has no sheet {wanted!r}, but {listed([sheet.name for sheet in sheets])}")
    opened = [book.get_sheet_by_name(s.name, load_merged_cells=False) for s in sheets if wanted in (None, s.name)]
    filled = [sheet for sheet in opened if sheet.start is not None]
    hidden = [sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible and wanted is None]
    notes.update(f"The hidden sheet {s.name!r} was not read (see --sheet)" for s in filled if s.name in hidden)
    filled = [sheet for sheet in filled if sheet.name not in hidden]
    if len(filled) > 1:
        raise BadFile(f"it has several sheets ({listed([sheet.name for sheet in filled])}). Choose with --sheet")
    return filled[0].to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True) if filled else []


def _column(cells: tuple[Any, ...]) -> list[Any]:
    kinds = set(map(type, cells))
    values = list(map(_plain, cells)) if kinds & {float, CellError} else list(cells)
    if kinds >= {datetime.date, datetime.datetime}:  # Midnight comes as a date.
        return [datetime.datetime.combine(v, datetime.time()) if type(v) is datetime.date else v for v in values]
    return values


def _plain(cell: Any) -> Any:
    """A workbook has only floats, and shows whole ones as integers."""
    if type(cell) is float and cell.is_integer() and abs(cell) <= EXACT_IN_FLOAT:
        return int(cell)
    return cell.value if type(cell) is CellError else cell


FORMAT = Format(read)
