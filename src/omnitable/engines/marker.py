"""A few numbers in shared memory, in which a worker says what it is doing. They outlive its crash."""

import mmap
from enum import IntEnum
from typing import NamedTuple

SIZE = 64
#: The slot that the row loop writes directly.
ROW = 5


class Phase(IntEnum):
    #: Our own code.
    OTHER = 0
    SET_UP = 1
    CALL = 2
    #: A suspect row's first call, which has leeway to load a model and whose result is thrown away.
    WARM_UP = 3
    #: Its second call, within the usual limits.
    TRIAL = 4


class Mark(NamedTuple):
    phase: int
    step: int
    #: The call covers the rows `start` to `stop`, counted within the task.
    start: int
    stop: int
    #: Tells one call from the next.
    tick: int
    #: Where a row function is, or -1.
    row: int
    #: Whether the step's code has done nothing before this in the process.
    fresh: int


class Marker:
    def __init__(self, descriptor: int) -> None:
        self.slots = memoryview(mmap.mmap(descriptor, SIZE)).cast("q")

    def enter(self, phase: Phase, step: int, start: int = 0, stop: int = 0, fresh: bool = False) -> None:
        slots = self.slots
        slots[0] = Phase.OTHER
        slots[1], slots[2], slots[3], slots[4], slots[ROW] = step, start, stop, slots[4] + 1, -1
        slots[6] = fresh
        slots[0] = phase

    def leave(self) -> None:
        self.slots[0] = Phase.OTHER

    def read(self) -> Mark:
        return Mark(*self.slots[: len(Mark._fields)].tolist())
