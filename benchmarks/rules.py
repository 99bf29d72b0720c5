"""The four rule sets alone, on one core: real text, other scripts, and text made to be slow."""

import random
import time
from collections.abc import Callable

import pyarrow as pa

from benchmarks.harness import MB, Context, print_table
from omnitable import ops
from omnitable.ops.kernels import tokens

SIZES = (1 * MB, 10 * MB)
# Each is repeated to make one long document.
AWKWARD = {
    "one word": "a",
    "one word, repeated": "word ",
    "dots": ".",
    "brackets": "(",
    "open citations": "[1",
    "citations": "a b [1] ",
    "hyphens": "a-",
    "near addresses": "a.b@",
    "possessives": "'s",
    "near phrases": "use of ",
    "newlines": "\n",
    "short lines": "a b c\n",
    "Chinese": "这是一个没有空格的句子，它很长。",
    "Russian": "Это простое предложение, и оно повторяется. ",
    "emoji": "😀",
}


def run(context: Context) -> None:
    rules = all_rules()
    column = pa.array(context.english)
    step = max(1, len(column) * MB // column.nbytes)
    slices = [column.slice(start, step) for start in range(0, len(column), step)]
    speed = column.nbytes / MB / best(context, lambda: [rules(part) for part in slices])
    print_table("Real English documents, in the slices that a backfill passes", ["MB/s"], [[speed]])

    numbers = random.Random(0)
    units = AWKWARD | {"distinct words": " ".join(f"{numbers.getrandbits(32):x}" for _ in range(SIZES[-1] // 8))}
    rows = []
    for name, unit in units.items():
        speeds = []
        for size in SIZES:
            characters = size * len(unit) // len(unit.encode())
            text = pa.array([(unit * (characters // len(unit) + 1))[:characters]])
            speeds.append(size / MB / best(context, lambda text=text: rules(text)))
        rows.append([name, *speeds])
    print_table("One long document, in MB/s", ["text", *(f"{size // MB} MB" for size in SIZES)], rows)


def all_rules() -> Callable[[pa.Array], object]:
    repetition, quality, c4, fineweb = (
        operator()[0]() for operator in (ops.gopher_repetition, ops.gopher_quality, ops.c4, ops.fineweb)
    )
    return lambda text: (repetition(text), quality(text), fineweb(c4(text)["clean_text"]))


def best(context: Context, work: Callable[[], object]) -> float:
    """The least CPU seconds of --repeats runs."""
    seconds = []
    for _ in range(context.repeats):
        tokens.shared_tokens(pa.array([""]))  # or a second run would reuse the first one's tokens
        start = time.thread_time()
        work()
        seconds.append(time.thread_time() - start)
    return min(seconds)
