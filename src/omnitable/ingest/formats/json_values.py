"""One JSON record, read exactly."""

import json
import re
from collections import Counter
from typing import Any

MOST_NESTING = 200
HALF_SURROGATES = "records had half of a surrogate pair, now U+FFFD"

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if members[key] is not value and members[key] != value:
                raise ValueError(f"the key {key!r} is given twice, with different values")
    return members


# Raw tabs and other control characters in strings are common and unambiguous.
_decode = json.JSONDecoder(object_pairs_hook=_object, strict=False).decode


def parse_record(raw: bytes, notes: Counter[str]) -> dict[str, Any]:
    """Raises ValueError, with the reason, for a record that has to be rejected."""
    try:
        text = raw.decode()
        value = _decode(text)
    except UnicodeDecodeError as error:
        raise ValueError(f"not valid UTF-8 at byte {error.start + 1}") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}") from None
    except RecursionError:
        raise ValueError(f"nested more than {MOST_NESTING} levels deep") from None
    if text.count("[") + text.count("{") > MOST_NESTING and _too_deep(value):
        raise ValueError(f"nested more than {MOST_NESTING} levels deep")
    if _ESCAPED_SURROGATE.search(text):
        mended, count = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        if count:
            value = _decode(mended)
            notes[HALF_SURROGATES] += 1
    return value if type(value) is dict else {"value": value}


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MOST_NESTING + 1):
        containers = [item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = [child for item in containers for child in (item.values() if type(item) is dict else item)]
    return True
