"""FineWeb's own rules: Penedo et al. 2024, "The FineWeb Datasets", section 3.6."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import UNPUNCTUATED, Limit, Rule, verdict, warm_up_text, whole_number


class FineWebSignals:
    """How much a text looks like a list or a menu."""

    operator_version = 2

    def __init__(self, short_line_length: int) -> None:
        from omnitable.ops.kernels.fineweb import measure

        self._measure, self._short_line_length = measure, short_line_length
        self(warm_up_text())

    def __call__(self, text: Any) -> dict[str, Any]:
        return self._measure(text, self._short_line_length)


def fineweb(
    column: str = "clean_text",
    *,
    name: str = "fineweb",
    where: str | None = None,
    language: str | None = None,
    min_punctuated_lines: Limit = 0.12,
    max_short_lines: Limit = 0.67,
    max_duplicate_chars: Limit = 0.01,
    max_newlines: Limit = 0.3,
    short_line_length: int = 30,
) -> list[Feature]:
    """Signals of the lines that C4 left, with `NAME_reason` and `NAME_ok`.

    `short_line_length` defines a signal, so changing it reads the text again.
    """
    rules = [
        Rule("no_lines", "lines", "<", 1),
        Rule("unpunctuated_lines", "punctuated_lines", "<", min_punctuated_lines, {UNPUNCTUATED: None}),
        Rule("short_lines", "short_lines", ">", max_short_lines),
        Rule("duplicate_chars", "duplicate_chars", ">", max_duplicate_chars),
        Rule("newlines", "newlines", ">", max_newlines),
    ]
    signals = feature(
        FineWebSignals,
        name=f"{name}_signals",
        batch=True,
        inputs=[column],
        args={"short_line_length": whole_number("short_line_length", short_line_length)},
        returns={rule.signal: float for rule in rules} | {"lines": int},
        prefix=f"{name}_",
        where=where,
    )
    return [signals, *verdict(name, rules, where, language)]
