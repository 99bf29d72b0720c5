import pytest

import omnitable as ot


@ot.feature
def size(text: str) -> int:
    if text == "bad":
        raise ValueError(text)
    return len(text)


REASON = "CASE WHEN size > 8 THEN 'size:long' WHEN text LIKE '%!%' THEN 'loud' END"


@pytest.fixture
def table(ws, jsonl):
    table = ws.table("t")
    texts = {"one": ["fine", "hi!", "yo!", "far too \x1b[2Jlong", "bad", "gone"], "it's": ["gut", "ja!"], "new": ["x"]}
    for batch, code in zip(texts, ("en", "de", "fr"), strict=True):
        table.ingest(jsonl({"text": t, "detected_lang": code, "url": f"u/{t[:2]}"} for t in texts[batch]), batch=batch)
    table.register(size, ot.sql_feature("drop_reason", REASON), ot.sql_feature("keep", "drop_reason IS NULL"))
    table.backfill(batch=["one", "it's"])
    table.delete("text = 'gone'")
    return table


def counts(tally):
    return tally.rows, tally.kept, list(tally.dropped.items()), tally.failed, tally.not_ready


def test_every_row_is_accounted_for(table):
    report = table.report(examples=2)
    assert counts(report) == (8, 2, [("size:long", 1), ("loud", 3)], 1, 1)
    assert {name: counts(tally) for name, tally in report.batches.items()} == {
        "one": (5, 1, [("size:long", 1), ("loud", 2)], 1, 0),
        "it's": (2, 1, [("loud", 1)], 0, 0),
        "new": (1, 0, [], 0, 1),
    }
    assert {code: (tally.rows, tally.kept) for code, tally in report.languages.items()} == {
        "en": (4, 1),
        "de": (2, 1),
        "": (2, 0),
    }
    assert len(report.examples["loud"]) == 2
    for example in report.examples["loud"]:
        row = table.get(example.id)
        assert (row["drop_reason"], row["url"], row["text"]) == ("loud", example.source, example.text)
    assert counts(table.report(batch="it's", examples=0)) == (2, 1, [("loud", 1)], 0, 0)


def test_an_edit_leaves_every_row_not_ready(table):
    table.register(ot.sql_feature("keep", "size > 0"))
    assert counts(table.report()) == (8, 0, [], 0, 8)


def test_keep_alone_is_enough(numbers):
    table = numbers(range(4))
    table.register(ot.sql_feature("keep", "nullif(n, 0) > 1"))
    table.backfill()
    report = table.report()
    assert (counts(report), report.languages) == ((4, 2, [("no reason given", 2)], 0, 0), {})


def test_the_command_prints_the_funnel_and_the_way_on(table, cli):
    shown = cli("report", "t")
    steps = [line.split() for line in shown.out.splitlines()[2:8]]
    assert [step[-1] for step in steps] == ["8", "7", "6", "5", "2", "2"]
    assert "far too \\x1b[2Jlong" in shown.out
    assert "errors t" in shown.err
    assert "backfill t" in shown.err
    assert cli("report", "t", "--json").json["batches"]["one"]["dropped"] == {"size:long": 1, "loud": 2}
    assert "no batch" in cli("report", "t", "--batch", "two", status=1).err


def test_a_table_without_verdicts_is_told_how_to_get_them(numbers, cli):
    numbers(range(2))
    assert "--recipe web" in cli("report", "t", status=1).err
