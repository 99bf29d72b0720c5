"""Arbitrary JSON survives an ingest and an export."""

import decimal
import gzip
import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

SCALARS = [
    st.booleans(),
    st.integers(-5, 5),
    st.integers(-(2**66), 2**66),
    st.floats(allow_nan=False),
    st.text(max_size=6),
    st.text('"\\,[]{}\n\r ', max_size=4),
]
KEYS = st.sampled_from(["a", "b", "c", "A", "", "é.x", "arguments"])
ANYTHING = st.recursive(
    st.one_of(st.none(), *SCALARS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
#: Strategies whose values are alike, as a real column's are. Only those reach Arrow's parser.
REGULAR = st.recursive(
    st.sampled_from([*SCALARS, st.integers(-5, 5) | st.floats(-9, 9)]).map(lambda kind: kind | st.none()),
    lambda inner: (
        inner.map(lambda item: st.lists(item, max_size=3))
        | st.dictionaries(KEYS, inner, max_size=3).map(lambda fields: st.fixed_dictionaries({}, optional=fields))
    ),
    max_leaves=4,
)


@st.composite
def batches(draw):
    regular = st.fixed_dictionaries({"x": draw(REGULAR), "y": draw(REGULAR)})
    records = draw(st.lists(regular, min_size=4, max_size=14))
    for odd in draw(st.lists(st.dictionaries(st.sampled_from("xyz"), ANYTHING), max_size=2)):
        records.insert(draw(st.integers(0, len(records))), odd)
    return [{"at": at, **record} for at, record in enumerate(records)]


def assert_same(given, found, kind, json_is_text):
    """Absent equals null, and a value in a text column is its JSON text."""
    if given is None:
        assert found is None
    elif kind == pa.json_():
        assert json.dumps(json.loads(found) if json_is_text else found) == json.dumps(given)
    elif pa.types.is_struct(kind):
        assert all(value is None for key, value in given.items() if key not in kind.names)
        for field in kind:
            assert_same(given.get(field.name), found[field.name], field.type, json_is_text)
    elif pa.types.is_list(kind):
        for one, other in zip(given, found, strict=True):
            assert_same(one, other, kind.value_type, json_is_text)
    elif kind == pa.string() and not isinstance(given, str):
        assert json.dumps(json.loads(found)) == json.dumps(given)
    else:
        assert found == given and isinstance(found, bool) == isinstance(given, bool)
        assert isinstance(found, str | int | float | decimal.Decimal)


@pytest.mark.parametrize("layout", ["lines", "lines in pieces", "gzip in pieces", "array in pieces"])
def test_round_trip(ws, ingest, save, tiny, tmp_path, layout):
    if "pieces" in layout:
        tiny(block=150, stretch=400)
    numbers = itertools.count()

    @settings(max_examples=8)
    @given(batches(), st.booleans())
    def check(records, ascii_only):
        lines = "".join(json.dumps(record, ensure_ascii=ascii_only) + "\n" for record in records).encode()
        contents = {"gzip": gzip.compress(lines, 0), "array": json.dumps(records, indent=1), "lines": lines}
        done = ingest(save(f"{next(numbers)}.json", contents[layout.split()[0]]))
        assert done.counts == (len(records), 0, 0)
        query = f"SELECT {', '.join(json.dumps(name) for name in done.report.columns)} FROM {done.name}"
        ws.export(query, tmp_path / "parquet", overwrite=True)
        ws.export(query, tmp_path / "jsonl", format="jsonl", overwrite=True)
        table = pq.read_table(tmp_path / "parquet/data")
        assert_same(records, table.to_pylist(), pa.list_(pa.struct(table.schema)), json_is_text=True)
        exported = b"".join(path.read_bytes() for path in sorted(tmp_path.glob("jsonl/data/*")))
        rows = list(map(json.loads, exported.split(b"\n")[:-1]))
        assert_same(records, rows, pa.list_(pa.struct(table.schema)), json_is_text=False)

    check()


def test_ids_and_types_depend_on_neither_order_nor_parser(ingest, jsonl, tiny):
    @settings(max_examples=10)
    @given(batches())
    def check(records):
        halves = jsonl(records[:3]), jsonl(records[3:])
        tiny(block=1 << 20, stretch=1 << 20)
        forward, backward = ingest(*halves), ingest(*reversed(halves), dry_run=True)
        assert forward.report.columns == backward.report.columns
        tiny(block=100, stretch=500)
        assert ingest(*halves).ids == forward.ids

    check()
