"""Matching URLs with millions of domains and addresses, held as sorted 64-bit hashes.

A host is hashed from its end, so one pass meets every parent domain. A path goes on from its host's hash.
"""

from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from omnitable.model.types import scatter
from omnitable.ops.kernels.jit import Array, inline, kernel
from omnitable.ops.kernels.spans import DOT, Texts, combine, unpack
from omnitable.ops.texts import as_strings

_SLASH, _QUESTION, _HASH, _AT, _COLON, _AMPERSAND, _BRACKET, _W = b"/?#@:&]w"
# What hosts files and ad blockers put around a domain, and their comments.
_DECORATION = r"^(?:0\.0\.0\.0|127\.0\.0\.1|::1?)\s+|^\|\||^\*?\.|\^(?:\$.*)?$|\s+#.*|^!.*"
_PARTS = r"(?s)^(?P<scheme>(?:[^/?#]*//)?)(?P<host>[^/?#]*)(?P<path>.*)"


class Sites:
    def __init__(self, pieces: Iterable[pa.Array]) -> None:
        hashed = []
        for lines in pieces:
            # Most lists are bare domains, for which the slower replacement has nothing to do.
            if pc.any(pc.match_substring_regex(lines, r"[\s|*^]|^\.")).as_py():
                lines = pc.ascii_split_whitespace(pc.replace_substring_regex(lines, _DECORATION, "")).flatten()
            hashed.append(np.zeros(len(lines), np.int64))
            _hash_entries(*_in_ascii(lines), hashed[-1])
        self._keys = np.concatenate(hashed)
        self._keys.sort()
        # Where the keys with each run of leading bits start, so that a look-up reads a few neighbours.
        bits = max(len(self._keys).bit_length() - 2, 1)
        self._shift = 63 - bits
        self._bounds = np.r_[np.searchsorted(self._keys, np.arange(1 << bits) << self._shift), len(self._keys)]
        self.match(pa.array([""]))

    def match(self, urls: pa.Array) -> pa.Array:
        """The widest entry that covers each URL, in plain form, or NULL."""
        texts = _in_ascii(urls)
        spans = np.zeros((len(urls), 4), np.int64)
        _match(*texts, self._keys, self._bounds, self._shift, spans)
        rows, data = np.flatnonzero(spans[:, 1]), texts.data.data
        found = [(bytes(data[a:b]) + data[c:d]).lower() for a, b, c, d in spans[rows].tolist()]
        return scatter(pa.array(found, pa.string()), rows, len(urls))


def _in_ascii(urls: pa.Array) -> Texts:
    """Hosts in Punycode and paths in percent-encoding, as crawlers record them."""
    urls = pc.utf8_trim_whitespace(as_strings(urls))
    foreign = pc.invert(pc.string_is_ascii(urls)).fill_null(False)
    if foreign.true_count:
        parts = pc.extract_regex(urls.filter(foreign), _PARTS).to_pylist()
        plain = [quote(p["scheme"] + _punycode(p["host"]) + p["path"], safe=bytes(range(128))) for p in parts]
        urls = pc.replace_with_mask(urls, foreign, pa.array(plain))
    return unpack(urls)


def _punycode(host: str) -> str:
    name, colon, port = host.partition(":")
    with suppress(UnicodeError):
        if len(name) <= 253:  # The most that DNS allows. The codec's time is quadratic.
            return name.encode("idna").decode() + colon + port
    return host


@inline
def _locate(data: Array, start: int, stop: int) -> tuple[int, int, int, int]:
    """The host's span, without a user or a port, and the span of the path and query."""
    path = start
    while path < stop and data[path] != _QUESTION and data[path] != _HASH:
        if data[path] == _SLASH:
            if path + 1 == stop or data[path + 1] != _SLASH or (path > start and data[path - 1] != _COLON):
                break
            path += 1
            start = path + 1
        elif data[path] == _AT:
            start = path + 1
        path += 1
    host_stop = path
    for at in range(start, path):
        if data[at] == _COLON or data[at] == _BRACKET:
            host_stop = min(host_stop, at) if data[at] == _COLON else path
    while host_stop > start and data[host_stop - 1] == DOT:
        host_stop -= 1
    end = path
    while end < stop and data[end] != _HASH:
        end += 1
    return start, host_stop, path, end


@inline
def _without_www(data: Array, start: int, stop: int) -> int:
    if stop - start < 5 or data[start + 3] != DOT:
        return start
    if data[start] | 32 == _W and data[start + 1] | 32 == _W and data[start + 2] | 32 == _W:
        for at in range(start + 4, stop):  # www.ck is a domain, and ck a whole country.
            if data[at] == DOT:
                return start + 4
    return start


@inline
def _add(state: int, byte: int) -> int:
    return (state ^ (byte + 32 * (65 <= byte <= 90))) * 0x2545F4914F6CDD1D + 1


@inline
def _key(state: int) -> int:
    return combine(state, 0) & 0x7FFFFFFFFFFFFFFF


@inline
def _listed(keys: Array, bounds: Array, shift: int, state: int) -> bool:
    key, found = _key(state), False
    for at in range(bounds[key >> shift], bounds[(key >> shift) + 1]):
        found |= keys[at] == key
    return found


@kernel
def _hash_entries(data: Array, offsets: Array, keys: Array) -> None:
    for row in range(len(keys)):
        start, stop, path, end = _locate(data, offsets[row], offsets[row + 1])
        while end > path and data[end - 1] == _SLASH:
            end -= 1
        state = 0
        for at in range(stop - 1, _without_www(data, start, stop) - 1, -1):
            state = _add(state, data[at])
        for at in range(path, end):
            state = _add(state, data[at])
        keys[row] = _key(state)


@kernel
def _match(data: Array, offsets: Array, keys: Array, bounds: Array, shift: int, spans: Array) -> None:
    for row in range(len(spans)):
        start, stop, path, end = _locate(data, offsets[row], offsets[row + 1])
        start, state = _without_www(data, start, stop), 0
        for at in range(stop - 1, start - 1, -1):
            state = _add(state, data[at])
            if (at == start or data[at - 1] == DOT) and _listed(keys, bounds, shift, state):
                spans[row, 0], spans[row, 1] = at, stop
                break
        if spans[row, 1]:
            continue
        for at in range(path, end):
            state, after = _add(state, data[at]), data[at + 1]
            whole = (at + 1 == end) | (after == _SLASH) | (after == _QUESTION) | (after == _AMPERSAND)
            if whole and _listed(keys, bounds, shift, state):
                spans[row, 0], spans[row, 1], spans[row, 2], spans[row, 3] = start, stop, path, at + 1
                break
