import random
import re
import shutil
import string

import pyarrow as pa
import pytest
from helpers import column
from hypothesis import given
from hypothesis import strategies as st
from languages import ARTICLES

import omnitable as ot
from omnitable import ops
from omnitable.ops.kernels import plain_english as kernel
from omnitable.ops.language import Language


def detect(*texts):
    found = Language()(pa.array(texts, pa.string()))
    return list(zip(found[""], found["_score"], strict=True))


def test_each_article_is_recognized_at_any_length():
    for code, article in ARTICLES.items():
        for found, score in detect(article, article.splitlines()[0], article * 3000, article.replace("\n", "\0\uffff")):
            assert (found, score > 0.9) == (code, True)


def test_codes_are_iso_codes():
    hebrew = "המעבורת יוצאת מהנמל בשעה שבע, ורוב הנוסעים שותים קפה על הסיפון."
    traditional = "渡輪早上七點離開港口，大多數乘客都會在甲板上一邊喝咖啡，一邊看海。"
    assert [code for code, _ in detect(hebrew, traditional)] == ["he", "zh"]


def test_text_in_no_language_is_undetermined():
    noise = "".join(random.Random(0).choices(string.ascii_lowercase + "    ", k=3000))
    assert detect("", " \n", "12 + 34 = 46", "🙂🙂", noise) == [("und", 0)] * 5


def test_menus_in_another_language_do_not_decide():
    [(code, score)] = detect("\n".join(ARTICLES[code] for code in ("en", "de", "de", "de")))
    assert code == "de"
    assert 0.5 < score < 0.9


@given(st.lists(st.text(max_size=400), max_size=4))
def test_any_text_has_a_value_that_its_neighbours_do_not_change(texts):
    assert detect(*texts) == [detect(text)[0] for text in texts]
    assert all(code.isalpha() and 0 <= score <= 1 for code, score in detect(*texts))


def plainly_english(text):
    data = text.encode()
    part = len(data) // kernel.WINDOWS
    size = min(part, kernel.WINDOW_BYTES)

    def passes(window):
        words = [m[1].decode() for m in re.finditer(rb" (?=.{5})(?=([a-z]+) )", window, re.S)]
        common, non_ascii = sum(word in kernel.WORDS for word in words), sum(byte > 127 for byte in window)
        return {"the", "and"} & set(
            words
        ) and common * kernel.BYTES_A_WORD >= size >= non_ascii * kernel.BYTES_A_NON_ASCII

    starts = (n * part + (part - size) // 2 for n in range(kernel.WINDOWS))
    return size >= kernel.LEAST_BYTES and all(passes(data[start : start + size]) for start in starts)


def test_the_shortcut_for_english_against_its_definition():
    draw, vocabulary = random.Random(0), [*kernel.WORDS, "then", "The", "é", "中", "\n", *["words"] * 40]
    texts = [" ".join(draw.choices(vocabulary, k=draw.randrange(400))) for _ in range(500)]
    found = kernel.is_plain_english(pa.array(texts)).tolist()
    assert found == list(map(plainly_english, texts))
    assert 50 < sum(found) < 450


def test_languages_are_chosen_by_code(ws, jsonl):
    table = ws.table("t")
    table.ingest(jsonl({"text": ARTICLES.get(code)} for code in ("en", "de", "zh", None)))
    table.register(ops.language(), ops.language_in("EN, zh"), ops.language_in("all", name="any"))
    table.register(ops.language_in(["de"], name="german", where="detected_lang <> 'zh'"))
    table.backfill()
    assert column(ws, "SELECT detected_lang FROM t") == ["en", "de", "zh", None]
    assert column(ws, "SELECT language_ok FROM t") == [True, False, True, False]
    assert column(ws, 'SELECT "any" FROM t') == [True] * 4
    assert column(ws, "SELECT german FROM t") == [False, True, None, None]
    for wrong in ("english", "", "en,all", "en') OR ('1"):
        with pytest.raises(ot.OmniTableError, match="ISO 639-1"):
            ops.language_in(wrong)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import fasttext

    folder = tmp_path_factory.mktemp("fasttext")
    labels = {"en": "eng_Latn", "ar": "arb_Arab", "ru": "ru"}
    lines = [f"__label__{label} {line}\n" for code, label in labels.items() for line in ARTICLES[code].splitlines()]
    (folder / "train.txt").write_text("".join(lines * 20))
    # fastText fills a tenth of its matrix in each thread, and leaves the rest as it found it.
    trained = fasttext.train_supervised(str(folder / "train.txt"), dim=8, epoch=30, lr=0.5, thread=11, verbose=0)
    trained.save_model(str(folder / "model.bin"))
    return folder / "model.bin"


@pytest.mark.parametrize("source", ["file", "hub"])
def test_a_fasttext_model_gives_iso_codes(ws, jsonl, model, tmp_path, monkeypatch, source):
    from huggingface_hub import constants

    commit = "a" * 40
    snapshot = tmp_path / "hub" / "models--org--lid" / "snapshots" / commit
    snapshot.mkdir(parents=True)
    copy = shutil.copy(model, snapshot)
    for name, value in {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setattr(constants, name, value)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(commit)
    table = ws.table("t")
    table.ingest(jsonl({"text": ARTICLES.get(code, "")} for code in ("en", "ar", "ru", None)))
    table.register(ops.fasttext_language(model=copy if source == "file" else "org/lid"))
    # What is registered no longer needs the file, or the branch.
    shutil.rmtree(tmp_path / "hub" if source == "file" else snapshot.parents[1] / "refs")
    table.backfill()
    assert column(ws, "SELECT detected_lang FROM t") == ["en", "ar", "ru", "und"]
    assert column(ws, "SELECT detected_lang_label FROM t") == ["eng_Latn", "arb_Arab", "ru", None]
    assert column(ws, "SELECT detected_lang_score > 0.5 FROM t") == [True, True, True, False]
    with pytest.raises(ot.OmniTableError, match="could not be fetched"):
        ops.fasttext_language(model="org/absent")


def test_a_file_that_is_no_model_is_refused(jsonl):
    with pytest.raises(ot.OmniTableError, match="not a fastText model"):
        ops.fasttext_language(model=jsonl([{}]))
    with pytest.raises(ot.OmniTableError, match="no file"):
        ops.fasttext_language(model="absent.bin")
