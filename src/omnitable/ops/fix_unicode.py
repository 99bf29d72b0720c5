"""Repair of mojibake and stray control characters by ftfy (Speer 2019), and Unicode normalization."""

import re
import unicodedata
from typing import Any, Literal, get_args

from omnitable.features.declare import Feature, feature
from omnitable.model.errors import DefinitionError

Form = Literal["NFC", "NFKC", "NFD", "NFKD"]

#: Normalizing takes time in the square of a run of combining marks, so a longer one is parted by U+034F, as in
#: Unicode's stream-safe format. No language has such a run.
MOST_MARKS = 30
_MARK = r"(?:[^\PM\x{34F}]|[\x{FF9E}\x{FF9F}])"
_LINE = re.compile(".+\n?|\n")


class FixUnicode:
    """The text without mojibake, control characters, terminal escapes and Latin ligatures, normalized."""

    operator_version = 1

    def __init__(self, form: Form) -> None:
        import ftfy

        self._fix, self._form = ftfy.fix_text, form
        # Curly quotes, full-width punctuation and "&amp;" are what the author wrote, so they stay.
        self.config = ftfy.TextFixerConfig(
            unescape_html=False, uncurl_quotes=False, fix_character_width=False, normalization=form, explain=False
        )
        self._damage = _damage_pattern()

    def __call__(self, text: Any) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        from omnitable.ops.texts import as_strings

        text = as_strings(text)
        damaged = self._needs_repair(text)
        if not damaged.any():
            return text
        parted = pc.replace_substring_regex(text.filter(damaged), f"({_MARK}{{{MOST_MARKS}}})({_MARK})", "\\1\u034f\\2")
        # ftfy works a line at a time, so the sound lines of a damaged text can pass it by as well.
        texts = [_LINE.findall(value) for value in parted.to_pylist()]
        verdicts = iter(self._needs_repair(pa.array([line for lines in texts for line in lines], pa.string())))
        repaired = ["".join(self._fix(line, self.config) if next(verdicts) else line for line in t) for t in texts]
        return pc.replace_with_mask(text, damaged, pa.array(repaired, pa.string()))

    def _needs_repair(self, texts: Any) -> Any:
        import numpy as np
        import pyarrow.compute as pc

        damaged = np.array(pc.match_substring_regex(texts, self._damage).fill_null(False))
        unsure = ~damaged & ~np.array(pc.string_is_ascii(texts).fill_null(True))
        damaged[unsure] = [not unicodedata.is_normalized(self._form, text) for text in texts.filter(unsure).to_pylist()]
        return damaged


def fix_unicode(
    column: str = "text", *, name: str = "fixed_text", where: str | None = None, form: Form = "NFC"
) -> Feature:
    """`fixed_text`: the text repaired, with "\\n" for every line break, in the normal form `form`."""
    if form not in get_args(Form):
        raise DefinitionError(f"form is one of {', '.join(get_args(Form))}, not {form!r}.")
    options = {"batch": True, "returns": str, "stage": "processed"}
    return feature(FixUnicode, name=name, inputs=[column], args={"form": form}, where=where, **options)


def _damage_pattern() -> str:
    """Matches wherever ftfy would act, normalization aside. It is made of ftfy's own tables, in RE2's syntax."""
    from ftfy import badness, chardata

    # Out go the layout and comments of a verbose pattern. RE2's \w and \s are ASCII, so any character stands in.
    parts = re.findall(r"\[[^\]]*\]|#.*|\\.|[^ \n]", badness.BADNESS_RE.pattern)
    mojibake = "".join("(?s:.)" if part in (r"\w", r"\s") else part for part in parts if part[0] != "#")
    characters = [*chardata.CONTROL_CHARS, *chardata.LIGATURES, *map(ord, "\r\x1b\u2028\u2029")]
    return "(?m)[" + "".join(rf"\x{{{code:x}}}" for code in characters) + "]|" + mojibake
