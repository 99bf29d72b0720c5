"""C4's line removal and signals."""

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.characters import DECIMAL, OPENS_SENTENCE, TERMINAL, decode, decode_before, strip
from omnitable.ops.kernels.jit import Array, helper, inline, kernel, scratch
from omnitable.ops.kernels.spans import NEWLINE, PADDING, ends_in_dots, find, first_bits
from omnitable.ops.kernels.tokens import Tokens, known_token_counts, shared_tokens, tokenize
from omnitable.ops.kernels.vectors import WIDTH, copy_vector, equal, equal_folded, lowest_bit

_OPEN, _CLOSE, _CURLY, _CAPITAL_A, _CAPITAL_Z = b"[]{AZ"
_C, _F, _J, _L, _M, _O, _P, _S, _T, _U, _V, _Y = b"cfjlmopstuvy"
_LINE_ENDS = tuple(map(ord, "\"'」』"))
_LOREM_IPSUM, _JAVASCRIPT, _POLICY, _CURLY_BRACKET = 1, 2, 4, 8
_PHRASES = {
    "lorem ipsum": _LOREM_IPSUM,
    "javascript": _JAVASCRIPT,
    "terms of use": _POLICY,
    "privacy policy": _POLICY,
    "cookie policy": _POLICY,
    "uses cookies": _POLICY,
    "use of cookies": _POLICY,
    "use cookies": _POLICY,
}


def _rows(phrases: list[str]) -> Array:
    """One row of bytes a phrase, ended by zeros."""
    return np.array([phrase.encode() for phrase in phrases], "S20").view(np.uint8).reshape(-1, 20)


_PHRASE_BYTES, _PHRASE_KINDS = _rows(list(_PHRASES)), np.array(list(_PHRASES.values()))
_CITATION_BYTES = _rows(["[edit]", "[citation needed]"])
_COUNTS = np.dtype([(name, np.int64) for name in ("sentences", "tokens", "removed_lines", "phrases", "edited")])


def measure(
    column: pa.Array, min_line_words: int, max_word_length: int, terminal_punctuation: bool
) -> tuple[pa.Array, dict[str, Array]]:
    """The cleaned texts, and the signals."""
    tokens, count = shared_tokens(column), len(column)
    data, offsets, counts = (
        scratch(len(tokens.data) + PADDING, np.uint8),
        np.zeros(count + 1, np.int32),
        np.zeros(count, _COUNTS),
    )
    _clean(tokens, min_line_words, max_word_length, terminal_punctuation, data, offsets, counts)
    clean = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1]]))
    # Removing a citation mark can join or split tokens, so those few texts are read again.
    if len(edited := np.flatnonzero(counts["edited"])):
        again, sentences = tokenize(clean.take(edited)), np.zeros(len(edited), np.int64)
        _count_all_sentences(again, sentences)
        counts["sentences"][edited], counts["tokens"][edited] = sentences, np.diff(again.first_tokens)
    known_token_counts.set(clean, counts["tokens"])
    return clean, {
        "sentences": counts["sentences"].copy(),
        "removed_lines": counts["removed_lines"].copy(),
        "lorem_ipsum": counts["phrases"] & _LOREM_IPSUM != 0,
        "curly_bracket": counts["phrases"] & _CURLY_BRACKET != 0,
    }


@inline
def _count_sentences(tokens: Tokens, number: int) -> int:
    """A sentence starts a line, and another starts at the first token after a terminal that is not punctuation."""
    kinds = tokens.kinds[tokens.lines[number]["first_token"] : tokens.lines[number]["stop_token"]]
    sentences, ended = 1, False
    for token in range(len(kinds)):
        opens = kinds[token] & OPENS_SENTENCE != 0
        sentences += ended & opens
        ended = (ended & ~opens) | (kinds[token] & TERMINAL != 0)
    return sentences


@kernel
def _count_all_sentences(tokens: Tokens, sentences: Array) -> None:
    for text in range(len(sentences)):
        for number in range(tokens.first_lines[text], tokens.first_lines[text + 1]):
            sentences[text] += _count_sentences(tokens, number)


@inline
def _match_end(data: Array, at: int, stop: int, phrase: Array, any_case: bool) -> int:
    """Where `phrase` ends if it starts at `at`, else 0."""
    n = 0
    while phrase[n]:
        byte = data[at + n] + 0
        if any_case and _CAPITAL_A <= byte <= _CAPITAL_Z:
            byte += 32
        if byte != phrase[n] or at + n >= stop:
            return 0
        n += 1
    return at + n


@helper
def _citation_end(data: Array, flags: Array, start: int, stop: int) -> int:
    """Where the citation mark that opens at `start` ends, or 0."""
    at = start + 1
    while at < stop:
        code, at = decode(data, at)
        if code == _CLOSE:
            return at
        if not flags[code] & DECIMAL:
            break
    end = 0
    for row in range(len(_CITATION_BYTES)):
        end = max(end, _match_end(data, start, stop, _CITATION_BYTES[row], False))
    return end


@inline
def _copy_without_citations(data: Array, flags: Array, at: int, stop: int, out: Array, to: int) -> int:
    while at < stop:
        copy_vector(out, to, data, at)
        plain = min(lowest_bit(equal(data, at, _OPEN)), WIDTH, stop - at)
        at, to = at + plain, to + plain
        if plain < WIDTH and at < stop:
            end = _citation_end(data, flags, at, stop)
            at, to = (end, to) if end else (at + 1, to + 1)
    return to


@inline
def _three(data: Array, at: int, first: int, middle: int, gap: int, last: int, reach: int) -> int:
    return equal_folded(data, at, first) & equal_folded(data, at + gap, middle) & equal_folded(data, at + reach, last)


@inline
def _find_phrases(data: Array, at: int, stop: int) -> int:
    found = _CURLY_BRACKET * (find(data, at, stop, _CURLY) < stop)
    while at < stop:
        # Three telling letters of each phrase pick out the few places worth comparing.
        places = (
            _three(data, at, _L, _M, 4, _P, 7)
            | _three(data, at, _J, _V, 2, _S, 4)
            | _three(data, at, _T, _M, 3, _F, 7)
            | _three(data, at, _P, _V, 3, _Y, 6)
            | _three(data, at, _C, _P, 7, _Y, 12)
            | _three(data, at, _U, _S, 1, _O, 6)
            | _three(data, at, _U, _S, 1, _F, 5)
        ) & first_bits(stop - at)
        while places:
            for row in range(len(_PHRASE_KINDS)):
                if _match_end(data, at + lowest_bit(places), stop, _PHRASE_BYTES[row], True):
                    found |= _PHRASE_KINDS[row]
            places &= places - 1
        at += WIDTH
    return found


@inline
def _ends_sentence(data: Array, flags: Array, start: int, stop: int) -> bool:
    last = decode_before(data, start, stop)[0]
    return (flags[last] & TERMINAL != 0 or last in _LINE_ENDS) and not ends_in_dots(data, start, stop)


@kernel
def _clean(
    tokens: Tokens, min_words: int, max_length: int, terminal: bool, out: Array, offsets: Array, counts: Array
) -> None:
    for text in range(len(counts)):
        count, kept = counts[text], 0
        begin = to = offsets[text] + 0
        for number in range(tokens.first_lines[text], tokens.first_lines[text + 1]):
            line = tokens.lines[number]
            if line["longest_word"] > max_length or line["words"] < min_words:
                continue
            start = to + (kept > 0)
            out[to] = NEWLINE
            stop = _copy_without_citations(tokens.data, tokens.flags, line["start"] + 0, line["stop"] + 0, out, start)
            if terminal and (stop == start or not _ends_sentence(out, tokens.flags, start, stop)):
                continue
            phrases = _find_phrases(out, start, stop)
            count["phrases"] |= phrases & ~_CURLY_BRACKET if phrases & _JAVASCRIPT else phrases
            if phrases & (_JAVASCRIPT | _POLICY):
                continue
            to, kept = stop, kept + 1
            count["edited"] |= stop - start != line["stop"] - line["start"]
            count["tokens"] += line["stop_token"] - line["first_token"]
            count["sentences"] += _count_sentences(tokens, number)
        first, last = strip(out, tokens.flags, begin, to)
        if first > begin:
            for at in range(last - first):
                out[begin + at] = out[first + at]
        offsets[text + 1] = begin + last - first
        count["removed_lines"] = tokens.first_lines[text + 1] - tokens.first_lines[text] - kept
