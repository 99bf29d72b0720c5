"""Deciding what to compute. Nothing here reads a file or writes anything."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from omnitable.model.entries import Column, Version
from omnitable.model.rows import RowSet, span, union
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
    #: Inputs first. Below a corpus feature it is the most that may be needed: cells stand where their input did.
    work: list[Work]
    #: Features that the request needs, with the number of rows on which their stored values serve.
    reused: dict[str, int]

    @property
    def rows(self) -> RowSet:
        return union(work.rows for work in self.work)

    def stages(self) -> list["Plan"]:
        """The work in scans. A corpus feature needs its inputs on all earlier rows, so it has one to itself.

        All else in a scan is fused: a task reads its rows once and runs every feature that needs them.
        """
        levels: dict[int, int] = {}
        stages: dict[tuple[int, int], list[Work]] = defaultdict(list)
        for work in self.work:
            version = work.version
            level = max((levels.get(parent.cells, 0) for parent in self.state.parents(version)), default=0)
            stages[level, version.id if version.is_corpus else 0].append(work)
            levels[version.cells] = level + version.is_corpus
        return [replace(self, work=stages[key]) for key in sorted(stages)]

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
    state: TableState,
    columns: Sequence[str] = (),
    batches: Sequence[str] = (),
    retry_errors: bool = False,
    begun: Plan | None = None,
    tried: Collection[int] = (),
) -> Plan:
    """The smallest set of cells that makes `columns` (all features, if none is named) ready on `batches`.

    A run plans again after each stage: `begun` is its first plan, and `tried` the versions that it has been through.
    """
    scope = state.rows_of(batches)
    targets = [state.version(name) for name in columns] or list(state.features.values())
    versions = state.with_ancestors(targets)
    wanted = {version.cells: scope for version in targets}
    retried = {
        version.cells: state.failed(version) & scope for version in versions if retry_errors and version.id not in tried
    }
    if retry_errors:
        # Cells below a retried one are NULL only because of it, so they are due too, named or not.
        versions = state.with_ancestors([*targets, *state.features.values()])
        for due in begun.work if begun else ():
            wanted.setdefault(due.version.cells, due.rows & state.visible)
    redo: dict[int, RowSet] = {}
    for version in versions:
        above = union(redo[parent.cells] for parent in state.parents(version))
        redo[version.cells] = (above & state.done(version)) | retried.get(version.cells, RowSet())

    todo: dict[int, RowSet] = {}
    reused = {}
    for version in reversed(versions):
        needed = wanted.get(version.cells, RowSet())
        if version.is_corpus and (missing := state.missing(version, needed)):
            needed = needed | (state.visible & span(0, missing.max()))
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
