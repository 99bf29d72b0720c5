"""A feature that fails in every way there is on 50 rows, beside and above two that do not."""

import mmap
import os
from functools import cache

from misbehaviour import KINDS, misbehave

import omnitable as ot

ROWS = int(os.environ["FAULT_ROWS"])
BAD = {(number * 7_654_321 + 13) % ROWS: list(KINDS)[number % len(KINDS)] for number in range(50)}


@cache
def call_counts():
    """One byte a row, in a file that all workers share."""
    with open(os.environ["FAULT_COUNTS"], "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


@ot.feature(timeout=1, memory="200MB")
def risky(n: int) -> int:
    call_counts()[n] += 1
    return misbehave(BAD[n]) if n in BAD else n + 1


@ot.feature
def beside(n: int) -> int:
    return -n


below = ot.sql_feature("below", "coalesce(risky, 0) * 2")
