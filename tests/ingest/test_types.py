import itertools
import json

import pytest

FILLER = 40


def test_types_come_from_every_row_at_any_depth(ingest, jsonl, any_size):
    early = [{"n": n, "m": {"tags": [], "by": None, "x": n}} for n in range(FILLER)]
    late = {"n": "unknown", "m": {"tags": [{"k": "v"}], "by": "me", "x": 0.5, "new": True}, "note": "late"}
    done = ingest(jsonl([*early, late]))
    assert done.report.columns == {
        "n": "string",
        "m": "struct<tags: list<struct<k: string>>, by: string, x: double, new: bool>",
        "note": "string",
    }
    assert done.rows[7] == {"n": "7", "m": {"tags": [], "by": None, "x": 7.0, "new": None}, "note": None}
    assert done.rows[-1] == late
    assert "n is text" in done.notes


def test_types_do_not_depend_on_the_order_of_files(ingest, jsonl):
    records = [{"a": 1, "m": {"x": 1}}, {"a": 0.5, "m": {"y": [None]}, "b": 1}, {"b": "x", "m": {"y": [2], "x": None}}]
    files = [jsonl([record]) for record in records]
    found = [ingest(*order).report.columns for order in itertools.permutations(files)]
    assert all(columns == found[0] for columns in found)


@pytest.mark.parametrize(
    ("last", "kind"),
    [(2**63 - 1, "int64"), (2**64 + 1, "decimal128(38, 0)"), (-(10**37), "decimal128(38, 0)"), (10**45 + 1, "string")],
)
def test_large_integers_stay_exact(ingest, jsonl, any_size, last, kind):
    done = ingest(jsonl([{"n": n} for n in [*range(FILLER), last]]))
    assert done.report.columns == {"n": kind}
    assert [int(row["n"]) for row in done.rows] == [*range(FILLER), last]


@pytest.mark.parametrize("step", [1, -1])
def test_an_integer_that_a_float_would_round_makes_the_column_text(ingest, jsonl, any_size, step):
    values = [*(n + 0.5 for n in range(FILLER)), 2**53 + 1][::step]
    assert ingest(jsonl([{"m": {"n": [n]}} for n in values])).rows == [{"m": {"n": [str(n)]}} for n in values]


def test_empty_and_irregular_objects_are_json(ingest, jsonl, any_size):
    records = [{"empty": {}, "by_word": {f"w{n}": n}, "call": {"arguments": {"n": n}}} for n in range(FILLER)]
    done = ingest(jsonl(records))
    assert done.report.columns == {"empty": "json", "by_word": "json", "call": "struct<arguments: json>"}
    assert [json.loads(row["by_word"]) for row in done.rows] == [record["by_word"] for record in records]
    assert "by_word has no regular fields" in done.notes


def test_objects_that_are_always_empty_stay_so(ingest, jsonl, any_size):
    records = [{"n": n, "m": {"attributes": {} if n % 3 else None}} for n in range(FILLER)]
    assert [row["m"]["attributes"] for row in ingest(jsonl(records)).rows] == [
        "{}" if n % 3 else None for n in range(FILLER)
    ]


def test_a_later_batch_widens_columns(ingest, jsonl):
    ingest(jsonl([{"n": 1, "none": None, "m": {"a": [1]}}]), into="t")
    done = ingest(jsonl([{"n": 0.5, "none": "x", "m": {"a": [0.5], "b": {"c": 1}}, "new": 1}]), into="t")
    assert done.rows[0] == {"n": 1.0, "none": None, "m": {"a": [1.0], "b": None}, "new": None}
    assert "widens" in done.notes


@pytest.mark.parametrize(
    ("first", "misfit"),
    [(1, "x"), (1, True), (2**53 + 1, 0.5), (0.5, 2**53 + 1), ([1], 1), ([1], ["x"]), ({"a": 1}, {"a": [1]})],
)
def test_a_later_record_that_does_not_fit_is_rejected(ingest, jsonl, any_size, first, misfit):
    ingest(jsonl([{"v": first}]), into="t")
    done = ingest(jsonl([*({"v": first, "at": at} for at in range(12)), {"v": misfit}]), into="t")
    assert done.counts == (12, 0, 1)
    [(line, reason, raw)] = done.rejects
    assert (line, json.loads(raw)) == (13, {"v": misfit}) and "does not fit" in reason
    assert all(row["v"] == first for row in done.rows)


def test_any_field_name_works(ingest, jsonl, any_size):
    names = ["", "a.b", 'q"uote', "it's", "select", "[]", "名", " ", "nul\0"]
    done = ingest(jsonl([dict.fromkeys(names, n) for n in range(5)]))
    assert [list(row.values()) for row in done.rows] == [[n] * len(names) for n in range(5)]


def test_names_that_differ_in_case_get_a_lasting_suffix(ingest, jsonl):
    first = ingest(jsonl([{"text": "lower", "Text": "upper", "m": {"k": 1, "K": 2}}]), into="t")
    assert "'Text' is the column 'Text_2'" in first.notes
    assert ingest(jsonl([{"Text": "again"}]), into="t").rows == [
        {"text": "lower", "Text_2": "upper", "m": '{"k": 1, "K": 2}'},
        {"text": None, "Text_2": "again", "m": None},
    ]


def test_map_renames_and_lifts_so_that_sources_meet(ingest, jsonl, any_size):
    nested = jsonl([{"doc": {"body": f"t{n}"}, "m": {"lang": "en", "n": n}} for n in range(12)])
    flat = jsonl([{"content": f"t{n}", "lang": "en", "m": {"n": n}} for n in range(11, 24)])
    done = ingest(nested, flat, map={"doc.body": "text", "content": "text", "m.lang": "lang"})
    assert done.counts == (24, 1, 0)
    assert done.rows == [{"m": {"n": n}, "text": f"t{n}", "lang": "en"} for n in range(24)]


def test_map_swaps_and_never_overwrites(ingest, refusal, jsonl):
    assert ingest(jsonl([{"a": 1, "b": "x"}]), map={"a": "b", "b": "a"}).rows == [{"b": 1, "a": "x"}]
    done = ingest(jsonl([{"a": 1}, {"b": 2}, {"a": 3, "b": 4}]), map={"a": "b"})
    assert done.rows == [{"b": 1}, {"b": 2}] and "already has a value" in done.rejects[0][1]
    assert "Did you mean 'body'" in refusal(jsonl([{"body": "x"}]), map={"bdoy": "text"})


def test_map_accepts_a_record_that_has_the_same_value_in_both_places(ingest, jsonl, any_size):
    records = [{"url": n, "m": {"url": n}} for n in range(FILLER)]
    done = ingest(jsonl([*records, {"url": 1, "m": {"url": True}}]), map={"m.url": "url"})
    assert (done.rows, done.counts) == ([{"url": n} for n in range(FILLER)], (FILLER, 0, 1))


def test_a_map_that_finds_nothing_is_noted_where_its_column_is_filled(ingest, jsonl):
    assert "no record has a field 'bdoy'" in ingest(jsonl([{"text": "a", "body": "b"}]), map={"bdoy": "text"}).notes
