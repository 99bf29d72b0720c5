import unicodedata

import ftfy
import pyarrow as pa
import pytest
from helpers import column
from hypothesis import given, settings
from hypothesis import strategies as st
from languages import ARTICLES, page_of
from pdfs import SCAN, pdf, text_page

import omnitable as ot
from omnitable import ops
from omnitable.ops.fix_unicode import FixUnicode
from omnitable.ops.html_text import HtmlText


@pytest.mark.parametrize("extractor", ["trafilatura", "trafilatura_precise", "resiliparse"])
def test_a_page_gives_its_article_and_no_menus(extractor):
    extract = HtmlText(extractor)
    for article in ARTICLES.values():
        assert unicodedata.normalize("NFC", article).split() == extract(page_of(article)).split()
    legacy = page_of(ARTICLES["ru"]).replace("utf-8", "windows-1251").encode("cp1251")
    assert extract(legacy).split() == ARTICLES["ru"].split()
    assert [extract(html) for html in ("", " ", "<html></html>", "<script>x = 1</script>")] == [""] * 4


def test_a_table_is_kept_for_data_and_unwrapped_for_layout():
    data = "<table><tr><td>Adult</td><td>12</td></tr><tr><td>Child</td><td>6</td></tr></table>"
    paragraphs = "".join(f"<p>{line}</p>" for line in ARTICLES["en"].splitlines())
    page = f"<html><body><table><tr><td></td><td>{paragraphs}{data}</td></tr></table></body></html>"
    article, _, rows = HtmlText("trafilatura")(page).partition("\n| ")
    assert article == ARTICLES["en"]
    assert "Child | 6" in rows


@pytest.mark.parametrize("before", ["", "<html><body>" + "<font>" * 300])
def test_fragments_and_pages_of_unclosed_tags_lose_nothing(before):
    assert HtmlText("trafilatura")(f"{before}<p>{ARTICLES['en']}</p>").split() == ARTICLES["en"].split()


def test_only_rows_without_text_are_extracted(ws, jsonl):
    table, html = ws.table("t"), page_of(ARTICLES["en"])
    table.ingest(jsonl([{"text": text, "html": html} for text in ("Mine.", None, "", " \n")] + [{"n": 1}]))
    table.register(ops.html_text(name="always"), ops.html_text(unless="text"))
    table.backfill()
    assert column(ws, "SELECT always FROM t") == [ARTICLES["en"]] * 4 + [None]
    assert column(ws, "SELECT extracted_text FROM t") == [None, *[ARTICLES["en"]] * 3, None]


def test_pdfs_give_text_pages_and_a_flag_and_bad_ones_fail_alone(ws, tmp_path):
    words = text_page(ARTICLES["en"])
    files = {
        "a_text": pdf(text_page("A long sen-\ntence,\nand Anglo-\nSaxon."), "", text_page("Last page.")),
        "b_scan": pdf(SCAN, f"{SCAN} {text_page('Scanned by a phone')}", words),
        "c_illustrated": pdf(f"{SCAN} {words}"),
        "d_locked": pdf(words, locked=True),
        "e_cut": pdf(words)[:200],
    }
    (tmp_path / "in").mkdir()
    for name, content in files.items():
        (tmp_path / "in" / f"{name}.pdf").write_bytes(content)
    table = ws.table("t")
    table.ingest(tmp_path / "in")
    table.register(ops.pdf_text())
    assert table.backfill().failed["pdf_text"] == 2
    assert column(ws, "SELECT extracted_text FROM t")[0] == "A long sentence,\nand Anglo-Saxon.\n\nLast page."
    assert column(ws, "SELECT pdf_pages FROM t") == [3, 3, 1, None, None]
    assert column(ws, "SELECT pdf_needs_ocr FROM t") == [False, True, False, None, None]
    locked, cut = table.errors()["message"].to_pylist()
    assert "is encrypted" in locked
    assert "is damaged" in cut


def test_a_string_is_never_opened_as_a_path(ws, jsonl, tmp_path):
    (tmp_path / "private.pdf").write_bytes(pdf(text_page("Private.")))
    table = ws.table("t")
    table.ingest(jsonl([{"content": str(tmp_path / "private.pdf")}]))
    table.register(ops.pdf_text())
    table.backfill()
    assert "not the bytes of a PDF" in table.errors()["message"][0].as_py()


def test_damage_is_repaired_and_the_authors_choices_stay(ws, jsonl):
    sound = ["", "“Quotes” &amp; ＡＢＣ，", ARTICLES["zh"], ARTICLES["de"]]
    cases = {"cafÃ© donâ€™t": "café don’t", "ﬁne\r\ne\u0301\x00": "fine\né", "\x1b[31mred": "red"}
    table = ws.table("t")
    table.ingest(jsonl({"text": text} for text in [*cases, *sound, None]))
    table.register(ops.fix_unicode())
    table.backfill()
    assert column(ws, "SELECT fixed_text FROM t") == [*cases.values(), *sound, None]


def garbled(text, encoding):
    return text.encode().decode(f"sloppy-{encoding}" if encoding.startswith("windows") else encoding)


PIECES = st.one_of(
    st.text(max_size=4),
    st.text("aZ .\n\r\xa0ÃÂé×²œ°\u0301ﬁ", max_size=5),
    st.builds(
        garbled,
        st.text("ab éàüÑ’—яж中אع", max_size=4),
        st.sampled_from(["latin-1", "windows-1252", "windows-1251", "windows-1253", "macroman", "cp437"]),
    ),
)


@settings(max_examples=60)
@given(st.lists(st.lists(PIECES, max_size=3).map("".join), max_size=20), st.sampled_from(["NFC", "NFKC", "NFD"]))
def test_the_fast_check_hides_nothing_that_ftfy_would_fix(texts, form):
    fix = FixUnicode(form)
    assert fix(pa.array(texts, pa.string())).to_pylist() == [ftfy.fix_text(text, fix.config) for text in texts]


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ops.html_text(extractor="best"),
        lambda: ops.fix_unicode(form="nfc"),
        lambda: ops.pdf_text(max_unreadable_pages="1 OR true"),
    ],
)
def test_a_wrong_setting_is_refused(declare):
    with pytest.raises(ot.OmniTableError, match=", not"):
        declare()


@pytest.mark.parametrize("extractor", ["trafilatura", "resiliparse"])
def test_a_page_nested_past_the_limit_is_refused_and_a_long_flat_one_is_not(extractor):
    extract = HtmlText(extractor)
    with pytest.raises(ValueError, match="4,096 tags open"):
        extract("<div>" * 5000 + "x" + "</div>" * 5000)
    assert extract("<p>word<br><i/>" * 100 + "<p>word<br><img src=a>" * 5000).count("word") == 5100


def test_an_endless_run_of_combining_marks_is_parted_and_loses_none():
    fixed = FixUnicode("NFD")(pa.array(["x" + "\u0301\u0316" * 500, "x\u0316\u0301"])).to_pylist()
    assert max(map(len, fixed[0].split("\u034f"))) <= 32 and len(fixed[0].replace("\u034f", "")) == 1001
    assert fixed[1] == "x\u0316\u0301"
