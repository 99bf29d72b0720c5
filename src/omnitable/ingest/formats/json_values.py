"""One JSON record, read exactly."""

import json
import math
import re
from collections import Counter
from typing import Any

from omnitable.ingest import limits
from omnitable.ingest.formats.streams import not_utf8

HALF_SURROGATES = "Half of a surrogate pair, which is not a character, became U+FFFD"

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
#: What is left of a number, a word or an escape that has lost its end.
_STUMP = re.compile(r"\\?[-+.\w]{0,9}\s*")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if json.dumps(members[key]) != json.dumps(value):
                raise ValueError(f"the key {key!r} is given twice, with different values")
    return members


def _float(text: str) -> float:
    number = float(text)
    if math.isinf(number):
        raise ValueError(f"the number {text[:40]} is out of a float's range")
    return number


# Raw tabs and other control characters in strings are common and unambiguous.
_decode = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float, strict=False).decode


def parse_value(raw: bytes, notes: Counter[str]) -> Any:
    """Raises ValueError, with the reason, for a record that has to be rejected."""
    try:
        text = raw.decode()
        value = _decode(text)
    except UnicodeDecodeError as error:
        raise ValueError(not_utf8(error)) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1:,}") from None
    except RecursionError:
        raise _nesting_error() from None
    if len(raw) > 2 * limits.NESTING and _too_deep(value, raw):
        raise _nesting_error()
    if _ESCAPED_SURROGATE.search(text):
        mended, count = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        if count:
            value = _decode(mended)
            notes[HALF_SURROGATES] += 1
    return value


def is_value(raw: bytes) -> bool:
    try:
        _decode(raw.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True


def is_unfinished(raw: bytes) -> bool:
    """Whether this is the beginning of an object or an array, with nothing wrong but that it stops."""
    text = raw.decode(errors="ignore").strip()
    try:
        _decode(text)
    except json.JSONDecodeError as error:
        stops = error.msg.startswith("Unterminated") or _STUMP.fullmatch(text, error.pos) is not None
        return text.startswith(("{", "[")) and stops and not error.msg.startswith("Extra")
    except (ValueError, RecursionError):
        pass
    return False


def _nesting_error() -> ValueError:
    return ValueError(f"nested more than {limits.NESTING} levels deep")


def _too_deep(value: Any, raw: bytes) -> bool:
    if raw.count(b"[") + raw.count(b"{") <= limits.NESTING:
        return False
    level = [value]
    for _ in range(limits.NESTING + 1):
        containers = [item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if type(item) is dict else item)]
    return True
