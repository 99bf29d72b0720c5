"""Loading a table's state at a snapshot."""

import base64
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from omnitable.catalog import schema
from omnitable.catalog.database import Catalog
from omnitable.model import names, rows
from omnitable.model.entries import (
    Batch,
    Column,
    Fill,
    IdRule,
    IndexRun,
    Origin,
    SourceFile,
    StoredFile,
    Tile,
    Version,
)
from omnitable.model.errors import NotFoundError, not_found
from omnitable.model.order import depth_first
from omnitable.model.rows import RowSet
from omnitable.model.spec import FeatureSpec
from omnitable.model.state import TableState
from omnitable.model.types import load_type

_LATEST = sa.select(sa.func.coalesce(sa.func.max(schema.snapshots.c.id), 0))


def in_snapshot(table: sa.Table, snapshot: int) -> sa.ColumnElement[bool]:
    return (table.c.added <= snapshot) & (table.c.retired.is_(None) | (table.c.retired > snapshot))


def latest_snapshot(connection: sa.Connection) -> int:
    return int(connection.execute(_LATEST).scalar_one())


def resolve_snapshot(catalog: Catalog, at: int | str | None = None) -> int:
    """A snapshot's number, from a number or a tag. None is the newest."""
    latest = catalog.newest_snapshot()
    if at is None:
        return latest
    if str(at).removeprefix("-").isdecimal():
        if not 1 <= int(at) <= latest:
            raise NotFoundError(f"There is no snapshot {at}: they run from 1 to {latest}. See `omnitable history`.")
        return int(at)
    with catalog.read() as connection:
        tags: dict[str, int] = {tag.name: tag.snapshot for tag in connection.execute(sa.select(schema.tags))}
    if at not in tags:
        raise not_found("The workspace has no tag", str(at), tags)
    return tags[str(at)]


def table_names(catalog: Catalog, snapshot: int | None = None) -> list[str]:
    return [table.name for table in _directory(catalog, snapshot).values()]


def load_table(catalog: Catalog, name: str, snapshot: int | None = None) -> TableState:
    if state := find_table(catalog, name, snapshot):
        return state
    raise not_found("The workspace has no table", name, table_names(catalog, snapshot))


def find_table(catalog: Catalog, name: str, snapshot: int | None = None) -> TableState | None:
    if not catalog.exists() or not (table := _directory(catalog, snapshot).get(names.fold(name))):
        return None
    state = catalog.states.get(table.id)
    if state is None or state.snapshot != table.changed:
        state = catalog.states[table.id] = _Listings(catalog, table.id, table.changed).state(table.name, table.id_rule)
    return state


def _directory(catalog: Catalog, snapshot: int | None) -> dict[str, Any]:
    """The tables by folded name, each with the snapshot that last `changed` it. A snapshot's never changes."""
    snapshot = snapshot or catalog.newest_snapshot()
    known, directory = catalog.directory
    if known != snapshot:
        tables, log = schema.tables, schema.snapshots.c
        changed = sa.select(sa.func.max(log.id)).where(log.table_id == tables.c.id, log.id <= snapshot)
        query = sa.select(tables, changed.scalar_subquery().label("changed")).where(in_snapshot(tables, snapshot))
        with catalog.read() as connection:
            directory = {names.fold(table.name): table for table in connection.execute(query.order_by(tables.c.id))}
        catalog.directory = snapshot, directory
    return directory


def load_code(catalog: Catalog, digest: str) -> str:
    with catalog.read() as connection:
        query = sa.select(schema.code.c.bundle).where(schema.code.c.digest == digest)
        return str(connection.execute(query).scalar_one())


def id_lists(connection: sa.Connection, ids: set[int]) -> dict[int, tuple[int, ...]]:
    lists = schema.id_lists.c
    query = sa.select(lists.id, lists.members).where(lists.id.between(min(ids, default=0), max(ids, default=0)))
    return {key: tuple(members) for key, members in connection.execute(query)}


def _optional_file(path: str | None, size: int, checksum: str) -> StoredFile | None:
    return StoredFile(path, size, checksum) if path else None


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Thousands of new entries would set off full collections of garbage, which are slow and find none."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@dataclass(frozen=True)
class _Listings:
    catalog: Catalog
    table_id: int
    snapshot: int

    def _select(self, table: sa.Table, fields: str) -> Sequence[Any]:
        query = sa.select(*(table.c[field] for field in fields.split()))
        query = query.where(table.c.table_id == self.table_id, in_snapshot(table, self.snapshot))
        with self.catalog.read() as connection:
            return connection.execute(query.order_by(table.c.added, table.c.id)).all()

    def _lists(self, entries: Sequence[Any]) -> dict[int, tuple[int, ...]]:
        with self.catalog.read() as connection:
            return id_lists(connection, {entry[0] for entry in entries})

    @_without_collecting()
    def state(self, name: str, id_rule: dict[str, Any]) -> TableState:
        hidden = {"duplicate": RowSet(), "deleted": RowSet(), "batch": RowSet()}
        for kind, hide, members in self._select(schema.hidings, "kind hide members"):
            if hide:
                hidden[kind] |= rows.unpack(members)
            else:
                hidden[kind] -= rows.unpack(members)
        batches = [
            Batch(key, batch, start, stop, duplicates, rejected, labels, added, key in hidden["batch"])
            for key, batch, start, stop, duplicates, rejected, labels, added in self._select(
                schema.batches, "id name start stop duplicates rejected labels added"
            )
        ]
        found = self._select(schema.columns, "column_id name type version_id source_field inexact")
        columns = {
            key: Column(key, column, load_type(kind), version, field, frozenset(map(tuple, inexact)))
            for key, column, kind, version, field, inexact in sorted(found, key=lambda entry: entry[0])
        }
        versions = {
            key: Version(key, number, fingerprint, FeatureSpec.from_json(spec), cells or key, tuple(inputs), added)
            for key, number, fingerprint, spec, cells, inputs, added in self._select(
                schema.versions, "id number fingerprint spec cells_of inputs added"
            )
        }
        features = {}
        for feature, key, spec in self._select(schema.features, "name version_id spec"):
            features[feature] = replace(versions[key], spec=FeatureSpec.from_json(spec)) if spec else versions[key]
        return TableState(
            self.table_id,
            name,
            self.snapshot,
            IdRule(tuple(id_rule["keys"]), id_rule["keep_duplicates"]),
            batches,
            columns,
            versions,
            _inputs_first(features, versions, columns),
            hidden["duplicate"],
            hidden["deleted"],
            self,
        )

    def tiles(self) -> list[Tile]:
        found = self._select(schema.tiles, "column_list path size checksum footer_checksum start stop raw_bytes")
        lists = self._lists(found)
        return [
            Tile(StoredFile(path, size, checksum), footer, start, stop, lists[columns], raw_bytes)
            for columns, path, size, checksum, footer, start, stop, raw_bytes in found
        ]

    def fills(self) -> list[Fill]:
        found = self._select(schema.fills, "version_list rows void failed path size checksum run_id added")
        lists = self._lists(found)
        return [
            Fill(
                lists[versions],
                rows.unpack(packed),
                void,
                {int(key): rows.unpack(base64.b64decode(text)) for key, text in failed.items()} if failed else {},
                _optional_file(path, size, checksum),
                run,
                added,
            )
            for versions, packed, void, failed, path, size, checksum, run, added in found
        ]

    def index_runs(self) -> list[IndexRun]:
        return [
            IndexRun(StoredFile(path, size, checksum), int(low, 16), int(high, 16), base)
            for path, size, checksum, low, high, base in self._select(
                schema.index_runs, "path size checksum low high base"
            )
        ]

    def origins(self) -> list[Origin]:
        fields = "batch_id start stop position_base path size checksum uri source_size source_stamp source_checksum"
        return [
            Origin(batch, SourceFile(*source), start, stop, base, _optional_file(path, size, checksum))
            for batch, start, stop, base, path, size, checksum, *source in self._select(schema.origins, fields)
        ]


def _inputs_first(
    features: dict[str, Version], versions: dict[int, Version], columns: dict[int, Column]
) -> dict[str, Version]:
    """Features in the order of their first registration, so that an edit does not move a column, as far as that
    keeps each after its inputs."""

    def parents(name: str) -> list[str]:
        owners = (columns[column].version for column in features[name].inputs)
        return [versions[owner].name for owner in owners if owner]

    registered = dict.fromkeys(version.name for version in versions.values() if version.name in features)
    return {name: features[name] for name in depth_first(registered, parents)}
