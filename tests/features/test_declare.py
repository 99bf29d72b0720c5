import datetime
import functools
import sys
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import column

import omnitable as ot


@ot.feature
def tidy(text: str) -> str:
    """Collapses white space."""
    return " ".join(text.split())


@dataclass
class Counts:
    n_words: int
    n_digits: int


@ot.feature(timeout=5, memory="500MB")
def counts(tidy: str) -> Counts:
    return Counts(len(tidy.split()), sum(c.isdigit() for c in tidy))


@ot.feature(batch=True, returns=pa.int64())
def n_chars(tidy: pa.Array) -> pa.Array:
    return pc.utf8_length(tidy)


long_enough = ot.sql_feature("long_enough", "n_words >= 2")


@ot.feature(name="quality", where="long_enough", device="auto")
class Quality:
    def __init__(self) -> None:
        self.weight = 0.5

    def __call__(self, tidy: str) -> float:
        return len(tidy) * self.weight


@pytest.fixture
def web(ws, jsonl):
    table = ws.table("web")
    table.ingest(jsonl([{"text": " a  b1 ", "lang": "en"}, {"text": "é"}, {"text": None, "lang": "de"}]))
    return table


def test_the_four_forms_work_together(ws, web):
    web.register(Quality, long_enough, n_chars, counts, tidy)
    web.backfill()
    assert ws.sql("SELECT tidy, n_words, n_digits, n_chars, long_enough, quality FROM web").to_pylist() == [
        {"tidy": "a b1", "n_words": 2, "n_digits": 1, "n_chars": 4, "long_enough": True, "quality": 2.0},
        {"tidy": "é", "n_words": 1, "n_digits": 0, "n_chars": 1, "long_enough": False, "quality": None},
        dict.fromkeys(["tidy", "n_words", "n_digits", "n_chars", "long_enough", "quality"]),
    ]
    assert len(web.errors()) == 0


def test_a_decorated_function_is_still_plain():
    class Doubled(Quality):
        def __call__(self, tidy):
            return 2 * super().__call__(tidy)

    assert (tidy(" a  b"), tidy.__doc__, Quality()("ab"), Doubled()("ab")) == ("a b", "Collapses white space.", 1, 2)


def test_null_is_passed_only_to_a_parameter_that_takes_it(ws, web):
    @ot.feature
    def strict(text: str, lang: str) -> str:
        return f"{text}/{lang}"

    @ot.feature
    def lenient(text: str, lang: "str | None") -> str:
        return f"{text}/{lang}"

    @ot.feature(batch=True, returns=int)
    def nulls_seen(lang: pa.Array):
        return [lang.null_count] * len(lang)

    web.register(strict, lenient, nulls_seen, ot.sql_feature("filled", "coalesce(lang, '?')"))
    web.backfill()
    assert ws.sql("SELECT strict, lenient, nulls_seen, filled FROM web").to_arrow().to_pydict() == {
        "strict": [" a  b1 /en", None, None],
        "lenient": [" a  b1 /en", "é/None", None],
        "nulls_seen": [0, None, 0],
        "filled": ["en", "?", "de"],
    }


class Span(NamedTuple):
    first: int
    last: int | None


class Tagged(TypedDict):
    tag: Literal["a", "b"]
    spans: list[Span]


def test_return_types(ws, numbers):
    def tagged(n: int) -> Tagged:
        return {"tag": "a", "spans": [Span(n, None)]}

    def vector(n: int) -> list[np.float32]:
        return np.array([n, 0.5], dtype=np.float32)

    def tally(n: int) -> dict[str, int]:
        return {"n": np.int32(n)}

    def day(n: int) -> datetime.date | None:
        return datetime.date(2020, 1, n)

    def not_a_number(n: int) -> float:
        return float("nan")

    def matrix(n):
        return {"wide": np.ones((len(n), 2), dtype=np.float32), "half": n.to_numpy() / 2}

    table = numbers(range(1, 2))
    table.register(list(map(ot.feature, [tagged, vector, tally, day, not_a_number])))
    table.register(
        ot.feature(matrix, batch=True, returns={"wide": pa.list_(pa.float32(), 2), "half": float}, prefix="m_")
    )
    assert table.backfill().failed == {}
    assert ws.sql("SELECT * EXCLUDE (_ai_unique_id_, _ai_append_name_, n) FROM t").to_pylist() == [
        {
            "tag": "a",
            "spans": [{"first": 1, "last": None}],
            "vector": [1.0, 0.5],
            "tally": {"n": 1},
            "day": datetime.date(2020, 1, 1),
            "not_a_number": None,
            "m_wide": [1.0, 1.0],
            "m_half": 0.5,
        }
    ]


def test_inputs_args_defaults_and_other_callables(ws, web):
    def repeat(value: str, times: int = 1, *, sep: str = "") -> str:
        return sep.join([value.strip()] * times)

    def with_optional_input(text: str, scale: int = 10, lang: str | None = None) -> str:
        return f"{scale}{lang}"

    web.register(
        ot.feature(repeat, name="twice", inputs=["lang"], args={"times": 2, "sep": "-"}),
        ot.feature(functools.partial(repeat, times=3), name="thrice", inputs={"value": "lang"}),
        ot.feature(lambda lang: lang.upper(), name="loud", returns=str),
        ot.feature(Quality(), name="instance", inputs=["lang"]),
        ot.feature(with_optional_input),
    )
    web.backfill()
    assert ws.sql("SELECT twice, thrice, loud, instance, with_optional_input FROM web LIMIT 1").to_pylist() == [
        {"twice": "en-en", "thrice": "enenen", "loud": "EN", "instance": 1.0, "with_optional_input": "10en"}
    ]


def test_fused_features_do_not_share_a_list_that_one_changes(ws, jsonl):
    @ot.feature
    def popped(items: list[int]) -> int:
        return items.pop()

    @ot.feature
    def length(items: list[int]) -> int:
        return len(items)

    table = ws.table("t")
    table.ingest(jsonl([{"items": [1, 2]}]))
    table.register(popped, length)
    table.backfill()
    assert ws.sql("SELECT popped, length FROM t").to_pylist() == [{"popped": 2, "length": 2}]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("text.upper() -- a comment", [" A  B1 ", "É", None]),
        ("len([w for w in string_split(TEXT, ' ') if w <> ''])", [2, 1, None]),
        ("'it''s'", ["it's"] * 3),
        ("_ai_append_name_ || _ai_source_position_", ["part01", "part02", "part03"]),
    ],
)
def test_sql_expressions(ws, web, expression, expected):
    web.register(ot.sql_feature("x y", expression))
    web.backfill()
    assert column(ws, 'SELECT "x y" FROM web') == expected


def sql(expression, **options):
    return lambda: [ot.sql_feature("x", expression, **options)]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (sql("length(txet)"), "reads 'txet'.*Did you mean 'text'"),
        (sql("1", where="nope"), "reads 'nope'"),
        (sql("1", where="length(text)"), "not true or false"),
        (sql("x + 1"), "cycle: x -> x"),
        (
            lambda: [ot.sql_feature("a", "b"), ot.sql_feature("b", "c"), ot.sql_feature("c", "a")],
            "cycle: a -> c -> b -> a",
        ),
        (sql("count(*)"), "aggregate count"),
        (sql("geomean(length(text))"), "aggregate"),
        (sql("row_number() OVER ()"), "window"),
        (sql("(SELECT 1)"), "subquery"),
        (sql("random()"), "changes between runs"),
        (sql("now()"), "changes between runs"),
        (sql("unnest([1, 2])"), "several rows"),
        (sql("COLUMNS('t')"), "does not name"),
        (sql("1) FROM web --"), "syntax error"),
        (sql("1 FROM web"), "not a single SQL expression"),
        (sql("1; DROP TABLE web"), "not a single SQL expression"),
        (sql("text + 1"), r"Feature 'x'.*\+"),
        (lambda: [ot.sql_feature("TEXT", "1")], "source column.*name=.*--map"),
        (lambda: [ot.sql_feature("a@2", "1")], "cannot be called"),
        (lambda: [ot.sql_feature("x", "1"), ot.sql_feature("x", "2")], "Two features"),
        (lambda: [tidy, counts, ot.sql_feature("n_words", "1")], "both make the column 'n_words'"),
        (lambda: [ot.feature(lambda text: 1, name="x")], "needs a return type"),
        (lambda: [ot.feature(lambda text: 1, name="x", returns=object)], "no column type for object"),
        (lambda: [ot.feature(lambda: 1, name="x", returns=int)], "has no input"),
        (lambda: [ot.feature(len, timeot=3)], "no option 'timeot'"),
        (lambda: [ot.feature(len, memory="lots")], "not a size"),
        (lambda: [len], "not a feature"),
    ],
)
def test_refusals_name_the_cause_and_change_nothing(ws, web, features, message):
    with pytest.raises(ot.OmniTableError, match=message):
        web.register(*features())
    assert len(ws.history()) == 1


def test_ingest_refuses_a_field_that_a_feature_is_named_after(web, jsonl):
    web.register(tidy)
    with pytest.raises(ot.OmniTableError, match="--map"):
        web.ingest(jsonl([{"text": "x", "Tidy": "y"}]))


def test_a_worker_imports_pandas_only_for_a_feature_that_needs_it(ws, tmp_path, monkeypatch):
    @ot.feature
    def has_pandas(n: int) -> bool:
        return "pandas" in sys.modules

    @ot.feature(batch=True, returns=int)
    def nulls(n):
        import pandas

        return [pa.array(pandas.Series([1.0, float("nan")])).null_count] * len(n)

    @ot.feature
    def nanosecond(time) -> int:
        return time.nanosecond

    pq.write_table(pa.table({"n": [1], "time": pa.array([7], pa.timestamp("ns"))}), tmp_path / "a.parquet")
    table = ws.table("t")
    table.ingest(tmp_path / "a.parquet")
    table.register(has_pandas, nulls, nanosecond)
    for name in ("has_pandas", "nulls", "nanosecond"):
        monkeypatch.setenv("A_NEW_WORKER_FOR", name)
        table.backfill(name)
    assert ws.sql("SELECT has_pandas, nulls, nanosecond FROM t").to_pylist() == [
        {"has_pandas": False, "nulls": 1, "nanosecond": 7}
    ]
