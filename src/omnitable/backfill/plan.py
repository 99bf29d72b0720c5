"""Deciding what to compute. Nothing here reads a file or writes anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from omnitable.model.entries import Column, Version
from omnitable.model.rows import RowSet, union
from omnitable.model.state import TableState


@dataclass(frozen=True)
class Work:
    version: Version
    rows: RowSet
    #: The part of `rows` that failed before.
    retried: RowSet
    #: Rows where a feature above has failed and is not being retried. They get NULL without a call.
    blocked: RowSet


@dataclass(frozen=True)
class Plan:
    state: TableState
    #: Inputs first. It is all fused: a task reads its rows once and runs every feature that needs them.
    work: list[Work]
    #: Features that the request needs, with the number of rows on which their stored values serve.
    reused: dict[str, int]

    @property
    def rows(self) -> RowSet:
        return union(work.rows for work in self.work)

    @property
    def reads(self) -> list[Column]:
        """Stored columns that the tasks read."""
        computed = {work.version.cells: work.rows for work in self.work}
        found = {}
        for work in self.work:
            for column in (self.state.all_columns[key] for key in work.version.inputs):
                if column.version not in computed or work.rows - computed[column.version]:
                    found[column.id] = column
        return list(found.values())


def plan_backfill(
    state: TableState, columns: Sequence[str] = (), batches: Sequence[str] = (), retry_errors: bool = False
) -> Plan:
    """The smallest set of cells that makes `columns` (all features, if none is named) ready on `batches`."""
    scope = state.rows_of(batches)
    targets = [state.version(name) for name in columns] or list(state.features.values())
    versions = state.with_ancestors(targets)
    wanted = {version.cells: scope for version in targets}
    retried = {version.cells: state.failed(version) & scope for version in versions if retry_errors}
    if retry_errors:
        # Cells below a retried one are NULL only because of it, so they are due too, named or not.
        versions = state.with_ancestors([*targets, *state.features.values()])
    redo: dict[int, RowSet] = {}
    for version in versions:
        above = union(redo[parent.cells] for parent in state.parents(version))
        redo[version.cells] = (above & state.done(version)) | retried.get(version.cells, RowSet())

    todo: dict[int, RowSet] = {}
    reused = {}
    for version in reversed(versions):
        needed = wanted.get(version.cells, RowSet())
        rows = todo[version.cells] = state.missing(version, needed) | redo[version.cells]
        if kept := len(needed - rows):
            reused[version.name] = kept
        for parent in state.parents(version):
            wanted[parent.cells] = wanted.get(parent.cells, RowSet()) | rows

    work = []
    spoiled: dict[int, RowSet] = {}
    for version in versions:
        rows = todo[version.cells]
        blocked = union(spoiled[parent.cells] for parent in state.parents(version))
        spoiled[version.cells] = blocked | (state.failed(version) - rows)
        if rows:
            work.append(Work(version, rows, retried.get(version.cells, RowSet()), blocked & rows))
    return Plan(state, work, dict(reversed(reused.items())))
