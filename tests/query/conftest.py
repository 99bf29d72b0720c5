import pytest

import omnitable as ot
from omnitable.storage import tile_reader


@pytest.fixture
def decoded(monkeypatch):
    """The rows decoded so far, by column name. Clear it to start counting again."""
    counts, decode = {}, tile_reader._decode

    def counting(*arguments):
        table = decode(*arguments)
        for name in table.column_names:
            counts[name] = counts.get(name, 0) + len(table)
        return table

    tile_reader.forget_decoded()
    monkeypatch.setattr(tile_reader, "_decode", counting)
    return counts


@pytest.fixture
def half_ready(ws, jsonl):
    """`q` is ready on batch `a`. On `b` it was never computed, and `old` is stale everywhere."""
    web = ws.table("web")
    web.ingest(jsonl([{"n": n, "text": f"T{n}"} for n in range(3)]), batch="a")
    web.register(ot.sql_feature("q", "text || '!'"), ot.sql_feature("old", "n + 100"))
    web.backfill()
    web.ingest(jsonl([{"n": n, "text": f"T{n}"} for n in range(3, 5)]), batch="b")
    web.register(ot.sql_feature("old", "n + 200"))
    return web
