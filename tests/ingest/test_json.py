import gzip
import json
import math

import pytest

from omnitable.ingest import limits

RECORDS = [{"text": "alpha", "n": 1}, {"text": 'b\\"],{\n', "n": 2}, {"text": "γ\\", "n": 3}]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
LAYOUTS = {
    "lines": "\n".join(LINES) + "\n",
    "no last break": "\n".join(LINES),
    "bom crlf blank": "\ufeff\r\n" + "\r\n \r\n".join(LINES) + "\r\n\r\n",
    "joined with boms": "".join(f"\ufeff{line}\n" for line in LINES),
    "carriage returns": "\r".join(LINES) + "\r",
    "padded": "".join(f"  {line} \t\n" for line in LINES),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented array, bom crlf": "\ufeff" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "item a line": "[" + ",\n".join(LINES) + ",\n]",
    "indented objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows_under_either_name(ingest, save, any_size, layout):
    for name in ("a.json", "a.JSONL"):
        assert ingest(save(name, LAYOUTS[layout])).rows == RECORDS


@pytest.mark.parametrize(
    "text", [json.dumps(RECORDS), "".join(LINES), json.dumps(RECORDS[:1]) + json.dumps(RECORDS[1:])]
)
def test_json_on_one_line(ingest, save, any_size, text):
    done = ingest(save("a.json", text))
    assert (done.rows, done.positions) == (RECORDS, [1, 2, 3])


def test_arrays_and_bare_values_go_in_a_column_named_value(ingest, save):
    assert ingest(save("a.jsonl", "[1, 2]\n")).rows == [{"value": [1, 2]}]
    assert ingest(save("b.json", "[1, 2]\n[3]\n")).rows == [{"value": [1, 2]}, {"value": [3]}]
    assert ingest(save("c.json", '["a", "b"]')).rows == [{"value": "a"}, {"value": "b"}]


BROKEN = {
    b'{"text": "unclosed': "not valid JSON",
    b'{"text": "a"}{"text": "b"}': "Extra data",
    b'{"text": "caf\xe9"}': "not valid UTF-8",
    b'{"text": "a", "text": "b"}': "given twice",
    b'{"text": "a", "x": 1e999}': "out of a float's range",
    b'{"text": ' + b"[" * 300 + b"]" * 300 + b"}": "nested more than",
    b"[" * 5000: "nested more than",
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_bad_line_costs_only_itself_wherever_it_is(ingest, save, any_size, compress):
    lines, expected = [], []
    for raw, reason in BROKEN.items():
        lines += [b'{"text": "row %d", "x": 0.5}' % (len(lines) + n) for n in range(9)] + [b"", raw]
        expected.append((len(lines), reason, raw))
    done = ingest(save("a.jsonl.gz", compress(b"\n".join(lines) + b"\n")))
    assert done.counts == (9 * len(BROKEN), 0, len(BROKEN))
    assert [f"row {line - 1}" for line in done.positions] == done.table["text"].to_pylist()
    for (line, reason, raw), found in zip(expected, done.rejects, strict=True):
        assert (line, raw) == (found[0], found[2]) and reason in found[1]


def test_a_bad_item_of_an_array_costs_only_itself(ingest, save):
    done = ingest(save("a.json", '[{"a": 1}, {"a": oops}, {"a": 1 2}, {"a": 4}, {"a": 5}]'))
    assert done.rows == [{"a": 1}, {"a": 4}, {"a": 5}]
    assert [(line, raw) for line, _, raw in done.rejects] == [(2, b'{"a": oops}'), (3, b'{"a": 1 2}')]


def test_an_array_whose_structure_is_broken_is_refused_by_line(refusal, save, any_size):
    assert "string is not closed on line 3" in refusal(save("a.json", '[\n{"a": "x"},\n{"a": "y},\n{"a": "z"}\n]'))
    assert "closes nothing on line 2" in refusal(save("b.json", '[\n{"a": 1}}]'))


def test_odd_characters_and_numbers_survive_both_parsers(ingest, jsonl, any_size):
    texts = ["before\0after", "one\u2028two\x85three", "1984-01-01", "2001-09-09 01:46:40", "007", "NA", "null", ""]
    numbers = [math.nan, math.inf, -math.inf, 5e-324, 0.1, 1e300, -0.0, 1.5]
    records = [{"at": at, "m": {"t": [t], "x": x}} for at in range(3) for t, x in zip(texts, numbers, strict=True)]
    assert repr(ingest(jsonl(records)).rows) == repr(records)


def test_half_a_surrogate_is_replaced_and_reported(ingest, save, any_size):
    done = ingest(
        save("a.jsonl", '{"t": ["\\ud83d\\ude00"]}\n{"t": ["\\\\ud83d"]}\n' * 5 + '{"t": ["cut \\ud83d here"]}\n')
    )
    assert done.rows == [{"t": ["😀"]}, {"t": ["\\ud83d"]}, {"t": ["cut \ufffd here"]}]
    assert "surrogate" in done.notes


def test_records_inside_one_object(ingest, save):
    items = [{"n": n} for n in range(30)]
    wrapped = save("a.json", json.dumps({"version": 1, "data": {"items": items}, "all": items}, indent=1))
    assert "--records" in ingest(wrapped).notes
    assert ingest(wrapped, records="data.items").rows == items
    keyed = save("b.json", json.dumps({"x": {"n": 1}, "y": {"n": 2}}))
    assert ingest(keyed, records=".").rows == [{"key": "x", "n": 1}, {"key": "y", "n": 2}]


def test_the_records_of_a_whole_array_are_its_items(ingest, save):
    assert ingest(save("a.json", json.dumps(RECORDS)), records=".").rows == RECORDS


@pytest.mark.parametrize("opening", ['{"data": [', '{\n"version": 1,\n"data": ['])
def test_items_that_have_a_line_each_inside_an_object(ingest, save, opening):
    assert ingest(save("a.json", opening + "\n" + ",\n".join(LINES) + "\n]}"), records="data").rows == RECORDS


def test_equal_items_are_all_kept_with_keep_duplicates(ingest, save, any_size):
    line = '{"data": [{"n": 1}, {"n": 1}]}\n'
    done = ingest(save("a.jsonl", line * 30 + "oops\n" + line), records="data", keep_duplicates=True)
    assert (done.counts, done.positions, done.rejects[0][0]) == ((62, 0, 1), [*range(1, 61), 62, 63], 61)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_last_line_is_cut_only_if_it_just_stops_with_no_line_break(ingest, refusal, save, any_size, compress):
    good = b'{"a": 1}\n{"a": 2}\n'
    for number, last in enumerate([b'{"a": \n', b'{"a": "x\r\n', b"{a: 3}", b"the end"]):
        assert ingest(save(f"{number}.jsonl", compress(good + last))).counts == (2, 0, 1)
    assert "cut short" in refusal(save("cut.jsonl", compress(good + b'{"a": ')))


def test_records_keyed_by_data_are_refused(refusal, jsonl):
    assert "--records" in refusal(jsonl([{f"user{n}": n for n in range(limits.COLUMNS + 1)}]))
    assert "each has only a few" in refusal(jsonl([{f"user{n}": n} for n in range(limits.SPARSE_COLUMNS + 1)]))


def test_the_limit_is_on_a_record_not_on_a_line_of_many(ingest, refusal, save, tiny, monkeypatch):
    tiny()
    monkeypatch.setattr(limits, "RECORD_BYTES", 200)
    many = json.dumps([{"n": n} for n in range(100)])
    assert ingest(save("a.json", many)).counts == (100, 0, 0)
    assert "--format json" in refusal(save("a.jsonl", many))
    assert "limit for one record" in refusal(save("b.json", json.dumps([{"text": "x" * 400}])))


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        (bytes(range(256)) * 9, "unpack"),
        (b"PAR1\x15\x04", "--format parquet"),
        ('{"a": 1}\n'.encode("utf-16"), "--encoding utf-16"),
        ('{"a": 1}\n'.encode("utf-16-le"), "--encoding utf-16"),
        (b"plain words\n" * 3, "3 of its 3 records"),
        (b"x\n" * limits.LEADING_REJECTS, "none of its first"),
        (b"\n\n", "no records"),
        (b"", "no records"),
    ],
    ids=range(8),
)
def test_other_things_named_jsonl_are_refused_by_name(refusal, save, content, hint):
    message = refusal(save("odd.jsonl", content))
    assert "odd.jsonl" in message and hint in message


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030", "utf-8-sig"])
def test_encoding(ingest, save, any_size, encoding):
    for layout in ("lines", "indented array"):
        assert ingest(save("a.json", LAYOUTS[layout].encode(encoding)), encoding=encoding).rows == RECORDS
