import random
import re
from string import ascii_lowercase

import pytest
from helpers import column
from languages import ARTICLES, page_of

import omnitable as ot


def curate(ws, jsonl, records, **settings):
    table = ws.table("web")
    table.ingest(jsonl(records))
    table.register(recipe="web", settings=settings)
    assert not any(table.backfill().failed.values())
    return table


def junk_from(article):
    """Kinds of junk, made of an article's own letters."""
    lines, draw = article.splitlines(), random.Random(0)
    pieces = [line[at : at + 14].strip(" .。।") for line in lines for at in range(0, len(line), 14)]
    return {
        "one line": lines[0],
        "a line repeated": "\n".join([lines[1], *[lines[0]] * 8]),
        "a phrase repeated, with no breaks": "".join(lines[0][:25] + piece for piece in pieces),
        "a menu": "\n".join(pieces),
        "a price list": "\n".join(f"{piece} {draw.randrange(999)} | {draw.randrange(99)} | 20%." for piece in pieces),
        "teasers": "\n".join(f"{line[:-3]}..." for line in lines),
        "one letter": article[0] * 2000,
    }


def test_articles_are_kept_and_junk_is_dropped_in_every_language(ws, jsonl):
    records = [
        {"kind": kind, "written_in": code, "text": text}
        for code, article in ARTICLES.items()
        for kind, text in {"article": article, **junk_from(article)}.items()
    ]
    curate(ws, jsonl, records)
    assert column(ws, "SELECT DISTINCT kind FROM web WHERE rules_ok") == ["article"]
    assert column(ws, "SELECT detected_lang FROM web WHERE keep") == list(ARTICLES)
    assert column(ws, "SELECT clean_text FROM web WHERE keep") == list(ARTICLES.values())


def test_keywords_are_dropped_for_want_of_their_own_languages_stop_words(ws, jsonl):
    nouns = [word.strip(",.") for word in ARTICLES["de"].split() if len(word) > 4]
    curate(ws, jsonl, [{"text": " ".join(nouns) + " the and of"}], min_words=20)
    assert column(ws, "SELECT detected_lang || ' ' || drop_reason FROM web") == ["de gopher_quality:too_few_stop_words"]


def test_a_language_that_is_not_known_is_told_from_gibberish(ws, jsonl):
    draw = random.Random(0)
    cipher = ARTICLES["de"].lower().translate(str.maketrans(ascii_lowercase, "".join(draw.sample(ascii_lowercase, 26))))
    gibberish = re.sub("[a-z]", lambda _: draw.choice(ascii_lowercase), cipher)
    curate(ws, jsonl, [{"text": cipher}, {"text": gibberish}])
    assert column(ws, "SELECT detected_lang FROM web") == ["und", "und"]
    assert column(ws, "SELECT drop_reason FROM web") == [None, "gopher_quality:too_few_stop_words"]


def test_choosing_languages_reads_no_text(ws, jsonl):
    table = curate(ws, jsonl, [{"text": ARTICLES[code]} for code in ("en", "de", "zh")] + [{"n": 1}])
    table.register(recipe="web", settings={"languages": "en,de"})
    assert not {"text", "clean_text"} & set(table.backfill().reads)
    assert column(ws, "SELECT drop_reason FROM web") == [None, None, "language", "no_text"]


@pytest.mark.parametrize("first", ["text", "html"])
def test_text_and_html_are_read_whichever_comes_first(ws, jsonl, first):
    batches = {"text": [{"text": ARTICLES["en"]}], "html": [{"html": page_of(ARTICLES["ru"])}]}
    table = curate(ws, jsonl, batches.pop(first))
    assert column(ws, "SELECT keep FROM web") == [True]
    both = [
        {"text": ARTICLES["de"], "html": page_of(ARTICLES["ja"])},
        {"text": "", "html": page_of(ARTICLES["ar"])},
        {"html": "<html></html>"},
        {"html": page_of(ARTICLES["de"] + " Gute Reise!")},
    ]
    table.ingest(jsonl([*batches.popitem()[1], *both]))
    table.backfill()
    rows = ws.sql("SELECT detected_lang, drop_reason, extracted_text IS NULL AS own FROM web").to_arrow().to_pylist()
    rows = [tuple(row.values()) for row in rows]
    assert sorted(rows[:2]) == [("en", None, True), ("ru", None, False)]
    assert rows[2:] == [
        ("de", None, True),
        ("ar", None, False),
        ("und", "no_text", False),
        ("de", "near_duplicate", False),
    ]


def test_a_mistyped_column_is_refused_though_the_other_would_do(ws, jsonl):
    table = ws.table("web")
    table.ingest(jsonl([{"body": "Words.", "html": "<p>Words.</p>"}]))
    with pytest.raises(ot.OmniTableError, match="Did you mean 'body'"):
        table.register(recipe="web", settings={"text": "bodu"})
