"""A task and its result. Both are plain data, so that any engine can carry them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pyarrow as pa

from omnitable.backfill.error_limit import Tally
from omnitable.model.entries import Column, StoredFile, Tile, Version
from omnitable.model.rows import Indices, RowSet
from omnitable.storage.scan import Rectangle
from omnitable.storage.store import Store

Kind = Literal["exception", "timeout", "memory", "crash"]


class Failure(NamedTuple):
    kind: Kind
    message: str
    traceback: str


@dataclass(frozen=True)
class Step:
    """One feature's part in a task."""

    version: Version
    bundle: str | None
    outputs: list[Column]
    rows: RowSet
    retried: RowSet
    blocked: RowSet
    #: Rows of the task's range whose stored values stay. The new tile hides the old, so it has to carry them.
    kept: RowSet
    #: The run's calls before this task.
    tally: Tally


@dataclass(frozen=True)
class Task:
    store: Store
    #: Workers keep what they set up for as long as this stays the same.
    session: str
    start: int
    stop: int
    steps: list[Step]
    cells: Rectangle
    max_error_rate: float
    #: For a corpus feature, which has a task to itself: the visible rows before `start`, in parts fit for reading.
    earlier: Sequence[RowSet] = ()

    @property
    def is_corpus(self) -> bool:
        return self.steps[0].version.is_corpus


@dataclass(frozen=True)
class StepResult:
    #: Rows on which the code was called.
    ran: RowSet
    failed: RowSet
    fatal: int
    seconds: float
    #: A failed row and its failure.
    example: tuple[int, Failure] | None
    #: Rows on which what was computed from the old value no longer holds.
    changed: RowSet


@dataclass(frozen=True)
class TaskResult:
    steps: list[StepResult]
    tiles: list[Tile]
    errors: StoredFile | None
    #: The step whose failures made the task give up. Nothing was written then.
    stopped_by: int | None = None


class Unit(NamedTuple):
    """The outcome of one call. Positions count the task's rows from 0."""

    positions: Indices
    values: list[pa.Array]
    failures: dict[int, Failure]


@dataclass
class History:
    """What the supervisor knows of one step's code from the workers that died running this task."""

    #: Finished calls, which are not made again.
    units: list[Unit] = field(default_factory=list)
    #: Ranges of positions that a worker died in. They are tried again in smaller parts.
    suspects: list[tuple[int, int]] = field(default_factory=list)
    blamed: dict[int, Failure] = field(default_factory=dict)


@dataclass(frozen=True)
class Attempt:
    task: Task
    #: By call site: twice the step's number for its code, and one more for its `where`. None on the first attempt.
    histories: dict[int, History] | None
