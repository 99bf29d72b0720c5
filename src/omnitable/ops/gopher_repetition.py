"""Gopher's repetition rules: Rae et al. 2021, "Scaling Language Models", table A1."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import UNSPACED, Factors, Limit, Rule, Text, reading, verdict, warm_up_text

# With short words, and no spaces in its length, good text without spaces scores this much higher.
_NGRAMS: Factors = {UNSPACED: 1.4}


class GopherRepetitionSignals:
    """How much of a text repeats itself."""

    operator_version = 2

    def __init__(self) -> None:
        from omnitable.ops.kernels.gopher_repetition import measure

        self._measure = measure
        self(warm_up_text())

    def __call__(self, text: Any = None, fallback: Any = None) -> dict[str, Any]:
        from omnitable.ops.texts import either

        return self._measure(either(text, fallback))


def gopher_repetition(
    column: Text = "text",
    *,
    name: str = "gopher_repetition",
    where: str | None = None,
    language: str | None = None,
    max_repeated_paragraphs: Limit = 0.3,
    max_repeated_paragraph_chars: Limit = 0.2,
    max_repeated_lines: Limit = 0.3,
    max_repeated_line_chars: Limit = 0.2,
    max_top_2gram: Limit = 0.2,
    max_top_3gram: Limit = 0.18,
    max_top_4gram: Limit = 0.16,
    max_repeated_5grams: Limit = 0.15,
    max_repeated_6grams: Limit = 0.14,
    max_repeated_7grams: Limit = 0.13,
    max_repeated_8grams: Limit = 0.12,
    max_repeated_9grams: Limit = 0.11,
    max_repeated_10grams: Limit = 0.1,
) -> list[Feature]:
    """Signals of repeated lines, paragraphs and n-grams, with `NAME_reason` and `NAME_ok`."""
    rules = [
        Rule("repeated_paragraphs", "paragraphs", ">", max_repeated_paragraphs),
        Rule("repeated_paragraph_chars", "paragraph_chars", ">", max_repeated_paragraph_chars),
        Rule("repeated_lines", "lines", ">", max_repeated_lines),
        Rule("repeated_line_chars", "line_chars", ">", max_repeated_line_chars),
        Rule("top_2gram", "top_2gram", ">", max_top_2gram, _NGRAMS),
        Rule("top_3gram", "top_3gram", ">", max_top_3gram, _NGRAMS),
        Rule("top_4gram", "top_4gram", ">", max_top_4gram, _NGRAMS),
        Rule("repeated_5grams", "5grams", ">", max_repeated_5grams, _NGRAMS),
        Rule("repeated_6grams", "6grams", ">", max_repeated_6grams, _NGRAMS),
        Rule("repeated_7grams", "7grams", ">", max_repeated_7grams, _NGRAMS),
        Rule("repeated_8grams", "8grams", ">", max_repeated_8grams, _NGRAMS),
        Rule("repeated_9grams", "9grams", ">", max_repeated_9grams, _NGRAMS),
        Rule("repeated_10grams", "10grams", ">", max_repeated_10grams, _NGRAMS),
    ]
    signals = feature(
        GopherRepetitionSignals,
        name=f"{name}_signals",
        batch=True,
        **reading(column),
        returns={"tokens": int} | {rule.signal: float for rule in rules},
        prefix=f"{name}_",
        where=where,
        memory="6GB",  # Enough for 100 MB in which every byte is a token. Prose needs a quarter of that.
    )
    return [signals, *verdict(name, [Rule("no_text", "tokens", "<", 1), *rules], where, language)]
