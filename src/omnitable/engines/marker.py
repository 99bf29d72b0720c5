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
    #: A call whose result is thrown away, made to get any lazy loading done.
    WARM_UP = 2
    #: The first call in this process, which may include lazy loading.
    COLD = 3
    #: The first call after the warm-up.
    FIRST = 4
    CALL = 5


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


class Marker:
    def __init__(self, descriptor: int) -> None:
        self.slots = memoryview(mmap.mmap(descriptor, SIZE)).cast("q")

    def enter(self, phase: Phase, step: int, start: int = 0, stop: int = 0) -> None:
        slots = self.slots
        slots[0] = Phase.OTHER
        slots[1], slots[2], slots[3], slots[4], slots[ROW] = step, start, stop, slots[4] + 1, -1
        slots[0] = phase

    def leave(self) -> None:
        self.slots[0] = Phase.OTHER

    def read(self) -> Mark:
        return Mark(*self.slots[: len(Mark._fields)].tolist())
