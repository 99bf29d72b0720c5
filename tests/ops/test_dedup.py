import random

import pytest
from helpers import column
from ops import plain_dedup as plain

import omnitable as ot
from omnitable import ops

ENGLISH = [f"{a}{b}{c}" for a in "bcdfghklmnprst" for b in ("a", "ee", "i", "oo", "u") for c in "bdgklmnpst"]
CHINESE = [chr(code) for code in range(0x4E00, 0x5200)]


def table_of(ws, jsonl, texts, *features):
    table = ws.table("t")
    table.ingest(jsonl({"n": n, "text": text} for n, text in enumerate(texts)))
    table.register(*features)
    assert not table.backfill().failed
    return table


def originals(ws, name="duplicate_of"):
    return column(ws, f"SELECT first.n FROM t LEFT JOIN t first ON t.{name} = first._ai_unique_id_ ORDER BY t.n")


def window(start, stop):
    return " ".join(f"w{n}" for n in range(start, stop))


@pytest.mark.parametrize(("vocabulary", "separator"), [(ENGLISH, " "), (CHINESE, "")], ids=["English", "Chinese"])
def test_planted_pairs(ws, jsonl, vocabulary, separator):
    chance, texts = random.Random(0), []
    for edits in [3] * 400 + [14] * 1100:
        words = chance.choices(vocabulary, k=192)
        texts.append(separator.join(words))
        for at in range(edits):
            words[5 + 13 * at] = vocabulary[vocabulary.index(words[5 + 13 * at]) - 1]
        texts.append(separator.join(words))
    assert plain.jaccard(*texts[:2]) == pytest.approx(0.852, abs=0.001)
    assert plain.jaccard(*texts[-2:]) == pytest.approx(0.46, abs=0.01)
    table_of(ws, jsonl, texts, ops.near_duplicate("text"))
    found = {n: original for n, original in enumerate(originals(ws)) if original is not None}
    assert found.items() <= {n: n - 1 for n in range(1, 800, 2)}.items()
    assert len(found) >= 0.98 * 400
    assert column(ws, "SELECT avg(duplicate_of_similarity) FROM t")[0] == pytest.approx(0.852, abs=0.01)


def test_short_and_empty_texts_match_only_their_copies(ws, jsonl):
    texts = ["", "", " \n", " \n", None, None, "C", "C++", "C#", "5+3", "5-3", "...", "!!!", "你好", "再见", "C++"]
    table_of(ws, jsonl, texts, ops.near_duplicate("text"), ops.exact_duplicate("text"))
    assert originals(ws) == originals(ws, "exact_duplicate_of") == [None] * 15 + [7]


def test_matches_do_not_chain_and_a_deleted_original_is_replaced(ws, jsonl):
    table = table_of(ws, jsonl, [window(n, n + 1000) for n in (0, 90, 180)], ops.near_duplicate("text"))
    assert originals(ws) == [None, 0, None]
    table.delete("n = 0")
    assert table.backfill().reads == ["duplicate_of_signature"]
    assert originals(ws) == [None, 1]
    table.undelete("n = 0")
    table.backfill()
    assert originals(ws) == [None, 0, None]


def test_a_new_threshold_reads_no_text(ws, jsonl):
    table = table_of(ws, jsonl, [window(0, 1000), window(50, 1050), window(0, 1000).upper()], ops.near_duplicate())
    assert originals(ws) == [None, 0, 0]
    table.register(ops.near_duplicate(threshold=1))
    assert table.backfill().computed == {"duplicate_of": 3}
    assert originals(ws) == [None, None, 0]
    assert column(ws, "SELECT duplicate_of_similarity FROM t") == [None, None, 1.0]


def test_exact_duplicates_of_prompts_and_of_conversations(ws, jsonl):
    prompts = ["Café  au lait?", " cafe\u0301 AU\nlait?", "Café au lait!", "Café  au lait?"]
    table = table_of(
        ws,
        jsonl,
        [[{"role": "user", "content": prompt}] for prompt in prompts] + [[], []],
        ot.sql_feature("prompt", "text[1].content"),
        [ops.exact_duplicate(source, name=f"{source}_exact") for source in ("prompt", "text")],
        [ops.exact_duplicate(source, name=f"{source}_loose", normalize=True) for source in ("prompt", "text")],
    )
    table.ingest(
        jsonl(
            {"n": 6 + n, "text": [{"role": "user", "content": prompts[2], "name": name}]}
            for n, name in enumerate([None, "x"])
        )
    )
    table.backfill()
    assert originals(ws, "prompt_exact") == [None, None, None, 0, None, None, 2, 2]
    assert originals(ws, "prompt_loose") == [None, 0, None, 0, None, None, 2, 2]
    assert originals(ws, "text_exact") == [None, None, None, 0, None, None, 2, None]
    assert originals(ws, "text_loose") == [None, 0, None, 0, None, None, 2, None]


@pytest.mark.parametrize(("batches", "workers"), [(1, 1), (10, 2)])
def test_values_are_the_plain_definitions_through_batches_and_deletes(ws, jsonl, batches, workers):
    chance, table = random.Random(batches), ws.table("t")
    starts = [chance.randrange(60) * 5 for _ in range(200)]
    texts = ["\n".join(window(at, at + 10) for at in range(start, start + 100, 10)) for start in starts]
    for batch, rows in enumerate(range(n, n + 200 // batches) for n in range(0, 200, 200 // batches)):
        table.ingest(jsonl({"n": n, "text": texts[n]} for n in rows), batch=f"b{batch}")
    table.register(
        [operator(where="n % 7 > 0") for operator in (ops.near_duplicate, ops.exact_duplicate, ops.repeated_lines)]
    )

    def check():
        rows = ws.sql("SELECT * FROM t").to_arrow().to_pylist()
        inside = [row["text"] if row["n"] % 7 else None for row in rows]
        signatures = [row["duplicate_of_signature"] for row in rows]
        assert [signature is None for signature in signatures] == [text is None for text in inside]
        expected = zip(plain.originals(signatures, 98), plain.without_repeated_lines(inside, 10), strict=True)
        for at, (row, (near, lines)) in enumerate(zip(rows, expected, strict=True)):
            assert row["duplicate_of"] == (near and rows[near[0]]["_ai_unique_id_"])
            assert row["duplicate_of_similarity"] == (near and (near[1] - 8) / 120)
            first = inside.index(inside[at]) if inside[at] else at
            assert row["exact_duplicate_of"] == (rows[first]["_ai_unique_id_"] if first < at else None)
            assert (row["repeated_lines_text"], row["repeated_lines_removed"]) == (lines or (None, None))

    for batch in chance.sample(range(batches), batches):
        table.backfill(batch=f"b{batch}", workers=workers)
    check()
    for change, where in [(table.delete, "n < 90 AND n % 3 > 0"), (table.undelete, "n % 2 = 0")]:
        change(where)
        table.backfill(workers=workers)
        check()


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ops.near_duplicate(threshold=80),
        lambda: ops.near_duplicate(threshold=0.3),
        lambda: ops.near_duplicate(threshold="0.8"),
        lambda: ops.near_duplicate(threshold=float("nan")),
        lambda: ops.near_duplicate(shingle_words=0),
        lambda: ops.exact_duplicate(normalize="no"),
        lambda: ops.repeated_lines(min_chars=0),
    ],
)
def test_a_bad_setting_is_refused(declare):
    with pytest.raises(ot.OmniTableError, match="not"):
        declare()
