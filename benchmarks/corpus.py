"""How closely a grown corpus follows the real documents."""

import itertools
import json
import random
from collections import defaultdict

import click
import numpy as np
import pyarrow as pa

from benchmarks.harness import MB, Context, print_table
from benchmarks.harness.likeness import jaccard
from benchmarks.harness.web_job import pass_rate, run_web_job


def run(context: Context) -> None:
    real = context.fresh("real.jsonl")
    records = ({"id": str(at), "url": "", "source": "real", "text": text} for at, text in enumerate(context.english))
    real.write_text("".join(json.dumps(record) + "\n" for record in records))
    corpus = context.corpus(100 * MB)
    grown = [json.loads(line) for path in corpus.files for line in path.read_bytes().splitlines()]
    print_table(
        "Lengths are in characters. Compression is zstd's level 1, with the documents shuffled.",
        ["corpus", "documents", "distinct", "median length", "mean", "99th centile", "compression", "pass the rules"],
        [
            [name, *_describe(texts), f"{pass_rate(run_web_job(context, source)):.1%}"]
            for name, texts, source in [
                ("real, English", context.english, real),
                ("grown", [record["text"] for record in grown], corpus.folder),
            ]
        ],
    )
    by_model = defaultdict(list)
    for record in grown:
        by_model[record["url"].rpartition("/")[0]].append(record["text"])
    if alike := [jaccard(*pair) for texts in by_model.values() for pair in itertools.pairwise(texts)]:
        click.echo(
            f"\nThe closest documents are those grown from the same model. In {len(alike):,} such pairs, the Jaccard "
            f"similarity of 5-word runs has a mean of {np.mean(alike):.3f} and a maximum of {max(alike):.3f}."
        )


def _describe(texts: list[str]) -> list[object]:
    lengths = [len(text) for text in texts]
    data = "\n".join(random.Random(0).sample(texts, len(texts))).encode()
    compression = f"{len(data) / len(pa.Codec('zstd', 1).compress(data)):.2f}x"
    return [len(texts), len(set(texts)), np.median(lengths), np.mean(lengths), np.quantile(lengths, 0.99), compression]
