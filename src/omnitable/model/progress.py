"""The progress bar that long work shows on standard error."""

import sys
from typing import Any


def progress_bar(label: str, total: int | None, unit: str) -> Any:
    """A tqdm bar that appears only once the work has lasted a second, and updates rarely in a log file."""
    from tqdm import tqdm

    live = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=True,
        delay=1,
        mininterval=0.2 if live else 2,
        miniters=0,
        smoothing=0.1,
        leave=not live,
        dynamic_ncols=live,
    )
