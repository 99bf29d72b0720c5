"""`--map`: moving a field, or a nested one, to a column of another name."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


class Clash(Exception):
    """Two different values of one record would land in the same column."""


def map_record(record: dict[str, Any], mapping: Mapping[str, str], matched: set[str]) -> dict[str, Any]:
    """The record after the moves, which all happen at once. Fields that were found are added to `matched`."""
    rest, moved = dict(record), []
    for field, column in mapping.items():
        if found := _take(rest, field):
            matched.add(field)
            moved.append((field, column, found[0]))
    for field, column, value in moved:
        if rest.get(column) is None:
            rest[column] = value
        elif value is not None and repr(value) != repr(rest[column]):  # To ==, 1 and True are the same.
            raise Clash(f"--map {field}={column}: the record already has a value for {column!r}; map that away too")
    return {name: rest[name] for name in _in_place(record, rest, mapping)}


def map_columns(
    columns: dict[str, pa.Array], mapping: Mapping[str, str], matched: set[str]
) -> dict[str, pa.Array] | None:
    """The same for whole columns. None if records have to be looked at one by one."""
    rest, moved = dict(columns), []
    for field, column in mapping.items():
        if field not in rest and any(
            pa.types.is_map(a.type) or isinstance(a.type, pa.JsonType) for a in _above(rest, field)
        ):
            return None
        if found := _take(rest, field):
            matched.add(field)
            moved.append((column, found[0]))
    for column, values in moved:
        if column in rest:
            return None
        rest[column] = values
    return {name: rest[name] for name in _in_place(columns, rest, mapping)}


def untouched(columns: Mapping[str, pa.Array], mapping: Mapping[str, str]) -> dict[str, pa.Array]:
    """The columns that no move takes from or adds to."""
    return {
        name: array
        for name, array in columns.items()
        if name not in mapping.values() and not any(f"{field}.".startswith(f"{name}.") for field in mapping)
    }


def _in_place(before: Mapping[str, Any], after: Mapping[str, Any], mapping: Mapping[str, str]) -> list[str]:
    """Names in their old order, a renamed field keeping its place."""
    return [name for name in dict.fromkeys([*(mapping.get(name, name) for name in before), *after]) if name in after]


def _above(columns: Mapping[str, pa.Array], field: str) -> list[pa.Array]:
    return [array for name, array in columns.items() if field.startswith(name + ".")]


def _take(members: dict[str, Any], field: str) -> tuple[Any] | None:
    """Remove a dotted field from a record's or a block's members. An object that this empties becomes NULL."""
    if field in members:
        return (members.pop(field),)
    for name, parent in members.items():
        if not field.startswith(f"{name}."):
            continue
        if isinstance(parent, pa.StructArray):
            inner = dict(zip(parent.type.names, parent.flatten(), strict=True))
        elif isinstance(parent, dict):
            inner = dict(parent)
        else:
            continue
        found = _take(inner, field[len(name) + 1 :])
        if not inner:
            del members[name]
        elif isinstance(parent, dict):
            members[name] = inner if any(value is not None for value in inner.values()) else None
        else:
            empty = reduce(pc.and_, (child.is_null() for child in inner.values()))
            members[name] = pa.StructArray.from_arrays(list(inner.values()), names=list(inner), mask=empty)
        return found
    return None
