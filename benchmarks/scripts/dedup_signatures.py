"""Times MinHash signatures for a JSON list of texts: `omnitable FILE`, or `rensa FILE words|characters`."""

import json
import sys
import time
from pathlib import Path

BATCH = 256


def omnitable(batches):
    import pyarrow as pa

    from omnitable.ops.near_duplicate import Signature

    sign, columns = Signature(5), list(map(pa.array, batches))
    started = time.perf_counter()
    for column in columns:
        sign(column)
    return {"seconds": time.perf_counter() - started}


def rensa(batches, unit):
    """The cheapest feed: no punctuation is removed, and each batch is one call."""
    from rensa import RMinHash

    def word_shingles(text):
        words = text.encode().lower().split()
        return list(map(b" ".join, zip(words, words[1:], words[2:], words[3:], words[4:], strict=False)))

    def character_shingles(text):
        data = text.encode("utf-16-le")
        return [data[at : at + 10] for at in range(0, len(data) - 8, 2)]

    shingles_of = word_shingles if unit == "words" else character_shingles
    started, inside = time.perf_counter(), 0.0
    for batch in batches:
        shingles = list(map(shingles_of, batch))
        called = time.perf_counter()
        RMinHash.digest_matrix_from_token_byte_sets(shingles, 128, 1)
        inside += time.perf_counter() - called
    return {"seconds": time.perf_counter() - started, "inside": inside}


system, path, *options = sys.argv[1:]
texts = json.loads(Path(path).read_text())
batches = [texts[at : at + BATCH] for at in range(0, len(texts), BATCH)]
print(json.dumps({"omnitable": omnitable, "rensa": rensa}[system](batches, *options)))
