"""Grows a corpus of any size from real documents.

A grown document is a real one in a cipher of its own: each word is swapped for another of the same length and about
the same frequency, the same one throughout the document. Length, lines, punctuation, case and repetition stay, so the
web rules judge it as they judge its model, while two documents from one model share few runs of words.
"""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numba
import numpy as np

# In JSON-escaped text: an escape, or a whole word that is not part of a contraction or of a word with other letters.
TOKEN = re.compile(rb"\\u....|\\.|[A-Za-z0-9'\x80-\xff]+")
SWAPPABLE = re.compile(rb"[a-z]{3,}|[0-9]+")
# The rules look for these, so a swap must neither remove nor add them.
RULE_WORDS = re.compile(rb"^(the|and|that|have|with|terms|uses?|edit|citation|needed)$|cookie|policy|privacy")
RULE_PARTS = re.compile(rb"javascript|lorem|ipsum")
GROUP_SIZE = 32
KEPT_COMMON_WORDS = 30


class Grower:
    def __init__(self, documents: Sequence[str]) -> None:
        escaped = [json.dumps(text, ensure_ascii=False).encode() for text in documents]
        found = [[(match.start(), match[0]) for match in TOKEN.finditer(text)] for text in escaped]
        groups = _swap_groups(Counter(token for tokens in found for _, token in tokens))
        places = {word: (number, at) for number, group in enumerate(groups) for at, word in enumerate(group)}
        self._letters = np.frombuffer(b"".join(itertools.chain(*groups)), np.uint8)
        starts = itertools.accumulate((len(group) * len(group[0]) for group in groups), initial=0)
        self._groups = np.array(
            [(start, len(group), len(group[0])) for start, group in zip(starts, groups, strict=False)], np.int64
        ).reshape(-1, 3)
        self._models = []
        for text, tokens in zip(escaped, found, strict=True):
            words = [(start, *places[token.lower()]) for start, token in tokens if token.lower() in places]
            self._models.append((np.frombuffer(text, np.uint8), np.array(words, np.int32).reshape(-1, 3)))

    def lines(self, seed: int) -> Iterator[bytes]:
        """JSON Lines without end. Each round uses every model once, which keeps the source's lengths."""
        random = np.random.default_rng(seed)
        numbers = itertools.count()
        while True:
            keys = random.integers(2**63, size=len(self._models)).tolist()
            for model, key in zip(random.permutation(len(self._models)).tolist(), keys, strict=True):
                text = _encipher(*self._models[model], self._groups, self._letters, key)
                name = b"%d-%d" % (seed, next(numbers))
                url = b"https://site%d.example/%s" % (model, name)
                yield b'{"id":"%s","url":"%s","source":"grown","text":%s}\n' % (name, url, text.data)

    def write(self, folder: Path, size: int, files: int, seed: int) -> None:
        """Writes at least `size` bytes, as files of nearly equal size."""
        lines = self.lines(seed)
        for number in range(files):
            with (folder / f"part-{number:04}.jsonl").open("wb", buffering=1 << 20) as file:
                written = 0
                while written * files < size:
                    written += file.write(next(lines))


def _swap_groups(tokens: Counter[bytes]) -> list[list[bytes]]:
    """Groups of lower-case words that may stand for one another."""
    counts: Counter[bytes] = Counter()
    for token, count in tokens.items():
        word = token.lower()
        if SWAPPABLE.fullmatch(word) and not RULE_WORDS.search(word) and not RULE_PARTS.search(word):
            counts[word] += count
    alike = defaultdict(list)
    for word, count in counts.most_common()[KEPT_COMMON_WORDS:]:
        is_name = tokens[word] * 2 < count
        alike[len(word), word.isdigit(), is_name].append(word)
    return [words[at : at + GROUP_SIZE] for words in alike.values() for at in range(0, len(words), GROUP_SIZE)]


@numba.njit(cache=True)
def _encipher(model, words, groups, letters, key):
    """Rotates each group of words by an amount that follows from the key."""
    text = model.copy()
    for word in range(len(words)):
        at, group, place = words[word, 0], words[word, 1], words[word, 2]
        start, size, length = groups[group, 0], groups[group, 1], groups[group, 2]
        mixed = np.uint64(key) + np.uint64(group) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        place += np.int64(mixed >> np.uint64(32)) * size >> 32
        start += (place - size if place >= size else place) * length
        for offset in range(length):
            # Bit 5 is clear only in capitals, so this keeps the model's case.
            text[at + offset] = letters[start + offset] & (model[at + offset] | 0xDF)
    return text
