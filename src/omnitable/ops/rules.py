"""What rule sets share: signals in one feature, and a verdict in SQL that holds every threshold."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from omnitable.features.declare import Feature, sql_feature
from omnitable.model.errors import DefinitionError
from omnitable.model.names import quote

if TYPE_CHECKING:
    import pyarrow as pa

    WithNulls = Any
else:
    #: A batch's array, for a feature that is also called on the rows where it is NULL.
    WithNulls = Any | None

#: A threshold. None turns its rule off.
Limit = float | None
#: A column of text, or a pair: the second is read in rows where the first has no text. The table needs one of them.
Text = str | tuple[str, str]


#: Judged by the limits as they were published: English, and Scots, which is often English mistaken.
ENGLISH = ("en", "sco")
#: Written without spaces, so that their words are estimated.
UNSPACED = ("zh", "ja", "th", "lo", "km", "my", "bo", "dz")
#: Written without a mark that the rules know for the end of a sentence.
UNPUNCTUATED = ("th", "lo", "bo", "dz")
#: Stands for every language that is not English and has no factor of its own.
OTHERS = ()
#: What a limit is multiplied by in these languages. None turns the rule off for them.
Factors = Mapping[tuple[str, ...], float | None]


class Rule(NamedTuple):
    """Drop a row, for this reason, when its signal is beyond the limit."""

    reason: str
    signal: str
    drops: Literal["<", ">"]
    limit: Limit
    factors: Factors = MappingProxyType({})


def verdict(name: str, rules: Iterable[Rule], where: str | None, language: str | None = None) -> list[Feature]:
    """`NAME_reason`, the first rule that a row breaks, and `NAME_ok`. A row with no text breaks `no_text`.

    `language` is the column that says which language's limits a row is held to. Without it, all are held to English's.
    """
    rules = list(rules)
    cases = [f"WHEN {quote(f'{name}_{rules[0].signal}')} IS NULL THEN 'no_text'"]
    cases += [
        f"WHEN {quote(f'{name}_{rule.signal}')} {rule.drops} {_limit(name, rule, language)} THEN '{rule.reason}'"
        for rule in rules
        if rule.limit is not None
    ]
    return [
        sql_feature(f"{name}_reason", f"CASE {' '.join(cases)} END", where=where, description="The first rule broken."),
        sql_feature(f"{name}_ok", f"{quote(f'{name}_reason')} IS NULL", where=where, description="No rule is broken."),
    ]


def reading(column: Text) -> dict[str, Any]:
    """The options of a feature that is called as `(text=None, fallback=None)`."""
    if isinstance(column, str):
        return {"any_of": {"text": column}}
    if not isinstance(column, tuple | list) or len(column) != 2:
        raise DefinitionError(f"column is a column's name or a pair of names, not {column!r}.")
    return {"any_of": {"text": column[0], "fallback": column[1]}}


def number(setting: str, value: object) -> str:
    """A number as SQL."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise DefinitionError(f"{setting} is a finite number, not {value!r}.")
    return repr(float(value)).removesuffix(".0")


def whole_number(setting: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) < 2**63:
        raise DefinitionError(f"{setting} is a whole number, 0 or more, not {value!r}.")
    return int(value)


def switch(setting: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise DefinitionError(f"{setting} is True or False, not {value!r}.")
    return value


def some_names(setting: str, value: object) -> list[str]:
    """One name or several, as a list."""
    names: list[Any] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise DefinitionError(f"{setting} is a name or a list of names, not {value!r}.")
    return names


def warm_up_text() -> "pa.Array":
    """A batch that reaches every kernel, so that they are compiled or loaded in set-up and not on a record's time."""
    from omnitable.model.types import from_texts

    return from_texts(["One short line.[1]"])


def _limit(name: str, rule: Rule, language: str | None) -> str:
    english = number(f"{name}: the limit for {rule.reason}", rule.limit)
    if language is None or not rule.factors:
        return english
    cases = []
    for codes, factor in sorted(rule.factors.items(), reverse=True):  # OTHERS comes last.
        test = f"IN {codes}" if codes else f"NOT IN {ENGLISH}"
        limit = "NULL" if factor is None else round(float(english) * factor, 9)
        cases.append(f"WHEN {quote(language)} {test} THEN {limit}")
    return f"CASE {' '.join(cases)} ELSE {english} END"
