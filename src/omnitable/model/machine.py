"""What this process may use of the machine."""

import gc
import os


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def collect_garbage_rarely() -> None:
    """For our own processes. At Python's default, collections take a tenth of the time spent importing."""
    gc.set_threshold(50_000)
