import itertools

import pytest

import omnitable as ot
from omnitable.ingest import limits


class Ingested:
    """An ingest's report, with the table that it made."""

    def __init__(self, ws, report):
        self.ws, self.report, self.name = ws, report, report.table

    def _select(self, columns):
        return self.ws.sql(f"SELECT {columns} FROM {self.name}").to_arrow()

    @property
    def table(self):
        return self._select("COLUMNS(lambda name: NOT starts_with(name, '_ai_'))")

    @property
    def rows(self):
        return self.table.to_pylist()

    @property
    def ids(self):
        return self._select("_ai_unique_id_")[0].to_pylist()

    @property
    def positions(self):
        return self._select("_ai_source_position_")[0].to_pylist()

    @property
    def rejects(self):
        query = "SELECT line, reason, raw FROM sys.rejects WHERE table_name = ?"
        return [tuple(row.values()) for row in self.ws.sql(query, [self.name]).to_arrow().to_pylist()]

    @property
    def counts(self):
        return self.report.rows, self.report.duplicates, self.report.rejected

    @property
    def notes(self):
        return " ".join(self.report.notes)


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, and returns its path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def ingest(ws):
    """Ingests, in this process, into a new table or the one named."""
    numbers = itertools.count()

    def run(*sources, into=None, **options):
        return Ingested(ws, ws.table(into or f"t{next(numbers)}").ingest(*sources, **{"workers": 1} | options))

    return run


@pytest.fixture
def refusal(ws, ingest):
    """The message of an ingest that has to fail and commit nothing."""

    def run(*sources, **options):
        before = ws.tables() and ws.history()
        with pytest.raises(ot.OmniTableError) as caught:
            ingest(*sources, **options)
        assert (ws.tables() and ws.history()) == before
        return str(caught.value)

    return run


@pytest.fixture
def tiny(monkeypatch):
    """Sizes at which a few records take every path that a large file takes."""

    def shrink(block=64, stretch=600):
        monkeypatch.setattr(limits, "BLOCK_BYTES", block)
        monkeypatch.setattr(limits, "LEAST_BLOCK_BYTES", block // 4)
        monkeypatch.setattr(limits, "STRETCH_BYTES", stretch)
        monkeypatch.setattr(limits, "SEGMENT_BYTES", stretch)
        monkeypatch.setattr("omnitable.ingest.formats.delimited.LEAST_FAST_BYTES", 0)

    return shrink


@pytest.fixture(params=["whole", "in pieces"])
def any_size(request, tiny):
    if request.param == "in pieces":
        tiny()
