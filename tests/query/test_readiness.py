"""No query returns a stale or uncomputed value unasked."""

import shlex

import pytest
from helpers import column

import omnitable as ot
from omnitable.catalog.commit import commit
from omnitable.model.errors import NotReadyError
from omnitable.model.rows import RowSet

WAYS_TO_READ = [
    "SELECT {c} FROM web",
    "SELECT n FROM web WHERE {c} IS NULL",
    "SELECT n FROM web ORDER BY {c} LIMIT 1",
    "SELECT COLUMNS('^{c}$') FROM web",
    "SELECT COLUMNS(lambda name: name = '{c}') FROM web",
    "SELECT min(COLUMNS(*)) FROM web",
    "SELECT web FROM web",
    "SELECT to_json(w) FROM web w",
    "SELECT #5, #6 FROM web",
    "SELECT e, f FROM web t(a, b, c, d, e, f)",
    "SELECT {c}.to_json() FROM web",
    "PIVOT web ON {c} USING count(*) GROUP BY n",
    "PIVOT web ON n USING count(*)",
    "UNPIVOT web ON COLUMNS('^{c}$')",
    "SELECT {c} FROM query_table('web')",
    "FROM query('SELECT {c} FROM web')",
    "WITH c AS (FROM web) SELECT {c} FROM c",
    "WITH c AS (FROM web) SELECT text FROM c WHERE {c} IS NOT NULL",
    "SELECT a.n FROM web a JOIN web b USING ({c})",
    "SELECT count(*) FROM web a NATURAL JOIN web b",
    "SELECT *, {c} FROM web",
    "SUMMARIZE SELECT {c} FROM web",
    "SELECT {c} FROM web WHERE _ai_append_name_ = 'a' OR n = 4",
]


def test_every_way_of_reading_a_column_is_checked(ws, half_ready):
    for query in WAYS_TO_READ:
        for name in ("q", "old"):
            with pytest.raises(NotReadyError):
                ws.sql(query.format(c=name)).to_arrow()
                pytest.fail(query.format(c=name))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT q, old FROM web",
        "SELECT old FROM web WHERE _ai_append_name_ = 'b'",
        'SELECT "old@1" FROM web',
        "SELECT web FROM web",
    ],
)
def test_the_printed_command_mends_the_query(cli, half_ready, query):
    message = cli("sql", query, status=1).err
    [command] = [shlex.split(line) for line in message.splitlines() if line.startswith("  omnitable")]
    cli(*command[3:])
    assert all(None not in row.values() for row in cli("sql", query, "--json").rows)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT q FROM web WHERE _ai_append_name_ = 'a'",
        "SELECT q FROM web WHERE _ai_append_name_ NOT LIKE 'b%'",
        "WITH c AS (FROM web) SELECT q FROM c WHERE _ai_append_name_ IN ('a', 'z')",
        "SELECT a.q FROM web a, web b WHERE a._ai_append_name_ = 'a' AND b.n = 4",
    ],
)
def test_only_the_batches_that_are_read_have_to_be_ready(ws, half_ready, query):
    assert sorted(column(ws, query)) == ["T0!", "T1!", "T2!"]


def test_an_older_version_is_read_by_its_number(ws, half_ready):
    assert column(ws, 'SELECT "old@1" FROM web', missing="null") == [100, 101, 102, None, None]


@pytest.mark.parametrize("query", ["FROM web", "SELECT * FROM web ORDER BY ALL", "SELECT w.* FROM web w"])
def test_a_star_leaves_columns_out_and_says_so(cli, half_ready, query):
    outcome = cli("sql", query, "--json")
    assert list(outcome.rows[0]) == ["_ai_unique_id_", "_ai_append_name_", "n", "text"]
    assert "leaves out" in outcome.err and "q, old" in outcome.err


def test_describe_lists_every_column_and_summarize_those_that_are_ready(ws, half_ready):
    assert column(ws, "DESCRIBE web")[2:] == ["n", "text", "q", "old"]
    assert column(ws, "SUMMARIZE web")[2:] == ["n", "text"]


def test_missing_skip_and_null(cli, half_ready):
    skipped = cli("sql", "SELECT q FROM web", "--missing", "skip", "--json")
    assert [row["q"] for row in skipped.rows] == ["T0!", "T1!", "T2!"]
    assert "Skipped batches of web that are not ready: b." in skipped.err
    nulls = cli("sql", "SELECT n FROM web WHERE q IS NULL AND old IS NULL", "--missing", "null", "--json")
    assert nulls.rows == [{"n": 3}, {"n": 4}]
    assert "web.q is not ready on 2 rows" in nulls.err and "web.old is not ready on 5 rows" in nulls.err


def test_a_stored_value_that_no_longer_counts_is_null_even_to_statistics(ws, half_ready):
    state = half_ready._state()
    with commit(half_ready._catalog, "backfill", state.id) as change:
        change.void([state.feature("q")], RowSet([1]))
    assert column(ws, "SELECT n FROM web WHERE q IS NULL", missing="null") == [1, 3, 4]
    assert column(ws, "SELECT n FROM web WHERE q = 'T1!'", missing="null") == []


def test_a_query_counts_the_failed_cells_that_it_depends_on(ws, jsonl):
    @ot.feature
    def inverse(n: int) -> float:
        return 1 / n

    web = ws.table("web")
    web.ingest(jsonl([{"n": n} for n in range(3)]))
    web.register(inverse, ot.sql_feature("below", "inverse + 1"))
    web.backfill(max_error_rate=1, workers=1)
    assert ws.sql("SELECT sum(n) FROM web").notes == []
    [note] = ws.sql("SELECT a.below, b.below FROM web a, web b").notes
    assert note.startswith("web.below is NULL in 1 row because of failed cells")
    row = web.get(column(ws, "SELECT _ai_unique_id_ FROM web")[0])
    assert (row["below"], row.failed) == (None, ["inverse", "below"])


def test_a_result_keeps_its_snapshot(ws, jsonl):
    ws.table("web").ingest(jsonl([{"n": 1}]))
    before = ws.tag("before")
    assert column(ws, "SELECT n FROM web") == [1]
    with ot.connect(ws.path) as other:
        other.table("web").ingest(jsonl([{"n": 2}]))
    assert column(ws, "SELECT n FROM web") == [1, 2]
    assert column(ws, "SELECT n FROM web", at=before) == column(ws, "SELECT n FROM web", at="before") == [1]


LISTED = ["_ai_unique_id_", "_ai_append_name_", "n", "text", "q", "old"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('FROM web WHERE "old@1" = $n', LISTED),
        ('SELECT *, "OLD@1", _ai_source_file_ FROM Web WHERE n + 100 = $n', [*LISTED, "old@1", "_ai_source_file_"]),
        ('SELECT COLUMNS(*) FROM web "A b" WHERE "old@1" = $n', LISTED),
        ('SELECT * EXCLUDE ("old@1", n) FROM web WHERE "old@1" = $n', [*LISTED[:2], *LISTED[3:]]),
        ('SELECT * RENAME ("old@1" AS was) FROM web WHERE "old@1" = $n', [*LISTED, "was"]),
        ('SELECT b.* FROM web a JOIN web b ON a."old@1" = b.n + 100 WHERE a."old@1" = $n', LISTED),
        ('FROM web a JOIN web b USING (n) WHERE a."old@1" = $n', [*LISTED, *LISTED[:2], *LISTED[3:]]),
        ('WITH c AS (SELECT *, "old@1" FROM web) FROM c WHERE "old@1" = $n', [*LISTED, "old@1"]),
    ],
)
def test_a_star_does_not_grow_by_the_columns_that_a_query_names(ws, half_ready, query, expected):
    result = ws.sql(query, {"n": 101}, missing="null").to_arrow()
    assert (result.column_names, result[expected.index("text")].to_pylist()) == (expected, ["T1"])


def test_unpacked_columns_have_to_be_ready(ws, half_ready):
    with pytest.raises(NotReadyError):
        ws.sql("SELECT coalesce(*COLUMNS('^(old|n)$')) FROM web WHERE n = 1")
