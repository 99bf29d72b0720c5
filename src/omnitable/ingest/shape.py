"""Choosing column types from all the values seen.

A shape records what kinds of value a field has held. Shapes add up, and the sum does not depend on the order.
"""

import datetime
import decimal
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain
from operator import countOf
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from omnitable.ingest import limits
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


class TooWide(Exception):
    """Records whose own keys are data, and would each become a column."""


def _by_key(objects: Sequence[Mapping[Any, Any]], keys: Collection[Any]) -> dict[Any, list[Any]]:
    """The objects' values by key. Where there are few keys, with None for each object that lacks one."""
    if len(keys) <= 16:
        return {key: [item.get(key) for item in objects] for key in keys}
    members = defaultdict(list)
    for item in objects:
        for key, value in item.items():
            members[key].append(value)
    return members


class Shape:
    def __init__(self, depth: int = 0) -> None:
        #: 0 for whole records.
        self.depth = depth
        self.values = 0
        #: The latest place that it had among an object's keys. It orders a struct's fields, whatever came first.
        self.place = 0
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

    def _tracks(self, keys: Collection[str]) -> bool:
        self.fields = self.fields or {}
        most = MOST_FIELDS if self.depth else limits.COLUMNS
        if self.depth >= MOST_DEPTH or len(keys) > most or len(self.fields.keys() | keys) > most:
            self.opaque = True
        if self.opaque:
            self.fields = {}
        return not self.opaque

    def check_width(self) -> None:
        """For the shape of whole records."""
        fields = (self.fields or {}).values()
        way_out = "If the keys are data, --records . makes a row of each; otherwise nest them under one field"
        if self.opaque:
            raise TooWide(f"the records have more than {limits.COLUMNS:,} distinct fields. {way_out}")
        if len(fields) > limits.SPARSE_COLUMNS and sum(f.values for f in fields) * 100 < self.values * len(fields):
            raise TooWide(f"the records have {len(fields):,} distinct fields, and each has only a few. {way_out}")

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
        orders = dict.fromkeys(map(tuple, objects))
        keys = dict.fromkeys(chain.from_iterable(orders))
        self.opaque |= not all(type(key) is str for key in keys)
        if not self._tracks(keys.keys()):
            return
        for key, values in _by_key(objects, keys).items():
            self._field(key).add_values(values)
        if self.depth:
            self.objects += sum(len(item) > countOf(item.values(), None) for item in objects)
            for order in orders:
                self._place(order)

    def _place(self, keys: Collection[str]) -> None:
        for place, key in enumerate(keys):
            field = self._field(key)
            field.place = max(field.place, place)

    def add_columns(self, columns: Mapping[str, pa.Array], rows: int = 0) -> None:
        self.values += rows
        if self._tracks(columns.keys()):
            self._place(columns)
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
        self.place = max(self.place, other.place)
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
            for name, shape in self._in_order():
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
            return pa.struct({name: shape.resolve((*path, name)) for name, shape in self._in_order()})
        if not self.leaves:
            return pa.null()
        leaves = self.leaves
        if len({getattr(leaf, "tz", None) for leaf in leaves} - {None}) > 1:  # A zone only says how to show an instant.
            leaves = {pa.timestamp(leaf.unit, "UTC") if getattr(leaf, "tz", None) else leaf for leaf in leaves}
        try:
            kind = reduce(common_type, sorted(leaves, key=str))
        except TypeError:
            return pa.string()
        return pa.string() if kind == _HUGE or (self.inexact and pa.types.is_floating(kind)) else kind

    def _in_order(self) -> list[tuple[str, "Shape"]]:
        return sorted((self.fields or {}).items(), key=lambda field: (field[1].place, field[0]))

    def exact_type(self, path: Path = ()) -> pa.DataType | None:
        """A type in which Arrow's JSON parser reads such values unchanged, if there is one."""
        if self.opaque or bool(self.leaves) + bool(self.item) + (self.fields is not None) > 1:
            return None
        if self.item:
            item = self.item.exact_type((*path, ITEM))
            return None if item is None else pa.list_(item)
        if self.fields is not None:
            order = self._in_order() if self.depth else self.fields.items()
            types = {name: shape.exact_type((*path, name)) for name, shape in order}
            needs_json = self.depth and self.fields and self._is_irregular(path)
            return None if needs_json or any(kind is None for kind in types.values()) else pa.struct(types)
        if self.leaves == {pa.int64(), pa.float64()}:
            return None if self.inexact else pa.float64()
        kind = next(iter(self.leaves), pa.null())
        return kind if len(self.leaves) <= 1 and kind not in (BIG_INTEGER, _HUGE) else None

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
