"""The formats that ingest reads. Each is a module with a `FORMAT`, imported when a file needs it."""

import importlib
import os

from omnitable.ingest.formats.base import Format
from omnitable.ingest.formats.streams import COMPRESSED_SUFFIXES

SUFFIXES = {
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": (".parquet", ".pq"),
}


def load_format(name: str) -> Format:
    found: Format = importlib.import_module(f"{__name__}.{name}").FORMAT
    return found


def split_suffix(name: str) -> tuple[str, str]:
    """A file name's stem and lower-cased suffix, with any suffix for compression left out."""
    stem, suffix = os.path.splitext(name)
    if suffix.lower() in COMPRESSED_SUFFIXES:
        stem, suffix = os.path.splitext(stem)
    return stem, suffix.lower()


def format_of(name: str) -> str | None:
    suffix = split_suffix(name)[1]
    return next((format for format, suffixes in SUFFIXES.items() if suffix in suffixes), None)
