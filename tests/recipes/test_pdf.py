import pytest
from helpers import column
from languages import ARTICLES
from pdfs import SCAN, pdf, text_page

import omnitable as ot


def test_documents_are_kept_and_the_rest_explained(ws, tmp_path):
    english = text_page(ARTICLES["en"])
    files = [
        pdf(english),
        pdf(text_page(ARTICLES["de"])),
        pdf(english, text_page("Second printing")),
        pdf(SCAN),
        pdf(""),
        pdf(text_page("A title page with nothing after it")),
        pdf(english, locked=True),
    ]
    (tmp_path / "in").mkdir()
    for number, content in enumerate(files):
        (tmp_path / "in" / f"{number}.pdf").write_bytes(content)
    table = ws.table("docs")
    table.ingest(tmp_path / "in")
    table.register(recipe="pdf")
    table.backfill()
    reasons = [None, None, "near_duplicate", "needs_ocr", "no_text", "gopher_quality:too_few_words", None]
    assert column(ws, "SELECT drop_reason FROM docs") == reasons
    assert column(ws, "SELECT clean_text FROM docs WHERE keep") == [ARTICLES["en"], ARTICLES["de"]]
    report = table.report()
    assert (report.kept, report.failed, len(table.errors())) == (2, 1, 1)
    assert [example.source for example in report.examples["needs_ocr"]] == ["3.pdf"]


def test_a_table_without_pdfs_is_refused(numbers):
    with pytest.raises(ot.OmniTableError, match="--set content=COLUMN"):
        numbers(range(1)).register(recipe="pdf")
