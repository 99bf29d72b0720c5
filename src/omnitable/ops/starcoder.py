"""StarCoder's rules: Li et al. 2023, "StarCoder: may the source be with you!", section 3.1."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import Limit, Rule, WithNulls, switch, verdict, warm_up_text

# Each may run to the end of the text, so that one left open is read only once.
_MARKUP = r"(?is)<script\b.*?(?:</script>|$)|<style\b.*?(?:</style>|$)|<!--.*?(?:-->|$)|<[a-z/!?][^>]*>?"


class StarCoderSignals:
    """How much a file looks like code that a person wrote, and not like data."""

    operator_version = 1

    def __init__(self) -> None:
        from omnitable.ops.kernels.code_lines import measure

        self._measure = measure
        self(warm_up_text())

    def __call__(self, text: Any, language: WithNulls = None) -> dict[str, Any]:
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        from omnitable.model.types import scatter, to_mask
        from omnitable.ops.texts import as_strings

        signals: dict[str, Any] = self._measure(text)
        text = as_strings(text)
        language = pc.utf8_lower(pa.nulls(len(text), pa.string()) if language is None else as_strings(language))
        has_header = to_mask(pc.match_substring(pc.utf8_slice_codeunits(text, 0, 100), "<?xml version="))
        rows = np.flatnonzero(to_mask(pc.equal(language, "html")))
        pages = text.take(rows)
        words = pc.ascii_split_whitespace(pc.replace_substring_regex(pages, _MARKUP, ""))
        visible = pc.utf8_length(pc.replace_substring_regex(pc.binary_join(words, " "), "^ +| +$", "")).to_numpy()
        share = visible / np.maximum(pc.utf8_length(pages).to_numpy(), 1)
        return signals | {
            "xml_header": has_header & ~to_mask(pc.equal(language, "xslt")),
            "visible_chars": scatter(pa.array(visible), rows, len(text)),
            "visible_share": scatter(pa.array(share), rows, len(text)),
        }


def starcoder(
    column: str = "text",
    *,
    language: str | None = "code_language",
    name: str = "starcoder",
    where: str | None = None,
    max_line_length: Limit = 1000,
    max_mean_line_length: Limit = 100,
    min_alphanumeric: Limit = 0.25,
    drop_xml: bool = True,
    min_visible_chars: Limit = 100,
    min_visible_share: Limit = 0.2,
) -> list[Feature]:
    """Signals of line length and content, with `NAME_reason` and `NAME_ok`.

    `language` is the column that tells HTML, whose visible text is measured, and XSLT, which may start as XML.
    """
    rules = [
        Rule("long_line", "longest_line", ">", max_line_length),
        Rule("long_lines", "mean_line", ">", max_mean_line_length),
        Rule("few_alphanumerics", "alphanumeric", "<", min_alphanumeric),
        Rule("xml", "xml_header", ">", 0 if switch("drop_xml", drop_xml) else None),
        Rule("little_visible_text", "visible_chars", "<", min_visible_chars),
        Rule("mostly_markup", "visible_share", "<", min_visible_share),
    ]
    whole = dict.fromkeys(["lines", "longest_line", "visible_chars"], int)
    signals = feature(
        StarCoderSignals,
        name=f"{name}_signals",
        batch=True,
        inputs=[column, language] if language else [column],
        returns=whole | {"mean_line": float, "alphanumeric": float, "visible_share": float, "xml_header": bool},
        prefix=f"{name}_",
        where=where,
    )
    return [signals, *verdict(name, rules, where)]
