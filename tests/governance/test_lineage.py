import pytest
from helpers import column

import omnitable as ot

LIMIT = 2


@ot.feature(stage="processed")
def double(n: int) -> int:
    """Twice n."""
    return 2 * n // (n != LIMIT)


@pytest.fixture
def table(numbers):
    table = numbers(range(3), range(3, 6))
    table.register(double, ot.sql_feature("big", "double > 4"), ot.sql_feature('odd"one', "big AND n % 2 = 1"))
    table.backfill(batch="from0")
    table.backfill()
    return table


def test_a_columns_lineage(ws, table, cli, tmp_path):
    ws.export("SELECT n FROM t WHERE big", tmp_path / "out")
    found = cli("lineage", "t", "big", "--json").json
    source, doubled, big = found["columns"]
    assert [(c["name"], c["parents"]) for c in found["columns"]] == [("n", []), ("double", ["n"]), ("big", ["double"])]
    assert source["source_files"] == [str(tmp_path / "part0.jsonl"), str(tmp_path / "part1.jsonl")]
    assert (big["exports"], doubled["exports"], source["exports"]) == ([str(tmp_path / "out")], [], big["exports"])
    made = doubled["feature"]
    assert [(c["run"], c["engine"], c["batches"]) for c in made["computations"]] == [
        (1, "local", ["from0"]),
        (2, "local", ["from3"]),
    ]
    assert "return 2 * n" in made["code"] and "LIMIT = 2" in made["code"]
    assert (made["stage"], made["description"]) == ("processed", "Twice n.")
    assert set(doubled["tiles"]) <= set(column(ws, "SELECT path FROM sys.tiles WHERE 'double@1' IN columns"))


def test_the_graph_as_a_tree_and_as_mermaid(table, cli):
    assert cli("lineage", "t").out.splitlines() == [
        'odd"one (odd"one@1, sql)',
        "├─ big (big@1, sql)",
        "│  └─ double (double@1, row)",
        "│     └─ n (source)",
        "└─ n (source)",
    ]
    diagram = cli("lineage", "t", "--mermaid").out
    assert 'n3["odd#34;one v1"]' in diagram and diagram.count("-->") == 4


def test_a_rows_lineage(ws, table, cli, tmp_path):
    ids = column(ws, "SELECT _ai_unique_id_ FROM t")
    table.register(ot.sql_feature('odd"one', "n % 2 = 1"))
    found = table.lineage(id=ids[4][:10])
    assert (found.id, found.batch, found.file, found.line) == (ids[4], "from3", str(tmp_path / "part1.jsonl"), 2)
    assert [(v.version, v.state, v.run) for v in found.values] == [(1, "computed", 2)] * 2 + [(2, "stale", None)]
    assert [v.state for v in table.lineage("big", id=ids[2]).values] == ["failed", "blocked"]
    assert "part1.jsonl, line 2" in cli("lineage", "t", "--id", ids[4]).out


def test_diff(table, cli):
    assert "only one version" in cli("diff", "t", "double", status=1).err
    table.register(ot.sql_feature("double", "if(n < 4, 2 * n, 100)"))
    assert "backfill t double@1 double@2" in cli("diff", "t", "double", status=1).err
    table.backfill()
    report = table.diff("double")
    assert (report.rows, report.changed, report.old.nulls, report.new.nulls) == (6, 3, 1, 0)
    assert (report.old.statistics["max"], report.new.statistics["mean"]) == (10, 212 / 6)
    assert report.examples.select(["old", "new"]).to_pydict() == {"old": [None, 8, 10], "new": [4, 100, 100]}
    flags = cli("diff", "t", "big@1", "big@2", "--json").json
    assert (flags["changed"], flags["new"]["value_counts"]) == (1, {"true": 3, "false": 3})
    assert "3 of 6 rows changed" in cli("diff", "t", "double", 2, 1).out


def test_snapshots_and_tags(ws, table, cli):
    cli("tag", "before")
    table.register(ot.sql_feature("double", "0"))
    table.delete("n < 5")
    assert column(ws, "SELECT double FROM t", at="before") == [0, 2, None, 6, 8, 10]
    assert cli("sql", "SELECT count(*) AS n FROM t", "--at", 1, "--json").json == {"n": 3}
    assert "names snapshot" in cli("tag", "before", status=1).err
    assert "Did you mean 'before'" in cli("sql", "SELECT 1", "--at", "befor", status=1).err
    assert "no snapshot 99" in cli("sql", "SELECT 1", "--at", 99, status=1).err
    shown = [line.split()[4] for line in cli("history").out.splitlines()[2:]]
    assert shown == ["ingest", "ingest", "register", "backfill", "backfill", "register", "delete"]
    cli("tag", "before", "--remove")
    assert not any(entry.tags for entry in ws.history())


def test_the_system_tables(ws, table, tmp_path):
    (tmp_path / "late.jsonl").write_text('{"n": 1}\nnonsense\n{"n": 9}\n')
    table.ingest(tmp_path / "late.jsonl", labels={"source": "test"})
    ws.export("SELECT n FROM t", tmp_path / "out")
    for query, expected in {
        "concat(rows, duplicates, rejected, labels) FROM sys.batches WHERE name = 'late'": "111{source=test}",
        "type || stage FROM sys.columns WHERE name = 'double'": "int64processed",
        "expression || state || computed FROM sys.features WHERE name = 'big'": "double > 4missing6",
        "state || computed || failed FROM sys.runs WHERE run = 1": "done91",
        "feature || batch FROM sys.errors": "doublefrom0",
        "line || decode(raw) FROM sys.rejects": "2nonsense",
        "batch || line || record FROM sys.duplicates": 'late1{"n":1}',
        "parent || parent_version FROM sys.lineage WHERE column_name = 'big'": "double1",
        "sum(rows)::VARCHAR FROM sys.tiles WHERE 'n' IN columns": "8",
        "summary FROM sys.snapshots WHERE snapshot = 1": "from0: 3 rows",
        "table_name || rows FROM sys.exports": "t7",
    }.items():
        assert column(ws, f"SELECT {query}") == [expected]
