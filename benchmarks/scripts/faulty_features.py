"""A feature that fails in every way there is on 50 rows, beside and above two that do not."""

import ctypes
import mmap
import os
import sys
from functools import cache

import omnitable as ot

ROWS = int(os.environ["FAULT_ROWS"])
KINDS = {
    "raise": "exception",
    "sys.exit": "exception",
    "wrong type": "exception",
    "loop": "timeout",
    "native hang": "timeout",
    "memory": "memory",
    "segfault": "crash",
    "os._exit": "crash",
}
BAD = {(number * 7_654_321 + 13) % ROWS: list(KINDS)[number % len(KINDS)] for number in range(50)}


@cache
def call_counts():
    """One byte a row, in a file that all workers share."""
    with open(os.environ["FAULT_COUNTS"], "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


@ot.feature(timeout=1, memory="200MB")
def risky(n: int) -> int:
    call_counts()[n] += 1
    how, hoard = BAD.get(n), []
    if how == "raise":
        raise ValueError("a bad record")
    if how == "sys.exit":
        sys.exit(1)
    while how == "loop":
        pass
    if how == "native hang":
        ctypes.PyDLL(None).pause()
    while how == "memory":
        hoard.append(b"x" * 10_000_000)
    if how == "segfault":
        ctypes.string_at(0)
    if how == "os._exit":
        os._exit(0)
    return "text" if how else n + 1


@ot.feature
def beside(n: int) -> int:
    return -n


below = ot.sql_feature("below", "coalesce(risky, 0) * 2")
