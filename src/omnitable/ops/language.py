"""Language identification by CLD2, whose tables come with its package."""

import re
from collections.abc import Iterable
from typing import Any

from omnitable.features.declare import Feature, feature, sql_feature
from omnitable.model.errors import DefinitionError, suggestion
from omnitable.model.names import quote
from omnitable.ops.rules import Text, reading, some_names, warm_up_text

#: ISO 639's code for "undetermined".
UNKNOWN = "und"
#: (windows, bytes in each), spread evenly over a text. The second look is for texts that the first leaves in doubt.
GLANCE, SECOND_LOOK = (3, 96), (16, 256)
#: A glance settles a text if this percentage of it is in one language.
CLEAR_PERCENT = 90

_ISO_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh", "xx-Bugi": "bug", "xx-Goth": "got"}
_NOT_LANGUAGES = ("un", "xx", "zzp")
# CLD2 refuses control characters and noncharacters.
_NONCHARACTERS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_REFUSED = re.compile(f"[\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NONCHARACTERS}]")


class Language:
    """The main language of a text, and the share of a sample of the text that is in it."""

    operator_version = 2

    def __init__(self) -> None:
        import pycld2

        from omnitable.ops.kernels.plain_english import is_plain_english

        self._is_plain_english = is_plain_english
        is_plain_english(warm_up_text())
        self._detect, self._refusal = pycld2.detect, pycld2.error
        self._codes = _codes()

    def __call__(self, text: Any = None, fallback: Any = None) -> dict[str, Any]:
        from omnitable.ops.texts import either, utf8_spans

        text = either(text, fallback)
        data, offsets = utf8_spans(text)
        codes, scores = ["en"] * len(text), [1.0] * len(text)
        for row in (~self._is_plain_english(text)).nonzero()[0].tolist():
            whole = data[offsets[row] : offsets[row + 1]]
            code, percent = self._judge(_sample(whole, *GLANCE))
            if percent < CLEAR_PERCENT and len(whole) > GLANCE[0] * GLANCE[1]:
                code, percent = self._judge(_sample(whole, *SECOND_LOOK))
            codes[row], scores[row] = code, percent / 100
        return {"": codes, "_score": scores}

    def _judge(self, sample: str) -> tuple[str, int]:
        try:
            found = self._detect(sample, True)
        except self._refusal:
            found = self._detect(sample := _REFUSED.sub(" ", sample), True)
        _, code, percent, _ = found[2][0]
        if code not in self._codes and len(sample) < GLANCE[0] * GLANCE[1]:
            # Short text gets a guess, at half the score. Long text with no language is gibberish.
            _, code, percent, _ = self._detect(sample, True, bestEffort=True)[2][0]
            percent //= 2
        return (self._codes[code], percent) if code in self._codes else (UNKNOWN, 0)


def language(column: Text = "text", *, name: str = "detected_lang", where: str | None = None) -> Feature:
    """`detected_lang` (ISO 639-1 where there is one, "und" for none) and `detected_lang_score`, from 0 to 1."""
    returns = {"": str, "_score": float}
    return feature(Language, name=name, prefix=name, batch=True, returns=returns, where=where, **reading(column))


def language_in(
    languages: str | Iterable[str],
    *,
    column: str = "detected_lang",
    name: str = "language_ok",
    where: str | None = None,
) -> Feature:
    """`language_ok`: whether `ops.language` found one of `languages`, such as "en,de". "all" lets every row pass."""
    given = ",".join(some_names("languages", languages)).split(",")
    wanted = sorted({code.strip().lower() for code in given} - {""})
    if wanted == ["all"]:
        return sql_feature(
            name, f"{quote(column)} IS NULL OR true", where=where, description="Every language is wanted."
        )
    known = {UNKNOWN, *_codes().values()}
    if unknown := [code for code in wanted or [""] if code not in known]:
        raise DefinitionError(
            f"{unknown[0]!r} is not a language that can be detected.{suggestion(unknown[0], known)} "
            "Give ISO 639-1 codes, as in en,de,zh, or all."
        )
    listed = ", ".join(f"'{code}'" for code in wanted)
    return sql_feature(
        name, f"coalesce({quote(column)} IN ({listed}), false)", where=where, description="The language is wanted."
    )


def _codes() -> dict[str, str]:
    """The ISO code for each of CLD2's own."""
    import pycld2

    detected = set(pycld2.DETECTED_LANGUAGES)
    codes = (code for name, code in pycld2.LANGUAGES if name in detected and code not in _NOT_LANGUAGES)
    return {code: _ISO_CODES.get(code, code) for code in codes}


def _sample(data: memoryview, windows: int, size: int) -> str:
    """The middle of each of `windows` equal parts, since the ends of a page are its least typical."""
    if len(data) <= windows * size:
        return str(data, "utf-8")
    part = len(data) // windows
    starts = range((part - size) // 2, part * windows, part)
    return b" ".join([data[start : start + size] for start in starts]).decode(errors="ignore")
