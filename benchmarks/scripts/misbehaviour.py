"""Every way for a feature to fail on a row, with the kind of error that each has to give."""

import ctypes
import os
import sys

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


def misbehave(how):
    if how == "raise":
        raise ValueError("a bad record")
    if how == "sys.exit":
        sys.exit(3)
    while how == "loop":
        pass
    if how == "native hang":
        ctypes.PyDLL(None).pause()  # Holds the interpreter's lock.
    hoard = []
    while how == "memory":
        hoard.append(b"x" * 20_000_000)
    if how == "segfault":
        ctypes.string_at(0)
    if how == "os._exit":
        os._exit(0)
    return "not a number"
