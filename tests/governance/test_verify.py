import sqlite3
from pathlib import Path

import pytest

import omnitable as ot

pytestmark = pytest.mark.damages_workspace


@pytest.fixture
def table(ws, numbers, tmp_path):
    table = numbers(range(3), range(2, 5))
    (tmp_path / "bad.jsonl").write_text('{"n": 9}\nnonsense\n')
    table.ingest(tmp_path / "bad.jsonl")
    table.register(ot.sql_feature("a", "if(n = 0, error('zero'), n)"), ot.sql_feature("b", "a"))
    table.backfill("a")
    table.backfill("b")
    assert ws.verify().ok
    return table


@pytest.mark.parametrize("folder", ["tiles", "index", "errors", "rejects"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_file_is_named(ws, table, cli, folder, damage):
    path = min(file for file in Path(ws.path, folder).rglob("*") if file.is_file())
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    if damage != "remove":
        path.write_bytes(data if damage == "flip" else data[:-1])
    assert str(path) in cli("verify", status=1).out


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("DELETE FROM tiles WHERE id = (SELECT max(id) FROM tiles)", "has no tile for"),
        ("UPDATE tiles SET stop = stop + 1 WHERE id = (SELECT max(id) FROM tiles)", "other rows or columns"),
        ("DELETE FROM fills WHERE id = 1", "where its input a@1 does not"),
        ("UPDATE fills SET path = NULL", "failed cells and their messages differ"),
        ("DELETE FROM index_runs WHERE id = 1", "id index does not match"),
        ("UPDATE index_runs SET base = 3 - base WHERE id < 3", "id index does not match"),
        ("DELETE FROM hidings", "hidden as duplicates"),
        ("DELETE FROM origins WHERE id = 1", "no source file"),
    ],
)
def test_a_catalog_that_disagrees_with_the_files_is_reported(ws, table, cli, change, problem):
    with sqlite3.connect(ws.path + "/catalog.db") as catalog:
        catalog.execute(change)
    assert problem in cli("verify", status=1).out
