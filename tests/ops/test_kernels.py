"""Each kernel against its plain definition."""

import re

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ops import plain_rules as plain

from omnitable.ops.kernels import c4, fineweb, gopher_quality, gopher_repetition
from omnitable.ops.kernels.tokens import tokenize

PIECES = [
    *re.split(" ", "the of and with a I x US Mr cannot don can n t s km m/s 12 5 am example org com http :// e.g. n't"),
    *"'’\"..…,-—()[]{#•!?:/@$+%°_=<~^。éÉ中文😀٣कि\0",
    *["渡轮早上", "フェリー", "เรือข้าม", "ฟ้า", "\u0e49", "한국", "，", "」", "।"],
    *["..", "...", "--", "www."],
    *["[1]", "[edit]", "[citation needed]", "JavaScript", "Lorem Ipsum", "z" * 15, "Z" * 33, "é" * 9],
    *[phrase.title() for phrase in plain.POLICIES],
    *[" "] * 30,
    *["\n"] * 6,
    *"\t\r\v\x1c\x1f\x85\xa0\u2028\u3000",
]
fragments = st.randoms(use_true_random=True).map(lambda r: "".join(r.choices(PIECES, k=r.choice([1, 3, 8, 30, 90]))))


@st.composite
def repetitive(draw):
    parts = draw(st.lists(fragments, min_size=1, max_size=4))
    return "".join(draw(st.lists(st.sampled_from([*parts, " ", "\n", "\n\n"]), max_size=14)))


batches = st.lists(fragments | repetitive() | st.text(), min_size=1, max_size=6)


def rows(signals):
    return pa.table(signals).to_pylist()


def sliced(texts):
    """Operators are handed slices, with other texts on both sides."""
    return pa.array(["before", *texts, "after"]).slice(1, len(texts))


def split(texts):
    found = tokenize(sliced(texts))
    for text, first, last in zip(texts, found.first_tokens, found.first_tokens[1:], strict=False):
        rest, pieces = "".join(text.split()), []
        for length in found.lengths[first:last].tolist():
            pieces.append(rest[:length])
            rest = rest[length:]
        yield pieces


@pytest.mark.parametrize(
    "expected",
    [
        'Mr. Smith said : " I ca n\'t pay $ 5.50 ! "',
        "The U.S. ( and/or the UK ) , e.g. at 5 pm ...",
    ],
)
def test_text_that_is_already_split_stays_so(expected):
    assert next(split([expected])) == expected.split()


@pytest.mark.parametrize(
    "word, expected",
    [
        ("can't", "ca n't"),
        ("(Smith’s),", "( Smith ’s ) ,"),
        ("well-known", "well - known"),
        ("1999-2000", "1999 - 2000"),
        ("$3,000.50", "$ 3,000.50"),
        ("10km.", "10 km ."),
        ("end.Next", "end . Next"),
        ("wait...what", "wait ... what"),
        ("(Dr.", "( Dr."),
        ("https://example.org/a-b/c.", "https://example.org/a-b/c ."),
        ("Привет,мир!", "Привет , мир !"),
        ("ok😀ok", "ok 😀 ok"),
    ],
)
def test_known_splits(word, expected):
    assert next(split([word])) == expected.split()


@settings(max_examples=400)
@given(batches)
def test_tokens(texts):
    assert list(split(texts)) == [plain.tokens(text) for text in texts]


@given(batches)
@example(["", " ", "\n", "a b " * 40, "a " * 25])
def test_gopher_repetition(texts):
    assert rows(gopher_repetition.measure(sliced(texts))) == [plain.gopher_repetition(text) for text in texts]


@given(batches)
@example(["", "..", ".", "\r", "\n", "…" * 20 + "." * 70])
def test_gopher_quality(texts):
    assert rows(gopher_quality.measure(sliced(texts))) == [plain.gopher_quality(text) for text in texts]


@settings(max_examples=200)
@given(batches, st.integers(0, 3), st.sampled_from([9, 16, 1000]), st.booleans())
@example(["[1] [2] [3]\na.[1]b c d [4]", "a b java", "script c d", "a b java[1]script"], 3, 1000, False)
def test_c4_and_fineweb_after_it(texts, min_line_words, max_word_length, terminal):
    clean, signals = c4.measure(sliced(texts), min_line_words, max_word_length, terminal)
    clean.validate(full=True)
    expected = [plain.c4(text, min_line_words, max_word_length, terminal) for text in texts]
    assert rows({"clean_text": clean} | signals) == expected
    assert rows(fineweb.measure(clean, 30)) == [plain.fineweb(row["clean_text"]) for row in expected]


@given(batches, st.integers(0, 40))
def test_fineweb(texts, short):
    assert rows(fineweb.measure(sliced(texts), short)) == [plain.fineweb(text, short) for text in texts]


def test_characters_from_all_over_unicode():
    codes = [*range(0xD800), *range(0xE000, 0x20000, 3), 0xE0001, 0x10FFFF]
    texts = [" ".join(f"a{chr(code)}b{chr(code)}" for code in codes[at : at + 200]) for at in range(0, len(codes), 800)]
    assert rows(gopher_quality.measure(sliced(texts))) == [plain.gopher_quality(text) for text in texts]


def test_long_texts_outgrow_the_small_tables():
    text = " ".join(f"w{number * number % 50_021}" for number in range(70_000))
    assert rows(gopher_repetition.measure(pa.array([text]))) == [plain.gopher_repetition(text)]


@pytest.mark.parametrize("kind", [pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())])
def test_other_spellings_of_text(kind):
    column = pa.array(["to be é", None]).cast(kind)
    assert gopher_quality.measure(column)["words"].tolist() == [3, 0]


def test_a_column_that_is_not_text_is_refused():
    with pytest.raises(TypeError, match="int64, not text"):
        gopher_quality.measure(pa.array([1]))
