import hashlib
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ops import plain_dedup as plain

from omnitable.ops.kernels.key_index import find_keys, index_keys
from omnitable.ops.kernels.lines import hash_lines, mark_repeats, remove_lines
from omnitable.ops.kernels.matching import find_originals
from omnitable.ops.kernels.minhash import sign

PIECES = [
    *"aAbZz09 \n\t.,-@[`{/:éÉßİ中文。ก่あ한😀\u00a0\u00ad\u0301\ufdfa",
    "word",
    "WORD ",
    "x" * 15,
    "long" * 9,
    " " * 31,
]
texts = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=60).map("".join)
cuts = st.lists(st.integers(0, 40), max_size=12)


def signatures(*values, width=5):
    return sign(pa.array(values, pa.string()), width).to_pylist()


def estimate(one, other):
    return (plain.equal_values(one, other) - 8) / 120


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's 5 o'clock, Zoë!", "it s 5 o clock zoe"),
        ("Zoe\u0308 STRASSE Straße ＡＢ１ ﬁn", "zoe strasse strasse ab1 fin"),
        ("soft\u00adly zero\u200bwidth “q”", "softly zero width q"),
        ("我用Python。ありがとう", "我 用 python あ り が と う"),
        ("ไม่ดี 한국어 말 Привет हिन्दी", "ไ ม ่ ด ี 한국어 말 привет हिन्दी"),
        ("a😀b❤️", "a 😀 b ❤"),
    ],
)
def test_words(text, words):
    assert plain.words(text) == words.split()


@given(st.lists(texts, max_size=6), st.integers(1, 6))
def test_a_signature_follows_from_the_words_alone(batch, width):
    def canonical(text):
        found = plain.words(text)
        return "; ".join(found) if len(found) >= width else text.strip()

    together = signatures(*batch, width=width)
    assert together == [signatures(canonical(text), width=width)[0] for text in batch]
    assert [signature is None for signature in together] == [not text.strip() for text in batch]


@given(texts, texts, st.integers(1, 5))
def test_equal_values_estimate_the_jaccard_similarity(shared, own, width):
    one, other = f"{shared} x", f"{shared} {own} x"
    truth = plain.jaccard(one, other, width)
    assert estimate(*signatures(one, other, width=width)) == pytest.approx(truth, abs=0.2 if truth < 1 else 0)


@given(st.lists(st.sampled_from(["a", "b", "cc", "中"]), min_size=1, max_size=30), st.integers(1, 500))
def test_order_and_repeats_of_shingles_do_not_count(words, times):
    one, other = signatures(" ".join(words * times), " ".join(sorted(set(words))), width=1)
    assert one == other


def test_every_byte_of_a_word_counts():
    words = ["a" * at + "b" + "a" * (size - at - 1) for size in range(1, 50) for at in range(size)]
    words += [chr(code) for code in range(0x4E00, 0x5E00)]
    assert len(set(signatures(*words, width=1))) == len(words)


@pytest.mark.parametrize("size", [3, 20, 200, 3000])
def test_the_estimate_has_no_bias_and_no_more_spread_than_minhash(size):
    chance = random.Random(size)
    pages = [chance.randbytes(16 * size).hex(" ", 4).split() for _ in range(300)]
    firsts = signatures(*(" ".join(page[: 3 * size]) for page in pages), width=1)
    seconds = signatures(*(" ".join(page[size:]) for page in pages), width=1)
    estimates = list(map(estimate, firsts, seconds))
    assert np.mean(estimates) == pytest.approx(0.5, abs=0.01)
    assert np.std(estimates) < 0.052


def test_huge_texts():
    few, many, word, marks = signatures("ab cd " * 3, "ab cd " * 2_000_000, "x" * 10**7 + " a b c d", "." * 10**7)
    assert few == many
    assert len({few, word, marks, None}) == 4


def test_stored_hashes_stay_as_they_are():
    """New rows are compared with stored ones. If this changes, raise the `operator_version` of what stores them."""
    column = pa.array(["Short", "One line of more than five words.\n另一行中文，也不太短。" + "long" * 20])
    stored = sign(column, 5).to_pylist() + hash_lines(column, 1).to_pylist()
    assert hashlib.sha256(b"".join(stored)).hexdigest()[:16] == "da4591411f760f41"


@given(st.lists(st.integers(-20, 20)), st.lists(st.integers(-30, 30)), st.sampled_from([1, 2**32, 2**58 - 1]))
def test_the_key_index(held, asked, step):
    index = index_keys(np.array(held, np.int64) * step, np.zeros(len(held), np.int32))
    assert index.firsts.tolist() == list(map(held.index, held))
    asked *= 100
    places, firsts = find_keys(index, np.array(asked, np.int64) * step)
    assert list(zip(places, firsts, strict=True)) == [(at, held.index(k)) for at, k in enumerate(asked) if k in held]


def judge(stored, needed, crowd, cuts, part):
    columns = {"signature": pa.array(stored, pa.binary(64)), "verdict": pa.array([], pa.string())}
    results = []
    for start, stop in plain.calls(len(stored), cuts):
        corpus = plain.ListCorpus(columns, start, stop, part)
        ids, scores = find_originals(corpus, "signature", "verdict", 16, needed, crowd)
        columns["verdict"] = pa.concat_arrays([columns["verdict"], ids])
        results += [found and (int(found), score) for found, score in zip(ids.to_pylist(), scores, strict=True)]
    return results


@given(st.randoms(use_true_random=True), st.integers(70, 128), st.integers(1, 4), cuts, st.integers(1, 9))
def test_matching_is_the_plain_definition_however_calls_are_cut(chance, needed, crowd, cuts, part):
    # Few kinds of band, and edits of earlier rows, make for crowds, ties and chains.
    bands, stored = [chance.randbytes(4) for _ in range(chance.randint(2, 6))], []
    for _ in range(40):
        signature = chance.choice([None, *stored]) or b"".join(chance.choices(bands, k=16))
        for at in chance.sample(range(0, 64, 4), chance.choice([0, 1, 2, 4, 8])):
            signature = signature[:at] + chance.choice(bands) + signature[at + 4 :]
        stored.append(signature if chance.random() > 0.1 else None)
    assert judge(stored, needed, crowd, cuts, part) == plain.originals(stored, needed, crowd=crowd)


def test_a_copy_is_found_even_when_all_its_bands_are_crowded():
    page = random.Random(0).randbytes(64)
    crowd = [page[:32] + bytes(32), b"\xff" * 32 + page[32:]]
    assert judge([*crowd, page, page], 100, 1, [], 1) == [None, None, None, (2, 128)]


@pytest.mark.parametrize("cuts", [[], [100_000]])
def test_crowds_take_linear_time(cuts):
    """Quadratic work here would be 10**11 comparisons, and the test would not end."""
    pages = np.random.default_rng(0).integers(256, size=(200_000, 64), dtype=np.uint8)
    pages[:, :16] = 7
    pages[1::2] = pages[1]
    found = judge([page.tobytes() for page in pages], 98, 64, cuts, 30_000)
    assert found[0::2] == [None] * 100_000
    assert found[1::2] == [None] + [(1, 128)] * 99_999


LINES = ["", " ", "a", "ab", " ab\r", "\u3000ab", "中文", "abc", "😀😀", "a line " * 10, "a line " * 10 + "x"]
pages = st.none() | texts | st.lists(st.sampled_from(LINES), max_size=8).map("\n".join)


@given(st.lists(pages, max_size=25), st.integers(1, 4), cuts, st.integers(1, 9))
def test_line_removal_is_the_plain_definition_however_calls_are_cut(pages, min_chars, cuts, part):
    column = pa.array(pages, pa.string())
    hashes = hash_lines(column, min_chars).to_pylist()
    columns = {"h": pa.array([None if page is None else h for page, h in zip(pages, hashes, strict=True)], pa.binary())}
    results = []
    for start, stop in plain.calls(len(pages), cuts):
        marks, counts = mark_repeats(plain.ListCorpus(columns, start, stop, part), "h")
        left = remove_lines(column[start:stop], marks, min_chars).to_pylist()
        results += [None if n is None else (text, n) for text, n in zip(left, counts.to_pylist(), strict=True)]
    assert results == plain.without_repeated_lines(pages, min_chars)
