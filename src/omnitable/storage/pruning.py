"""What the tiles' footers tell without a page being read."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from omnitable.model.rows import RowSet
from omnitable.model.tile_map import TileMap
from omnitable.storage.footer import footers
from omnitable.storage.store import Store
from omnitable.storage.tile_writer import WIDE_BYTES

_CHUNK_HEADERS = 100


class Range(NamedTuple):
    """The values of a column that can meet a condition, as sort keys with both ends included."""

    column: int
    low: float = -math.inf
    high: float = math.inf
    #: If set, only NULL can meet it.
    null: bool = False


def prune(store: Store, tiles: TileMap, rows: RowSet, ranges: Iterable[Range]) -> RowSet:
    """`rows` without the row groups whose statistics lie outside one of the ranges."""
    rows = rows.copy()
    for wanted in ranges:
        for start, stop, tile in tiles.extents(wanted.column, rows.min(), rows.max() + 1) if rows else ():
            if not rows.range_cardinality(start, stop):
                continue
            footer = footers.read(store, tile)
            chunks = footer.chunks[tile.columns.index(wanted.column)]
            if wanted.null:
                outside = chunks["nulls"] == 0
            else:
                outside = (chunks["high"] < wanted.low) | (chunks["low"] > wanted.high)
                outside |= chunks["nulls"] == chunks["rows"]
            if outside.any():
                edges = np.flatnonzero(np.diff(outside, prepend=False, append=False))
                runs = (footer.group_starts[edges] + tile.start).clip(start, stop).reshape(-1, 2)
                for first, last in runs.tolist():
                    rows.remove_range(first, last)
    return rows


def bytes_to_read(store: Store, tiles: TileMap, rows: RowSet, column: int) -> dict[str, int]:
    """By path, the bytes of each tile that reading these cells takes."""
    sizes: dict[str, int] = {}
    for start, stop, tile in tiles.extents(column):
        if held := rows.range_cardinality(start, stop):
            footer = footers.read(store, tile)
            chunks = footer.chunks[tile.columns.index(column)]
            if held < tile.stop - tile.start:
                edges = (footer.group_starts + tile.start).clip(start, stop).tolist()
                chunks = chunks[np.array(list(map(rows.range_cardinality, edges, edges[1:]))) > 0]
            sizes[tile.file.path] = sizes.get(tile.file.path, 0) + int((chunks["stop"] - chunks["start"]).sum())
    return sizes


def largest_chunk(store: Store, tiles: TileMap, column: int) -> int:
    """The most bytes that reading one cell of the column can take."""
    listed = (footers.read(store, tile).chunks[tile.columns.index(column)] for _, _, tile in tiles.extents(column))
    return max((int((chunks["stop"] - chunks["start"]).max()) for chunks in listed), default=0)


def has_few_values(store: Store, tiles: TileMap, column: int) -> bool:
    """Whether a column of short values repeats them so much that its last tile takes about a byte a row."""
    for _, _, tile in tiles.extents(column)[-1:] if tiles.row_bytes(column) < WIDE_BYTES else ():
        chunks = footers.read(store, tile).chunks[tile.columns.index(column)]
        return bool((chunks["stop"] - chunks["start"] - _CHUNK_HEADERS).sum() < 1.5 * (tile.stop - tile.start))
    return False
