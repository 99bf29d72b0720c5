"""Queries give the same answers as DuckDB on one flat copy of the table, however it is tiled."""

import datetime
import math
import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import omnitable as ot
from omnitable.catalog.commit import commit
from omnitable.model import names
from omnitable.model.types import ID_BYTES
from omnitable.query import scan_plan
from omnitable.storage import tile_writer
from omnitable.storage.scan import read_stored

SCHEMA = pa.schema(
    {
        "k": pa.int64(),
        "n": pa.int64(),
        "x": pa.float64(),
        "f": pa.float32(),
        "flag": pa.bool_(),
        "lang": pa.string(),
        "day": pa.date32(),
        "tags": pa.list_(pa.string()),
        "meta": pa.struct({"n": pa.int64(), "site": pa.string()}),
        "text": pa.string(),
    }
)
FEATURES = {"twice": "n * 2", "loud": "upper(text)", "high": "x > 0.5"}


def record(k, rng):
    """Values drift with `k`, so that statistics have something to prune."""
    values = {
        "n": k // 20 + rng.randrange(2),
        "x": rng.choice([math.nan, math.inf, -0.0]) if rng.random() < 0.04 else round(k / 300 + rng.random() / 9, 2),
        "f": (k // 25) / 10,
        "flag": k % 100 < 40,
        "lang": ["de", "en", "05", "zh-Hans-CN", "zh-Hans-TW", "é"][k // 15 % 6],
        "day": datetime.date(2026, 1, 1) + datetime.timedelta(k // 4),
        "tags": ["a", "b", None][: rng.randrange(4)],
        "meta": {"n": rng.randrange(4), "site": rng.choice(["p", None])},
        "text": f"doc {k} " + "word " * rng.randrange(150, 250),
    }
    return {"k": k} | {name: None if rng.random() < 0.06 or 140 <= k < 160 else v for name, v in values.items()}


def retile(table, rng, patch):
    """Lay tiles of random shapes over those that ingest and backfill wrote."""
    state, store = table._state(), table._store
    stored = [column for column in state.columns.values() if column.name != names.BATCH]
    for _ in range(25):
        patch.setattr(tile_writer, "NARROW_GROUP_ROWS", rng.choice([1, 5, 16, 64]))
        start = rng.randrange(state.row_count)
        stop = rng.randint(start + 1, state.row_count)
        types = {c.id: ID_BYTES if c.name == names.ID else c.type for c in rng.sample(stored, rng.randint(1, 7))}
        values = read_stored(store, state.tile_map.within(types, start, stop), types, np.arange(start, stop))
        cells = pa.table({state.all_columns[key].name: values[key] for key in types})
        with commit(table._catalog, "maintain", state.id) as change:
            change.add_tiles(tile_writer.write_tiles(store, cells, list(types), start))


@pytest.fixture(scope="module", params=[1, 2, 3])
def pair(request, tmp_path_factory):
    """A workspace, and a DuckDB database with the rows that it should show."""
    rng, folder = random.Random(request.param), tmp_path_factory.mktemp("differential")
    with pytest.MonkeyPatch.context() as patch, ot.connect(folder / "workspace") as ws:
        patch.setattr(tile_writer, "NARROW_GROUP_ROWS", 8)
        patch.setattr(tile_writer, "WIDE_GROUP_BYTES", 8000)
        patch.setattr(tile_writer, "SMALL_COLUMN_BYTES", 0)
        patch.setattr(scan_plan, "CHUNK_ROWS", [70, 130, 1000][request.param - 1])
        patch.setattr(scan_plan, "FIRST_WINDOWS", (3, 17))
        web, records, expected = ws.table("web"), [record(k, rng) for k in range(300)], []
        cuts = [0, *sorted(rng.sample(range(20, 280), 3)), 300]
        for number, batch in enumerate("abcd"):
            fresh = records[cuts[number] : cuts[number + 1]]
            copies = rng.sample(records[: cuts[1]], 4) if number else []
            pq.write_table(pa.Table.from_pylist(fresh[:3] + copies + fresh[3:], SCHEMA), folder / f"{batch}.parquet")
            web.ingest(folder / f"{batch}.parquet", batch=batch, key="k")
            expected += [{names.BATCH: batch} | row for row in fresh if batch != "c" and row["k"] % 7]
        web.register([ot.sql_feature(name, sql) for name, sql in FEATURES.items()])
        web.backfill(workers=1)
        retile(web, rng, patch)
        web.delete("k % 7 = 0")
        web.delete(batch="c")
        pq.write_table(
            pa.table({"k": range(0, 400, 3), "label": [k % 4 or None for k in range(134)]}), folder / "l.parquet"
        )
        ws.table("labels").ingest(folder / "l.parquet")

        ids = {row["k"]: row[names.ID] for row in ws.sql(f"SELECT k, {names.ID} FROM web").to_pylist()}
        schema = pa.schema([(names.ID, pa.string()), (names.BATCH, pa.string()), *SCHEMA])
        flat = duckdb.connect()
        flat.register("given", pa.Table.from_pylist([row | {names.ID: ids[row["k"]]} for row in expected], schema))
        computed = ", ".join(f"{sql} AS {name}" for name, sql in FEATURES.items())
        flat.execute(f"SET TimeZone = 'UTC'; CREATE TABLE web AS SELECT *, {computed} FROM given")
        flat.execute("CREATE TABLE labels AS FROM read_parquet(?)", [str(folder / "l.parquet")])
        yield ws, flat


def check(pair, query, parameters=None, ordered=False):
    ws, flat = pair
    ours, theirs = ws.sql(query, parameters).to_arrow(), flat.sql(query, params=parameters).to_arrow_table()
    assert ours.schema == theirs.schema
    # As text, since NaN is not equal to itself. DuckDB may give either zero where the two are equal.
    rows = [[repr(row).replace("-0.0", "0.0") for row in table.to_pylist()] for table in (ours, theirs)]
    assert rows[0] == rows[1] if ordered else sorted(rows[0]) == sorted(rows[1])


CONSTANTS = {
    "k": ["-1", "0", "99", "150.5", "299", "'20'", "1e2"],
    "n": ["0", "3", "7", "7.5", "14", "NULL"],
    "twice": ["6", "20"],
    "x": ["0", "0.3", "0.75", "5", "'nan'::DOUBLE", "'inf'", "0.5::DOUBLE"],
    "f": ["0.1", "0.3", "0.7", "0.7::DOUBLE", "1"],
    "lang": ["'de'", "'en'", "'zh-Hans-CN'", "'zh-Hans-TW'", "'é'", "''", "'EN' COLLATE NOCASE"],
    "day": ["'2026-01-20'", "DATE '2026-02-10'", "TIMESTAMP '2026-02-10 12:00:00'"],
    "flag": ["true", "false"],
    "meta.n": ["1", "2"],
    names.BATCH: ["'a'", "'b'", "'c'", "'nowhere'"],
}
OTHER_CONDITIONS = [
    "@flag",
    "NOT @high",
    "@n + @k > 100",
    "len(@tags) > 1",
    "@text LIKE '%1 %'",
    "@lang.upper() = 'EN'",
]


@st.composite
def comparisons(draw):
    name = draw(st.sampled_from(sorted(CONSTANTS)))
    one, other = (draw(st.sampled_from(CONSTANTS[name])) for _ in range(2))
    sign = draw(st.sampled_from(["=", "<", "<=", ">", ">=", "<>", "IS DISTINCT FROM"]))
    forms = [f"@{name} {sign} {one}", f"{one} {sign} @{name}", f"@{name} IS NULL", f"@{name} IS NOT NULL"]
    return draw(st.sampled_from([*forms, f"@{name} BETWEEN {one} AND {other}", f"@{name} IN ({one}, {other})"]))


conditions = st.recursive(
    comparisons() | comparisons() | st.sampled_from(OTHER_CONDITIONS),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "AND", "OR", "AND NOT"]), inner),
    max_leaves=3,
)
#: In each, {0} and {1} are conditions on the table with that number as its alias.
SHAPES = [
    "SELECT * FROM web t0 WHERE {0} -- ordered",
    "SELECT k, loud FROM web t0 WHERE {0} LIMIT 9 OFFSET 2 -- ordered",
    "SELECT k, text FROM web t0 WHERE {0} ORDER BY x DESC, k LIMIT 5 -- ordered",
    "SELECT text, -k AS n FROM web t0 WHERE {0} ORDER BY lang NULLS FIRST, n LIMIT 4 OFFSET 3 -- ordered",
    "SELECT lang, count(*), sum(n), max(x), min(day) FROM web t0 WHERE {0} GROUP BY ALL",
    "SELECT count(*) FROM web t0 WHERE {0}",
    "WITH c AS (FROM web t1 WHERE {1}) SELECT k, text FROM c t0 WHERE {0}",
    "WITH c AS NOT MATERIALIZED (FROM web) SELECT text FROM c t0 WHERE {0} UNION ALL SELECT loud FROM c t1 WHERE {1}",
    "SELECT k, text FROM web t0 WHERE {0} AND k + 1 IN (SELECT k FROM web t1 WHERE {1})",
    "SELECT k, text, rank() OVER (ORDER BY n) FROM web t0 WHERE {0} ORDER BY k LIMIT 6 -- ordered",
    *(
        f"SELECT t0.k, t0.text, t1.loud FROM web t0 {join} JOIN web t1 ON t0.k = t1.k + 2 {clauses}"
        for join in ("INNER", "LEFT", "RIGHT", "FULL")
        for clauses in ("WHERE {0} AND {1}", "AND {0} WHERE {1}")
    ),
    "SELECT k, label, text FROM labels FULL JOIN web t0 USING (k) WHERE {0}",
]


@settings(max_examples=120)
@given(shape=st.sampled_from(SHAPES), one=conditions, other=conditions)
def test_generated_queries(pair, shape, one, other):
    query = shape.format(one.replace("@", "t0."), other.replace("@", "t1."))
    check(pair, query, ordered=query.endswith("ordered"))


PICKED = [
    "FROM web",
    "SELECT lang, upper(lang), list(lang), max(text) FROM web WHERE lang > 'd' OR lang IS NULL GROUP BY lang",
    "SELECT a.lang, count(b.text) FROM web a LEFT JOIN (FROM web WHERE lang = 'en') b USING (lang) GROUP BY ALL",
    "SELECT k FROM web WHERE lang BETWEEN 'ZH' COLLATE NOCASE AND 'ZI'",
    "SELECT web FROM web WHERE n < 3",
    "SELECT #3, #4 FROM web WHERE #4 > 9",
    "SELECT k, greatest(*COLUMNS('^(k|n|twice)$')) AS most, row(*COLUMNS(*))::VARCHAR AS whole FROM web",
    "SELECT k FROM web ORDER BY least(*COLUMNS('^(k|n|twice)$')) DESC, k LIMIT 9",
    "SELECT COLUMNS('^(k|t)') FROM web WHERE COLUMNS('^(k|n)$') > 5",
    "SELECT * EXCLUDE (loud) REPLACE (-n AS n) FROM web ORDER BY n, k LIMIT 3",
    "SELECT text.lower(), meta.site, meta['n'], tags[1] FROM web WHERE meta.n = 1",
    "SELECT text, meta.n FROM web ORDER BY n, k LIMIT 7",
    "SELECT k, text FROM web ORDER BY 1 DESC LIMIT 3",
    "SELECT n, text FROM web ORDER BY ALL LIMIT 3",
    "SELECT k, text, unnest(tags) FROM web ORDER BY k, 3 LIMIT 12",
    "SELECT k, text, unnest([]) FROM web ORDER BY k LIMIT 2",
    "SELECT k, text, count(*) OVER () FROM web ORDER BY k LIMIT 2",
    "SELECT DISTINCT ON (lang) lang, text FROM web ORDER BY lang, k LIMIT 4",
    "SELECT n, max(text) FROM web GROUP BY n ORDER BY n LIMIT 4",
    "SELECT k, text FROM web QUALIFY row_number() OVER (PARTITION BY n ORDER BY k) = 1 ORDER BY k LIMIT 5",
    "SELECT k, text FROM web ORDER BY k LIMIT 5%",
    "SELECT k, text, (SELECT max(k) FROM web) FROM web ORDER BY k LIMIT 2",
    "SELECT k + 1 AS m, text FROM web WHERE m > 200 ORDER BY m LIMIT 2",
    "SELECT -k AS k, text FROM web ORDER BY k + 0 LIMIT 2",
    "SELECT k, text FROM web WHERE CASE WHEN lang = '05' THEN lang::INT = 5 ELSE false END",
    "SELECT k, text FROM web WHERE lang = '05' AND TRY_CAST(lang AS INT) = 5",
    "SELECT k, tag FROM web, unnest(tags) u(tag) WHERE n > 10 AND tag = 'b'",
    "SELECT meta.k, web.text FROM web, (SELECT 1 AS k, 2 AS n) meta WHERE meta.n = 2",
    "SELECT k, label FROM labels LEFT JOIN web USING (k) WHERE text IS NULL",
    "SELECT k, text FROM labels RIGHT JOIN web USING (k) WHERE label IS NULL AND k < 50",
    "SELECT k FROM web ANTI JOIN labels USING (k) WHERE n > 5",
    "SELECT a.k, b.text FROM web a ASOF JOIN web b ON a.k > b.k WHERE b.n = 3",
    "SELECT a.k, b.text FROM web a POSITIONAL JOIN web b WHERE b.n = 3",
    "SELECT k, text FROM web a WHERE n = 2 AND EXISTS (FROM web b WHERE b.k = a.k + 100 AND flag)",
    "WITH web AS (SELECT 1 AS k) SELECT k FROM web WHERE k = 1",
    "WITH c AS (SELECT k, n FROM web) SELECT count(*) FROM c a, c b WHERE a.n = 1 AND b.n = 9",
    "WITH RECURSIVE r(k) AS (SELECT 1 UNION SELECT web.k FROM r JOIN web ON web.k = r.k + 1) FROM r",
    "SELECT a FROM web t(id, batch, a) WHERE a < 9",
    "PIVOT (SELECT lang, flag, n FROM web) ON flag USING sum(n)",
    "UNPIVOT (SELECT k, n, twice FROM web WHERE k < 9) ON n, twice",
    "SELECT count(*), (SELECT count(*) FROM query_table('web')) FROM web WHERE _ai_append_name_ = 'a'",
    "SELECT count(*), (SELECT sum(count) FROM histogram_values('web', lang)) FROM web WHERE _ai_append_name_ = 'a'",
    "SELECT count(*) FROM query('SELECT k FROM web WHERE lang = ''en''')",
    "SELECT count(*) FROM (FROM web USING SAMPLE 10 ROWS)",
    "SELECT count(*) FROM web WHERE k >= 0 USING SAMPLE 10 ROWS",
    "SELECT column_name, column_type FROM (DESCRIBE web)",
    "SELECT column_name, min, count FROM (SUMMARIZE SELECT k, lang FROM web)",
    "SELECT count(*) FROM WEB WHERE \"LANG\" = 'en' AND _ai_append_name_ LIKE '_'",
]


@pytest.mark.parametrize("query", PICKED)
def test_picked_queries(pair, query):
    check(pair, query)


def test_parameters_and_ids(pair):
    ids = [row[0] for row in pair[1].sql(f"SELECT {names.ID} FROM web WHERE k IN (1, 2, 299)").fetchall()]
    check(pair, "SELECT k, text FROM web WHERE n > ? AND lang = ? ORDER BY k DESC LIMIT ?", [2, "en", 3], ordered=True)
    check(pair, "SELECT k, text FROM web WHERE n = $n OR k = $n", {"n": "3"})
    check(pair, "SELECT k, text FROM web WHERE n = $n AND day > $day", {"n": 2.6, "day": datetime.date(2026, 1, 9)})
    check(pair, f"FROM web WHERE {names.ID} = ?", ids[:1])
    check(pair, f"FROM web WHERE {names.ID} IN $ids", {"ids": [*ids, "nothing"]})
    check(pair, f"FROM web WHERE {names.ID} IN ('{ids[0]}', '{ids[1].upper()}', NULL)")
    check(pair, f"FROM web WHERE {names.ID} = '{ids[0].upper()}' COLLATE NOCASE")
    check(pair, f"FROM web WHERE contains('{ids[0]}{ids[1]}', {names.ID})")
    check(pair, f"WITH c AS (FROM web) SELECT k FROM c WHERE {names.ID} IN ('{ids[0]}', '{ids[2]}')")
