"""Gopher's repetition rules: Rae et al. 2021, "Scaling Language Models", table A1."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import Limit, Rule, verdict, warm_up_text


class GopherRepetitionSignals:
    """How much of a text repeats itself."""

    operator_version = 1

    def __init__(self) -> None:
        from omnitable.ops.kernels.gopher_repetition import measure

        self._measure = measure
        self(warm_up_text())

    def __call__(self, text: Any) -> dict[str, Any]:
        return self._measure(text)


def gopher_repetition(
    column: str = "text",
    *,
    name: str = "gopher_repetition",
    where: str | None = None,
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
        Rule("top_2gram", "top_2gram", ">", max_top_2gram),
        Rule("top_3gram", "top_3gram", ">", max_top_3gram),
        Rule("top_4gram", "top_4gram", ">", max_top_4gram),
        Rule("repeated_5grams", "5grams", ">", max_repeated_5grams),
        Rule("repeated_6grams", "6grams", ">", max_repeated_6grams),
        Rule("repeated_7grams", "7grams", ">", max_repeated_7grams),
        Rule("repeated_8grams", "8grams", ">", max_repeated_8grams),
        Rule("repeated_9grams", "9grams", ">", max_repeated_9grams),
        Rule("repeated_10grams", "10grams", ">", max_repeated_10grams),
    ]
    signals = feature(
        GopherRepetitionSignals,
        name=f"{name}_signals",
        batch=True,
        inputs=[column],
        returns={"tokens": int} | {rule.signal: float for rule in rules},
        prefix=f"{name}_",
        where=where,
        memory="6GB",  # Enough for 100 MB in which every byte is a token. Prose needs a quarter of that.
    )
    return [signals, *verdict(name, [Rule("no_text", "tokens", "<", 1), *rules], where)]
