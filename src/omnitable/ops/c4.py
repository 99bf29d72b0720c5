"""C4's rules: Raffel et al. 2020, "Exploring the Limits of Transfer Learning", section 2.2."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import UNPUNCTUATED, Limit, Rule, Text, reading, switch, verdict, warm_up_text, whole_number


class C4Signals:
    """The text without its boilerplate lines and citation marks, and what was found on the way."""

    operator_version = 2

    def __init__(self, prefix: str, output: str, min_line_words: int, max_word_length: int, terminal: bool) -> None:
        from omnitable.ops.kernels.c4 import measure

        self._measure, self._prefix, self._output = measure, prefix, output
        self._settings = min_line_words, max_word_length, terminal
        measure(warm_up_text(), 0, 1000, False)

    def __call__(self, text: Any = None, fallback: Any = None) -> dict[str, Any]:
        from omnitable.ops.texts import either

        clean, signals = self._measure(either(text, fallback), *self._settings)
        return {self._output: clean} | {self._prefix + name: values for name, values in signals.items()}


def c4(
    column: Text = "text",
    *,
    name: str = "c4",
    where: str | None = None,
    language: str | None = None,
    min_sentences: Limit = 5,
    drop_lorem_ipsum: bool = True,
    drop_curly_bracket: bool = True,
    min_line_words: int = 3,
    max_word_length: int = 1000,
    terminal_punctuation: bool = False,
) -> list[Feature]:
    """`clean_text` (`NAME_clean_text` under another name) and its signals, with `NAME_reason` and `NAME_ok`.

    The last three settings choose the lines that stay, so changing one reads the text again. `terminal_punctuation`
    keeps only lines that end a sentence, as C4 did and FineWeb did not.
    """
    output = "clean_text" if name == "c4" else f"{name}_clean_text"
    kinds = {"sentences": int, "removed_lines": int, "lorem_ipsum": bool, "curly_bracket": bool}
    signals = feature(
        C4Signals,
        name=f"{name}_signals",
        batch=True,
        **reading(column),
        args={
            "prefix": f"{name}_",
            "output": output,
            "min_line_words": whole_number("min_line_words", min_line_words),
            "max_word_length": whole_number("max_word_length", max_word_length),
            "terminal": switch("terminal_punctuation", terminal_punctuation),
        },
        returns={output: str} | {f"{name}_{signal}": kind for signal, kind in kinds.items()},
        where=where,
        stage="processed",
    )
    rules = [
        Rule("lorem_ipsum", "lorem_ipsum", ">", 0 if switch("drop_lorem_ipsum", drop_lorem_ipsum) else None),
        Rule("curly_bracket", "curly_bracket", ">", 0 if switch("drop_curly_bracket", drop_curly_bracket) else None),
        Rule("too_few_sentences", "sentences", "<", min_sentences, {UNPUNCTUATED: None}),
    ]
    return [signals, *verdict(name, rules, where, language)]
