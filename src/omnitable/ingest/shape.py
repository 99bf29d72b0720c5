"""Choosing column types from all the values seen.

A shape records what kinds of value a field has held. Shapes add up, and the sum does not depend on the order.
"""

import datetime
import decimal
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from omnitable.model import names
from omnitable.model.types import BIG_INTEGER, JSON, common_type, widens

#: Field names from the top; "[]" stands for a list's items.
Path = tuple[str, ...]
ITEM = "[]"

EXACT_IN_FLOAT = 1 << 53
#: Objects with more distinct keys than this, or nested deeper, are kept as JSON.
MOST_FIELDS = 256
MOST_DEPTH = 16
#: Objects with this many distinct keys, none of them in more than half, are maps keyed by data.
LEAST_SCATTERED_FIELDS = 8
#: Tool calls: each tool has its own arguments, and chat templates print them as they are.
FREE_FORM_FIELDS = ("arguments", "parameters")

_LEAVES = {bool: pa.bool_(), float: pa.float64(), str: pa.string(), bytes: pa.binary(), datetime.date: pa.date32()}
#: Stands for integers of more than 38 digits, which only text can hold.
_HUGE = pa.large_string()


class Shape:
    def __init__(self, depth: int = 0) -> None:
        #: 0 for whole records.
        self.depth = depth
        self.values = 0
        self.leaves: set[pa.DataType] = set()
        #: Whether an integer was seen that a float would round.
        self.inexact = False
        self.item: Shape | None = None
        self.fields: dict[str, Shape] | None = None
        #: Objects that had at least one member.
        self.objects = 0
        #: Whether there is too much structure here to track.
        self.opaque = False

    def _field(self, name: str) -> "Shape":
        assert self.fields is not None
        if name not in self.fields:
            self.fields[name] = Shape(self.depth + 1)
        return self.fields[name]

    def _item(self) -> "Shape":
        self.item = self.item or Shape(self.depth + 1)
        return self.item

    def _tracks(self, keys: Any) -> bool:
        self.fields = self.fields or {}
        if self.depth >= MOST_DEPTH or (self.depth and len(self.fields.keys() | keys) > MOST_FIELDS):
            self.opaque = True
        if self.opaque:
            self.fields = {}
        return not self.opaque

    def add_values(self, values: Sequence[Any]) -> None:
        kinds = set(map(type, values))
        for kind in kinds - {type(None)}:
            alike: Any = values if len(kinds) == 1 else [value for value in values if type(value) is kind]
            self.values += len(alike)
            if kind is dict:
                self._add_objects(alike)
            elif kind in (list, tuple):
                self.opaque |= self.depth >= MOST_DEPTH
                self._item().add_values([] if self.opaque else list(chain.from_iterable(alike)))
            elif kind is int:
                low, high = min(alike), max(alike)
                self.inexact |= max(-low, high) > EXACT_IN_FLOAT
                fits = low >= -(1 << 63) and high < 1 << 63
                self.leaves.add(pa.int64() if fits else BIG_INTEGER if max(-low, high) < 10**38 else _HUGE)
            else:
                self.leaves.add(_LEAVES[kind] if kind in _LEAVES else _inferred(alike))

    def _add_objects(self, objects: Sequence[dict[Any, Any]]) -> None:
        members = defaultdict(list)
        for members_of_one in objects:
            for key, value in members_of_one.items():
                members[key].append(value)
        self.opaque |= not all(type(key) is str for key in members)
        self.objects += sum(any(value is not None for value in item.values()) for item in objects) if self.depth else 0
        if self._tracks(members.keys()):
            for key, values in members.items():
                self._field(key).add_values(values)

    def add_columns(self, columns: Mapping[str, pa.Array]) -> None:
        if self._tracks(columns.keys()):
            for name, column in columns.items():
                self._field(name).add_array(column)

    def add_array(self, array: pa.Array) -> None:
        """A column that is all NULL keeps its type: a Parquet file has one whatever its values."""
        kind = array.type
        self.values += len(array) - array.null_count
        if pa.types.is_struct(kind):
            children = array.flatten()
            self.opaque |= len(set(kind.names)) < len(children)
            if children:
                self.objects += pc.sum(reduce(pc.or_, (child.is_valid() for child in children))).as_py() or 0
            self.add_columns(dict(zip(kind.names, children, strict=True)))
        elif pa.types.is_list(kind):
            self.opaque |= self.depth >= MOST_DEPTH
            self._item().add_array(pa.nulls(0) if self.opaque else array.flatten())
        elif not pa.types.is_null(kind):
            self.leaves.add(kind)
            if kind in (pa.int64(), pa.uint64()) and array.null_count < len(array):
                low, high = pc.min_max(array).as_py().values()
                self.inexact |= max(-low, high) > EXACT_IN_FLOAT

    def add(self, other: "Shape") -> None:
        self.values += other.values
        self.objects += other.objects
        self.leaves |= other.leaves
        self.inexact |= other.inexact
        self.opaque |= other.opaque
        if other.item:
            self._item().add(other.item)
        if other.fields is not None and self._tracks(other.fields.keys()):
            for name, shape in other.fields.items():
                self._field(name).add(shape)

    def walk(self, path: Path = ()) -> Iterator[tuple[Path, "Shape"]]:
        yield path, self
        for name, shape in [*(self.fields or {}).items(), *([(ITEM, self.item)] if self.item else [])]:
            yield from shape.walk((*path, name))

    def inexact_paths(self) -> frozenset[Path]:
        return frozenset(path for path, shape in self.walk() if shape.inexact)

    # Types

    def resolve(
        self, path: Path, held: pa.DataType | None = None, inexact: frozenset[Path] = frozenset()
    ) -> pa.DataType:
        """The type for these values in a column that so far has the type `held`, with large integers at `inexact`.

        `held` only ever widens. Values that the result cannot hold are for the caller to reject.
        """
        if held is None or pa.types.is_null(held):
            return self._fresh_type(path)
        if pa.types.is_list(held) and self.item:
            return pa.list_(self.item.resolve((*path, ITEM), held.value_type, inexact))
        if pa.types.is_struct(held) and self.fields:
            types = {field.name: field.type for field in held}
            for name, shape in self.fields.items():
                if name in types or (len(types) < MOST_FIELDS and _usable([*types, name])):
                    types[name] = shape.resolve((*path, name), types.get(name), inexact)
            return pa.struct(types)
        for leaf in sorted(self.leaves, key=str):
            with suppress(TypeError):
                wider = common_type(held, leaf)
                rounds = pa.types.is_floating(wider) and pa.types.is_integer(held) and (self.inexact or path in inexact)
                held = wider if widens(held, wider) and not rounds else held
        return held

    def _fresh_type(self, path: Path) -> pa.DataType:
        if bool(self.leaves) + bool(self.item) + (self.fields is not None) > 1:
            return pa.string()
        if self.opaque or (self.fields is not None and self._is_irregular(path)):
            return JSON
        if self.item:
            return pa.list_(self.item.resolve((*path, ITEM)))
        if self.fields:
            return pa.struct({name: shape.resolve((*path, name)) for name, shape in self.fields.items()})
        if not self.leaves:
            return pa.null()
        try:
            kind = reduce(common_type, sorted(self.leaves, key=str))
        except TypeError:
            return pa.string()
        return pa.string() if kind == _HUGE or (self.inexact and pa.types.is_floating(kind)) else kind

    def _is_irregular(self, path: Path) -> bool:
        if not self.fields or not _usable(list(self.fields)) or (len(path) > 1 and path[-1] in FREE_FORM_FIELDS):
            return True
        commonest = max(shape.values for shape in self.fields.values())
        return len(self.fields) >= LEAST_SCATTERED_FIELDS and 0 < commonest * 2 <= self.objects

    def is_plain_text(self) -> bool:
        return self.leaves <= {pa.string()} and not self.item and self.fields is None


def type_at(kind: pa.DataType, path: Path) -> pa.DataType | None:
    """The type at a path below `kind`. None if there is no such place, as inside JSON or text."""
    for step in path:
        if step == ITEM and pa.types.is_list(kind):
            kind = kind.value_type
        elif pa.types.is_struct(kind) and step in kind.names:
            kind = kind.field(step).type
        else:
            return None
    return kind


def show_path(path: Path) -> str:
    return ".".join(path).replace(f".{ITEM}", ITEM)


def _usable(keys: list[str]) -> bool:
    """Whether SQL can tell these struct fields apart."""
    return len(set(map(names.fold, keys))) == len(keys) and all(key and "\0" not in key for key in keys)


def _inferred(values: Sequence[Any]) -> pa.DataType:
    try:
        kind = pa.array(values).type
    except (pa.ArrowException, TypeError, decimal.InvalidOperation):
        return _HUGE
    return _HUGE if pa.types.is_decimal256(kind) else kind
