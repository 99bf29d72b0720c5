"""Folders that are made once and kept between runs."""

import fcntl
import shutil
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness.report import note


def made_once(folder: Path, make: Callable[[Path], object]) -> Path:
    """`folder`, filled by `make` unless an earlier run finished it. A run that comes meanwhile waits."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    # A marker rather than a rename, because a virtual environment cannot be moved.
    finished = folder.with_name(f".{folder.name}.finished")
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and folder.exists()):
            note(f"Making {folder}")
            finished.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            finished.touch()
    return folder
