"""Columns of text as operators receive them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def as_strings(column: pa.Array) -> pa.Array:
    """Every operator's text comes through here, so bytes count as text only if they are UTF-8."""
    if column.type == pa.string():
        return column
    if column.type.num_fields or (pa.types.is_primitive(column.type) and column.type != pa.null()):
        raise TypeError(f"the column holds {column.type}, not text")
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        raise TypeError("the column holds bytes that are not UTF-8. Decode them in a feature first") from None


def has_text(column: pa.Array) -> pa.Array:
    """False for NULL, empty and blank."""
    column = as_strings(column)
    return pc.and_not(pc.not_equal(column, ""), pc.utf8_is_space(column)).fill_null(False)


def either(text: pa.Array | None, fallback: pa.Array | None) -> pa.Array:
    """Each row's text, or its fallback where it has no text. None stands for a column that the table lacks."""
    if text is None or fallback is None:
        return as_strings(fallback if text is None else text)
    if fallback.null_count == len(fallback):
        return as_strings(text)
    return pc.if_else(pc.or_(has_text(text), fallback.is_null()), as_strings(text), as_strings(fallback))


def first_true(flags: Mapping[str, Any]) -> pa.Array:
    """For each row, the name of the first array of flags that is true there, or NULL."""
    return pc.case_when(pa.StructArray.from_arrays(list(flags.values()), list(flags)), *flags)


def utf8_spans(column: pa.Array) -> tuple[memoryview, list[int]]:
    """A column's bytes, not copied, and where each row starts, with the end last."""
    _, offsets, data = column.buffers()
    return memoryview(data or b""), np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset).tolist()
