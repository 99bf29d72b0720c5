"""Gopher's quality rules: Rae et al. 2021, "Scaling Language Models", appendix A.1.1."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import ENGLISH, OTHERS, UNSPACED, Limit, Rule, Text, reading, verdict, warm_up_text
from omnitable.ops.stop_words import count_stop_words


class GopherQualitySignals:
    """How much a text looks like prose."""

    operator_version = 2

    def __init__(self) -> None:
        from omnitable.ops.kernels.gopher_quality import measure

        self._measure = measure
        self(warm_up_text())

    def __call__(self, text: Any = None, fallback: Any = None, language: Any | None = None) -> dict[str, Any]:
        from omnitable.ops.texts import either

        text = either(text, fallback)
        signals: dict[str, Any] = self._measure(text)
        if language is not None:
            signals["stop_words"] = counts = signals["stop_words"].tolist()
            for row, code in enumerate(language.to_pylist()):
                if code is not None and code not in ENGLISH:
                    counts[row] = count_stop_words(text[row].as_py() or "", code)
        return signals


def gopher_quality(
    column: Text = "text",
    *,
    name: str = "gopher_quality",
    where: str | None = None,
    language: str | None = None,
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
    """Signals of length, symbols and stop words, with `NAME_reason` and `NAME_ok`.

    `language` names a column of language codes, by which stop words are chosen and limits adjusted.
    """
    rules = [
        Rule("too_few_words", "words", "<", min_words),
        Rule("too_many_words", "words", ">", max_words),
        Rule("short_words", "mean_word_length", "<", min_mean_word_length, {UNSPACED: 0.4, OTHERS: 0.7}),
        Rule("long_words", "mean_word_length", ">", max_mean_word_length, {OTHERS: 1.6}),
        Rule("hashes", "hashes", ">", max_hashes),
        Rule("ellipses", "ellipses", ">", max_ellipses),
        Rule("bullet_lines", "bullet_lines", ">", max_bullet_lines),
        Rule("ellipsis_lines", "ellipsis_lines", ">", max_ellipsis_lines),
        Rule("too_few_letters", "letter_tokens", "<", min_letter_tokens, {OTHERS: 0.85}),
        Rule("too_few_stop_words", "stop_words", "<", min_stop_words),
    ]
    signals = feature(
        GopherQualitySignals,
        name=f"{name}_signals",
        batch=True,
        **reading(column),
        inputs={"language": language} if language else {},
        returns={rule.signal: float for rule in rules} | {"words": int, "stop_words": int},
        prefix=f"{name}_",
        where=where,
    )
    return [signals, *verdict(name, rules, where, language)]
