import datetime
import decimal
import json
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column

from omnitable.model.errors import NotFoundError, StorageError, UsageError


@pytest.fixture
def web(ws, jsonl):
    web = ws.table("web")
    web.ingest(jsonl([{"n": n, "meta": {"a": n}} for n in range(30)]), batch="a")
    web.ingest(jsonl([{"n": n + 0.5, "meta": {"b": "x"}, "late": True} for n in range(30)]), batch="b")
    return web


def test_one_row_and_many_rows_agree_with_sql_after_widening(ws, web):
    rows = ws.sql("FROM web ORDER BY _ai_unique_id_").to_pylist()
    ids = [row["_ai_unique_id_"] for row in rows]
    assert repr([web.get(key) for key in ids]) == repr(rows)
    assert repr(web.get_many(ids + ids[:2])) == repr(rows + rows[:2])
    assert web.get_many([]) == []


def test_prefixes_and_misses(ws, web):
    ids = sorted(column(ws, "SELECT _ai_unique_id_ FROM web"))
    assert web.get(ids[0][:10].upper())["_ai_unique_id_"] == web.get(ids[0][:20])["_ai_unique_id_"] == ids[0]
    shared = max("0123456789abcdef", key=[key[0] for key in ids].count)
    with pytest.raises(NotFoundError, match="Several ids start"):
        web.get(shared)
    with pytest.raises(NotFoundError, match="no row"):
        web.get("f" * 32)
    with pytest.raises(UsageError, match="not an id"):
        web.get("xyz")
    web.delete(f"_ai_unique_id_ = '{ids[0]}'")
    with pytest.raises(NotFoundError, match="it was deleted"):
        web.get(ids[0])


def test_columns_that_are_not_ready_are_left_out(ws, cli, half_ready):
    ids = column(ws, "SELECT _ai_unique_id_ FROM web WHERE n IN (0, 4)")
    outcome = cli("get", "web", *ids, "--json")
    assert [list(row)[2:] for row in outcome.rows] == [["n", "text", "q"], ["n", "text"]]
    assert "old, q" in outcome.err and "backfill web" in outcome.err
    assert [row.not_ready for row in half_ready.get_many(ids)] == [["old"], ["q", "old"]]


def test_json_follows_the_rules(ws, cli, tmp_path):
    values = {
        "data": [b"\xff\0"],
        "x": [math.nan],
        "inner": [{"xs": [math.inf, 1.5]}],
        "price": [decimal.Decimal("1.50")],
        "count": pa.array([2**64 - 1], pa.uint64()),
        "day": [datetime.date(2026, 1, 2)],
    }
    pq.write_table(pa.table(values), tmp_path / "in.parquet")
    ws.table("t").ingest(tmp_path / "in.parquet")
    out = cli("get", "t", column(ws, "SELECT _ai_unique_id_ FROM t")[0], "--json").out
    row = json.loads(out, parse_constant=pytest.fail)
    assert [row[name] for name in values] == ["/wA=", None, {"xs": [None, 1.5]}, "1.50", 2**64 - 1, "2026-01-02"]
    assert out == cli("sql", "FROM t", "--json").out


@pytest.mark.damages_workspace
def test_a_damaged_index_never_gives_another_row(ws, jsonl):
    web = ws.table("web")
    web.ingest(jsonl([{"n": 0}, {"n": 1}]))
    first = min(column(ws, "SELECT _ai_unique_id_ FROM web"))
    [run] = web._state().index_runs
    with open(web._store.locate(run.file.path), "r+b") as file:
        data = bytearray(file.read())
        data[32] ^= 1  # The first entry's row.
        file.seek(0)
        file.write(data)
    with pytest.raises(StorageError, match="index"):
        web.get(first)


@pytest.mark.damages_workspace
@pytest.mark.parametrize("byte", [0, 7, 16, 32, 33], ids=["key", "key's top", "rest of id", "row", "row past the end"])
def test_a_damaged_index_never_passes_for_a_missing_row(ws, jsonl, byte):
    web = ws.table("web")
    web.ingest(jsonl([{"n": 0}, {"n": 1}]))
    first = min(column(ws, "SELECT _ai_unique_id_ FROM web"))
    path = Path(web._store.locate(web._state().index_runs[0].file.path))
    data = bytearray(path.read_bytes())
    data[byte] ^= 1
    path.write_bytes(data)
    with pytest.raises(StorageError, match="index"):
        web.get(first)
    for source in ("web", "(FROM web)"):
        with pytest.raises(StorageError, match=path.name):
            ws.sql(f"SELECT n FROM {source} WHERE _ai_unique_id_ = '{first}'")
