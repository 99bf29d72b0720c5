"""The text of a web page, by the charset that it declares."""

import re
from collections import Counter

import webencodings

UNDECODABLE = "A page had bytes that are not in its charset, which became U+FFFD"
UNDECLARED = "A page that declares no charset and is not UTF-8 was read as windows-1252, as browsers do"

_DECLARATION = re.compile(
    rb"""<(?:meta\s[^>]*?charset|\?xml\s[^>]*?encoding)\s*=\s*["']?\s*([-\w:.]+)""", re.IGNORECASE
)
_PRESCAN_BYTES = 8192
#: Python's codecs of these names lack characters that browsers accept under them.
_SUPERSETS = {"gbk": "gb18030"}


def decode_page(body: bytes, charset: str | None, notes: Counter[str]) -> str:
    """A byte order mark counts first, then `charset` from the response, then the page's own declaration."""
    inside = _DECLARATION.search(body, 0, _PRESCAN_BYTES)
    own = _lookup(inside[1].decode()) if inside else None
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    declared = [found for found in (_lookup(charset), own if own and "16" not in own.name else None) if found]
    for encoding in declared or [webencodings.UTF8]:
        try:
            return str(webencodings.decode(body, encoding, errors="strict")[0])
        except UnicodeDecodeError as error:
            was_cut = error.end == len(error.object)
    if declared or was_cut:
        notes[UNDECODABLE] += 1
        return str(webencodings.decode(body, declared[0] if declared else webencodings.UTF8)[0])
    notes[UNDECLARED] += 1
    return str(webencodings.decode(body, "windows-1252")[0])


def _lookup(label: str | None) -> webencodings.Encoding | None:
    found = webencodings.lookup(label.strip("\"' ")) if label else None
    if found is None or found.name == "replacement":
        return None
    return webencodings.lookup(_SUPERSETS.get(found.name, found.name))
