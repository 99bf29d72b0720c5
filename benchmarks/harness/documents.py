"""Reads the real documents of a folder, and tells which are English."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

TEXT_FIELDS = ("text", "contents", "content", "raw_content")
# Frequent in English, and rare in the other languages that use its letters.
ENGLISH_WORDS = re.compile(r"\b(?:the|and|of|to|that|with|for|this|you|are|from|have|your|it|is|by|be|or)\b", re.I)
MIN_ENGLISH_WORDS = 0.05
MIN_ASCII = 0.9


def is_english(text: str) -> bool:
    mostly_ascii = len(text.encode("ascii", "ignore")) >= MIN_ASCII * len(text)
    return mostly_ascii and len(ENGLISH_WORDS.findall(text)) > MIN_ENGLISH_WORDS * len(text.split())


def data_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if {".jsonl", ".json", ".parquet"} & set(path.suffixes))


def english_documents(folder: Path) -> list[str]:
    """The distinct English texts of a folder's JSON Lines (plain, gzip or zstd) and Parquet files."""
    return list(dict.fromkeys(text for path in data_files(folder) for text in texts_of(path) if is_english(text)))


def texts_of(path: Path) -> Iterator[str]:
    for record in _records(path):
        if field := _text_field(record):
            yield record[field].encode(errors="replace").decode()  # JSON can hold lone surrogates


def text_field(path: Path) -> str | None:
    """The name under which a file holds its text."""
    return next(filter(None, map(_text_field, _records(path))), None)


def _text_field(record: dict) -> str | None:
    return next((field for field in TEXT_FIELDS if isinstance(record.get(field), str)), None)


def labelled_texts_of(path: Path) -> Iterator[tuple[str, str]]:
    """(language, text), where a field or the start of the file's name gives a two-letter code."""
    prefix = re.match("([a-z]{2})_|", path.name)[1]
    for record in _records(path):
        label = record.get("lang") or record.get("language") or prefix
        if isinstance(label, str) and len(label) == 2 and (field := _text_field(record)):
            yield label, record[field].encode(errors="replace").decode()


def _records(path: Path) -> Iterator[dict]:
    if path.suffix == ".parquet":
        yield from pq.read_table(path).to_pylist()
        return
    with pa.input_stream(path) as stream:
        lines = stream.read().splitlines()
    for line in lines:
        try:
            record = json.loads(line)
        except ValueError:
            continue  # real crawls hold broken lines
        if isinstance(record, dict):
            yield record
