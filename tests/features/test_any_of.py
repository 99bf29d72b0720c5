import pytest
from helpers import column

import omnitable as ot


@ot.feature(any_of={"title": "title", "heading": "Heading"})
def label(n: int, title=None, heading=None) -> str:
    return f"{n} {title} {heading}"


def test_an_input_that_arrives_later_is_read(ws, jsonl):
    table = ws.table("t")
    table.ingest(jsonl([{"n": 1, "title": "a"}, {"n": 2}]))
    table.register(label)
    table.backfill()
    assert column(ws, "SELECT label FROM t") == ["1 a None", None]
    table.ingest(jsonl([{"n": 3, "heading": "b"}, {"n": None, "heading": "c"}]))
    table.backfill()
    assert column(ws, "SELECT label FROM t") == ["1 a None", None, "3 None b", None]
    assert [feature.outcome for feature in table.register(label).features] == ["unchanged"]


def test_a_table_with_none_of_them_is_refused(numbers):
    with pytest.raises(ot.OmniTableError, match="reads any of title, Heading, and the table has none"):
        numbers(range(2)).register(label)
