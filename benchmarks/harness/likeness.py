"""How alike two documents are, as MinHash deduplication sees it."""

import re

SHINGLE_WORDS = 5


def shingles(text: str) -> set[tuple[str, ...]]:
    # Digits are left out, since deduplication treats all numbers as one.
    words = re.findall(r"[^\W\d_]+", text.lower())
    return {tuple(words[at : at + SHINGLE_WORDS]) for at in range(max(1, len(words) - SHINGLE_WORDS + 1))}


def jaccard(one: str, other: str) -> float:
    first, second = shingles(one), shingles(other)
    return len(first & second) / len(first | second)
