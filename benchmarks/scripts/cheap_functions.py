"""Eight cheap row functions, which every system in the `features` benchmark runs unchanged."""

import pyarrow as pa


def n_chars(text: str) -> int:
    return len(text)


def n_words(text: str) -> int:
    return len(text.split())


def n_lines(text: str) -> int:
    return text.count("\n") + 1


def comma_share(text: str) -> float:
    return text.count(",") / max(len(text), 1)


def has_link(text: str) -> bool:
    return "http" in text


def has_brace(text: str) -> bool:
    return "{" in text


def ends_sentence(text: str) -> bool:
    return text.endswith((".", "!", "?"))


def opening(text: str) -> str:
    return text[:20].lower()


FUNCTIONS = [n_chars, n_words, n_lines, comma_share, has_link, has_brace, ends_sentence, opening]
ARROW_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}
SCHEMA = pa.schema([(f.__name__, ARROW_TYPES[f.__annotations__["return"]]) for f in FUNCTIONS])


def call_all(texts: list[str]) -> pa.RecordBatch:
    return pa.record_batch([list(map(function, texts)) for function in FUNCTIONS], schema=SCHEMA)
