"""What the dedup operators compute, written plainly and without regard to speed."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from omnitable.ops.kernels.shingles import fold


def words(text):
    return "".join(map(fold, text)).split()


def shingles(text, width=5):
    found = words(text)
    return {tuple(found[at : at + width]) for at in range(len(found) - width + 1)} or {text.strip()} - {""}


def jaccard(one, other, width=5):
    one, other = shingles(one, width), shingles(other, width)
    return len(one & other) / len(one | other)


def equal_values(one, other):
    return sum(a == b for a, b in zip(one.hex(), other.hex(), strict=True))


def originals(signatures, needed, bands=16, crowd=64):
    """For each signature, None or its original's position and their number of equal values."""

    def keys(signature):
        return [*(signature[4 * band : 4 * band + 4] for band in range(bands)), signature]

    kept, results = [], []
    for position, signature in enumerate(signatures):
        candidates = set()
        for band, key in enumerate(keys(signature) if signature else ()):
            candidates.update([other for other, its_keys in kept if its_keys[band] == key][:crowd])
        scores = {other: equal_values(signature, signatures[other]) for other in sorted(candidates)}
        best = max(scores, key=scores.get, default=None)
        results.append((best, scores[best]) if best is not None and scores[best] >= needed else None)
        if signature and not results[-1]:
            kept.append((position, keys(signature)))
    return results


def without_repeated_lines(texts, min_chars):
    """For each text, None or what is left of it and the number of lines removed."""
    seen, results = set(), []
    for text in texts:
        lines = [] if text is None else text.split("\n")
        kept = [line for line in lines if line.strip() not in seen]
        results.append(None if text is None else ("\n".join(kept), len(lines) - len(kept)))
        seen.update(line.strip() for line in lines if len(line.strip()) >= min_chars)
    return results


class ListCorpus:
    """A `Corpus` over lists, so that calls and parts can be as small as one row. Row numbers have gaps."""

    def __init__(self, columns, start, stop, part):
        self.columns, self.start, self.part = columns, start, part
        self.rows = 3 * np.arange(start, stop)

    def take(self, rows, *names):
        if names == ("_ai_unique_id_",):
            return [pa.array([str(row // 3) for row in rows], pa.string())]
        return [self.columns[name].take(pa.array(rows // 3)) for name in names]

    def earlier(self, *names):
        for first in range(0, self.start, self.part):
            rows = 3 * np.arange(first, min(first + self.part, self.start))
            yield rows, [self.columns[name].slice(first, len(rows)) for name in names]


def calls(count, cuts):
    ends = sorted({0, count, *(cut for cut in cuts if cut < count)})
    return pairwise(ends)
