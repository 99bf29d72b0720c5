"""Gopher's quality rules: Rae et al. 2021, "Scaling Language Models", appendix A.1.1."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import Limit, Rule, verdict, warm_up_text


class GopherQualitySignals:
    """How much a text looks like English prose."""

    operator_version = 1

    def __init__(self) -> None:
        from omnitable.ops.kernels.gopher_quality import measure

        self._measure = measure
        self(warm_up_text())

    def __call__(self, text: Any) -> dict[str, Any]:
        return self._measure(text)


def gopher_quality(
    column: str = "text",
    *,
    name: str = "gopher_quality",
    where: str | None = None,
    min_words: Limit = 50,
    max_words: Limit = 100_000,
    min_mean_word_length: Limit = 3,
    max_mean_word_length: Limit = 10,
    max_hashes: Limit = 0.1,
    max_ellipses: Limit = 0.1,
    max_bullet_lines: Limit = 0.9,
    max_ellipsis_lines: Limit = 0.3,
    min_letter_tokens: Limit = 0.8,
    min_stop_words: Limit = 2,
) -> list[Feature]:
    """Signals of length, symbols and stop words, with `NAME_reason` and `NAME_ok`."""
    rules = [
        Rule("too_few_words", "words", "<", min_words),
        Rule("too_many_words", "words", ">", max_words),
        Rule("short_words", "mean_word_length", "<", min_mean_word_length),
        Rule("long_words", "mean_word_length", ">", max_mean_word_length),
        Rule("hashes", "hashes", ">", max_hashes),
        Rule("ellipses", "ellipses", ">", max_ellipses),
        Rule("bullet_lines", "bullet_lines", ">", max_bullet_lines),
        Rule("ellipsis_lines", "ellipsis_lines", ">", max_ellipsis_lines),
        Rule("too_few_letters", "letter_tokens", "<", min_letter_tokens),
        Rule("too_few_stop_words", "stop_words", "<", min_stop_words),
    ]
    signals = feature(
        GopherQualitySignals,
        name=f"{name}_signals",
        batch=True,
        inputs=[column],
        returns={rule.signal: float for rule in rules} | {"words": int, "stop_words": int},
        prefix=f"{name}_",
        where=where,
    )
    return [signals, *verdict(name, rules, where)]
