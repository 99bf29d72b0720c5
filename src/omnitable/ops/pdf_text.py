"""A PDF's text layer, by PDFium, and whether there is enough of one."""

import re
from contextlib import closing
from typing import Any

from omnitable.features.declare import Feature, feature, sql_feature
from omnitable.model.names import quote
from omnitable.ops.rules import number

#: A page with an image and fewer characters than this is a picture of a page: scanners stamp a line or two of text.
LEAST_PAGE_CHARACTERS = 100
#: A page with a larger share of unmapped glyphs has fonts that do not say which letters they draw.
MOST_UNMAPPED = 0.3

_UNMAPPED = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
# PDFium joins a word that is hyphenated over a line break, and marks the place with U+FFFE.
_LINE_END_HYPHEN = re.compile("\ufffe")


class UnreadablePdf(Exception):
    pass


class PdfText:
    """A PDF's text, its pages, and how many of them only OCR could read."""

    operator_version = 2

    def __init__(self, output: str, prefix: str) -> None:
        import pypdfium2

        self._pdfium, self._output, self._prefix = pypdfium2, output, prefix

    def __call__(self, content: bytes) -> dict[str, Any]:
        texts, unreadable = [], 0
        with closing(self._open(content)) as document:
            for page in document:
                with closing(page), closing(page.get_textpage()) as layer:
                    text = _LINE_END_HYPHEN.sub(_hyphen, layer.get_text_range().replace("\r\n", "\n")).strip()
                    unreadable += self._needs_ocr(page, text)
                texts.append(text)
        return {
            self._output: "\n\n".join(filter(None, texts)),
            f"{self._prefix}_pages": len(texts),
            f"{self._prefix}_unreadable_pages": unreadable,
        }

    def _open(self, content: bytes) -> Any:
        # Given a string, pypdfium2 would open the file of that name.
        if not isinstance(content, bytes):
            raise TypeError(f"the column holds {type(content).__name__}, not the bytes of a PDF")
        raw = self._pdfium.raw
        try:
            return self._pdfium.PdfDocument(content)
        except self._pdfium.PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise UnreadablePdf("The PDF is encrypted. Ingest a copy that opens without a password.") from None
            raise UnreadablePdf("The file is damaged, has no pages or is not a PDF. Ingest a whole copy.") from None

    def _needs_ocr(self, page: Any, text: str) -> bool:
        if len(_UNMAPPED.findall(text)) > MOST_UNMAPPED * len(text):
            return True
        images = page.get_objects([self._pdfium.raw.FPDF_PAGEOBJ_IMAGE])
        return len(text) < LEAST_PAGE_CHARACTERS and next(images, None) is not None


def pdf_text(
    column: str = "content", *, name: str = "pdf", where: str | None = None, max_unreadable_pages: float = 0.5
) -> list[Feature]:
    """`extracted_text` (`NAME_extracted_text` under another name), `NAME_pages` and `NAME_unreadable_pages`.

    `NAME_needs_ocr` is true where over `max_unreadable_pages` of the pages are scanned or have unmapped fonts.
    An encrypted or damaged file is a failed cell.
    """
    output = "extracted_text" if name == "pdf" else f"{name}_extracted_text"
    pages, unreadable = f"{name}_pages", f"{name}_unreadable_pages"
    text = feature(
        PdfText,
        name=f"{name}_text",
        inputs=[column],
        args={"output": output, "prefix": name},
        returns={output: str, pages: int, unreadable: int},
        where=where,
        stage="processed",
    )
    limit = number("max_unreadable_pages", max_unreadable_pages)
    needs_ocr = f"{quote(unreadable)} > {limit} * {quote(pages)}"
    return [text, sql_feature(f"{name}_needs_ocr", needs_ocr, description="Too many pages have no usable text.")]


def _hyphen(mark: re.Match[str]) -> str:
    """The hyphen of "Anglo-Saxon" belongs to the word, and that of "sen-tence" does not."""
    return "-" if mark.string[mark.start() - 1].islower() and mark.string[mark.end() : mark.end() + 1].isupper() else ""
