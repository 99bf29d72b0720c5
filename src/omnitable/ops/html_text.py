"""A page's main text, by Trafilatura (Barbaresi 2021) or Resiliparse (Bevendorff et al. 2018)."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any, Literal, get_args

from omnitable.features.declare import Feature, feature
from omnitable.model.errors import DefinitionError

Extractor = Literal["trafilatura", "trafilatura_precise", "resiliparse"]
#: A table with more characters in a cell, or with another table in it, is a page's layout.
LONGEST_DATA_CELL = 400
#: Resiliparse's time grows with the square of a page's depth.
MOST_OPEN_TAGS = 4096
#: Tags other than those that have no content or that the next of their kind closes.
_NESTING_TAG = re.compile(
    r"<(/?)(?!(?:a|area|br|col|d[dt]|embed|hr|img|input|li|link|meta|option|p|param|source|t[dhr]|wbr)\b)"
    r"[a-z][\w-]*+(?![^<>]*+(?<=/)>)",
    re.IGNORECASE,
)


class HtmlText:
    """A page's main text, without its menus, footers and comments."""

    operator_version = 2

    def __init__(self, extractor: Extractor) -> None:
        self._extract = _resiliparse() if extractor == "resiliparse" else _trafilatura(extractor != "trafilatura")

    def __call__(self, html: str | bytes) -> str:
        if isinstance(html, bytes):
            from resiliparse.parse.encoding import bytes_to_str, detect_encoding

            html = bytes_to_str(html, detect_encoding(html, from_html_meta=True) or "utf-8")
        if not isinstance(html, str):
            raise TypeError(f"the column holds {type(html).__name__}, not HTML")
        return self._extract(html) or ""


class HtmlTextWhereNoText:
    """The main text of the page, in rows that have no text of their own."""

    operator_version = 2

    def __init__(self, extractor: Extractor) -> None:
        # A table of plain text never pays for loading an extractor.
        self._extractor = functools.cache(lambda: HtmlText(extractor))

    def __call__(self, text: Any = None, html: Any = None) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        from omnitable.ops.texts import has_text

        if html is None:
            return pa.nulls(len(text), pa.string())
        if text is not None:
            html = pc.if_else(has_text(text), None, html)
        return [page if page is None else self._extractor()(page) for page in html.to_pylist()]


def html_text(
    column: str = "html",
    *,
    name: str = "extracted_text",
    where: str | None = None,
    extractor: Extractor = "trafilatura",
    unless: str | None = None,
) -> Feature:
    """`extracted_text`: a page's main text, or "" if it has none. The column holds strings or undecoded bytes.

    `unless` names a column of text: rows that have some are left NULL, and the table needs only one of the two columns.
    """
    if extractor not in get_args(Extractor):
        raise DefinitionError(f"extractor is one of {', '.join(get_args(Extractor))}, not {extractor!r}.")
    options = {"name": name, "args": {"extractor": extractor}, "returns": str, "where": where, "stage": "processed"}
    if unless is None:
        return feature(HtmlText, inputs=[column], **options)
    return feature(HtmlTextWhereNoText, batch=True, any_of={"text": unless, "html": column}, **options)


def _trafilatura(precise: bool) -> Callable[[str], str | None]:
    with warnings.catch_warnings(action="ignore"):  # About proxies, for a downloader that is not used.
        import trafilatura

    def extract(html: str) -> str | None:
        tree = trafilatura.load_html(html)
        # Its parser refuses a fragment, and drops all that follows 256 unclosed tags. Resiliparse's reads both.
        if tree is None or tree.xpath("/*" * 250):
            return _resiliparse()(html)
        _unwrap_layout_tables(tree)
        return trafilatura.extract(tree, include_comments=False, fast=not precise, favor_precision=precise)

    return extract


def _unwrap_layout_tables(tree: Any) -> None:
    """Trafilatura writes a table as rows of "| cell |", which suits data, and ruins a page that is laid out in one."""
    for table in tree.xpath(f"//table[.//table or .//td[string-length(normalize-space()) > {LONGEST_DATA_CELL}]]"):
        for part in table.xpath(". | ./tr | ./tr/* | ./*[tr] | ./*/tr | ./*/tr/*"):
            part.tag = "div"


def _resiliparse() -> Callable[[str], str | None]:
    from resiliparse.extract.html2text import extract_plain_text

    def extract(html: str) -> str | None:
        if _is_too_deep(html):
            raise ValueError(f"the page has more than {MOST_OPEN_TAGS:,} tags open at once")
        return extract_plain_text(html, main_content=True, alt_texts=False, list_bullets=False, comments=False)

    return extract


def _is_too_deep(html: str) -> bool:
    import numpy as np

    codes = np.frombuffer(html.encode(errors="replace"), np.uint8)
    seconds = codes[1:][codes[:-1] == ord("<")]
    # Counting every "<" as a tag that nests clears nearly all pages at once.
    if np.cumsum(np.where(seconds == ord("/"), -1, 1)).max(initial=0) <= MOST_OPEN_TAGS:
        return False
    depth = 0
    for closes in _NESTING_TAG.findall(html):
        depth = max(0, depth - 1) if closes else depth + 1
        if depth > MOST_OPEN_TAGS:
            return True
    return False
