"""Matching texts with the n-grams of a benchmark's items."""

from typing import Any

import numpy as np
import pyarrow as pa

from omnitable.model.types import scatter
from omnitable.ops.kernels.phrases import WEIGHTS, WORD, Phrases, split
from omnitable.ops.kernels.spans import unpack


class Ngrams:
    """`items` names the item that each of `texts` belongs to. A text of under `n` words is one n-gram."""

    def __init__(self, texts: list[str], items: list[str], n: int, min_words: int) -> None:
        units = split(unpack(pa.array(texts, pa.string())), punctuation=False)
        offsets = units.offsets
        before = np.r_[0, np.cumsum(WEIGHTS[units.kinds[: offsets[-1]]], dtype=np.int64)]
        owners = np.repeat(np.arange(len(texts)), np.diff(offsets))
        starts, ends = np.arange(offsets[-1]), offsets[owners + 1]
        stops = np.searchsorted(before, before[:-1] + n * WORD)
        words = -((before[offsets[owners]] - before[ends]) // WORD)
        wanted = ((stops <= ends) | (starts == offsets[owners])) & (words >= min_words)
        if not wanted.any():
            raise ValueError(f"no item of the benchmark has {min_words} or more words")
        lengths = np.minimum(stops, ends) - starts
        self._phrases = Phrases(units, starts[wanted], lengths[wanted], punctuation=False)
        names = pa.array(items).dictionary_encode()
        self._names, self._items = names.dictionary, names.indices.to_numpy()[owners[wanted]]
        self._own = np.ones(len(self._items), np.bool_)
        first = self._phrases.first
        self._own[first[self._items != self._items[first]]] = False

    def match(self, column: pa.Array) -> dict[str, Any]:
        hits, size = self._phrases.find(column), len(column)
        pairs = hits.rows * len(self._names) + self._items[hits.phrases]
        _, firsts, pair_of_hit, counts = np.unique(pairs, return_index=True, return_inverse=True, return_counts=True)
        # An n-gram that several items share, such as an instruction, says little about which one was copied.
        own = np.bincount(pair_of_hit, self._own[hits.phrases])
        ranked = firsts[np.lexsort((firsts, -counts, -own, hits.rows[firsts]))]
        rows, best = np.unique(hits.rows[ranked], return_index=True)
        return {
            "ngrams": np.bincount(hits.rows, minlength=size),
            "item": scatter(self._names.take(self._items[hits.phrases[ranked[best]]]), rows, size),
            "match": scatter(pa.array(hits.quotes(ranked[best]), pa.string()), rows, size),
        }
