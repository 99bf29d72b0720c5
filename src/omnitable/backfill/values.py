"""Checking what a feature returned against its declared types. Nothing is coerced with a loss."""

import dataclasses
import datetime
import decimal
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from omnitable.model.spec import FeatureSpec
from omnitable.model.types import describe_type, whole

_NONE = type(None)
_LISTS = (types.is_list, types.is_large_list, types.is_fixed_size_list)
_FAMILIES: list[tuple[Sequence[Callable[[pa.DataType], bool]], tuple[type, ...]]] = [
    ([types.is_boolean], (bool, np.bool_)),
    ([types.is_integer], (int, np.integer)),
    ([types.is_floating], (float, int, np.floating, np.integer)),
    ([types.is_decimal], (decimal.Decimal, int)),
    ([types.is_string, types.is_large_string, types.is_string_view], (str,)),
    ([types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary], (bytes, bytearray)),
    ([types.is_timestamp], (datetime.datetime,)),
    ([types.is_date], (datetime.date,)),
    ([types.is_map], (Mapping,)),
    (_LISTS, (list, tuple, np.ndarray)),
]


def from_rows(values: Sequence[Any], spec: FeatureSpec) -> list[pa.Array]:
    """One array an output, from one Python value a row. Raises if any value does not fit."""
    if not spec.fields:
        return [_array(values, spec.outputs[0][1])]
    return [_array(_field(values, field), kind) for field, (_, kind) in zip(spec.fields, spec.outputs, strict=True)]


def from_batch(result: Any, spec: FeatureSpec, length: int) -> list[pa.Array]:
    """One array an output, from what a batch function returned for `length` rows."""
    if not spec.fields:
        columns = [_column(result, spec.outputs[0][1])]
    elif isinstance(result, list):
        columns = from_rows(result, spec)
    else:
        if isinstance(result, pa.StructArray | pa.ChunkedArray):
            result = dict(zip(result.type.names, result.flatten(), strict=True))
        columns = [_column(result[field], kind) for field, (_, kind) in zip(spec.fields, spec.outputs, strict=True)]
    for column in columns:
        if len(column) != length:
            raise TypeError(f"returned {len(column)} values for {length} rows")
    return columns


def _column(result: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(result, list | tuple) or (isinstance(result, np.ndarray) and result.dtype == object):
        return _array(list(result), kind)
    if isinstance(result, np.ndarray) and result.ndim == 2:
        result = pa.FixedSizeListArray.from_arrays(pa.array(result.ravel()), result.shape[1])
    elif not isinstance(result, pa.Array | pa.ChunkedArray):
        if not hasattr(result, "__array__"):
            raise TypeError(f"returned {type(result).__name__}, not an array")
        result = pa.array(result)
    result = whole(result)
    if result.type != kind:
        if not _castable(result.type, kind):
            raise TypeError(f"returned an array of {describe_type(result.type)}, not of {describe_type(kind)}")
        result = result.cast(kind)
    result.validate()
    return _without_nan(result)


def _castable(found: pa.DataType, kind: pa.DataType) -> bool:
    """Whether the two are the same sort of thing. The cast itself refuses values that are out of range."""
    if types.is_null(found):
        return True
    if types.is_dictionary(found):
        return _castable(found.value_type, kind)
    if _is_list(kind):
        return _is_list(found) and _castable(found.value_type, kind.value_type)
    if types.is_struct(kind):
        same_fields = types.is_struct(found) and sorted(found.names) == sorted(kind.names)
        return same_fields and all(_castable(found.field(field.name).type, field.type) for field in kind)
    return _python_types(found) == _python_types(kind) or (types.is_integer(found) and types.is_floating(kind))


@cache
def _python_types(kind: pa.DataType) -> tuple[type, ...]:
    """What may be returned for a type. Arrow types with the same answer hold the same sort of thing."""
    kind = getattr(kind, "storage_type", kind)
    return next((allowed for tests, allowed in _FAMILIES if any(test(kind) for test in tests)), (object,))


def _is_list(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _LISTS)


def _array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    return _without_nan(whole(pa.array(_checked(values, kind), kind)))


def _without_nan(values: pa.Array) -> pa.Array:
    # DuckDB ranks NaN above every number, so it would pass every threshold.
    if types.is_floating(values.type) and pc.any(nan := pc.is_nan(values)).as_py():
        return pc.if_else(nan, None, values)
    return values


def _checked(values: Sequence[Any], kind: pa.DataType) -> Sequence[Any]:
    """Arrow alone would cut 1.5 down to 1 and read a string as a list of letters."""
    found = set(map(type, values)) - {_NONE}
    if types.is_struct(kind):
        columns = [_checked(_field(values, field.name), field.type) for field in kind]
        return [None if value is None else row for value, row in zip(values, zip(*columns, strict=True), strict=True)]
    allowed = _python_types(kind)
    for seen in found:
        if not issubclass(seen, allowed) or (seen is bool and not types.is_boolean(kind)):
            value = next(value for value in values if type(value) is seen)
            raise TypeError(f"returned {seen.__name__} ({reprlib.repr(value)}) where {describe_type(kind)} is declared")
    present = [value for value in values if value is not None] if kind.num_fields else []
    if types.is_map(kind):
        _checked([key for value in present for key in value], kind.key_type)
        _checked([item for value in present for item in value.values()], kind.item_type)
        return [None if value is None else list(value.items()) for value in values]
    if _is_list(kind):
        if np.ndarray in found:
            values = [value.tolist() if isinstance(value, np.ndarray) else value for value in values]
        if kind.value_type.num_fields:
            return [None if value is None else _checked(value, kind.value_type) for value in values]
        _checked(list(chain.from_iterable(value for value in values if value is not None)), kind.value_type)
    return values


def _field(records: Sequence[Any], name: str) -> list[Any]:
    kinds = set(map(type, records)) - {_NONE}
    for seen in kinds:
        if not (issubclass(seen, Mapping) or dataclasses.is_dataclass(seen) or hasattr(seen, "_fields")):
            raise TypeError(f"returned {seen.__name__} where a record with the field {name!r} is declared")
    if any(issubclass(seen, Mapping) for seen in kinds):
        return [r[name] if isinstance(r, Mapping) else None if r is None else getattr(r, name) for r in records]
    return [None if record is None else getattr(record, name) for record in records]
