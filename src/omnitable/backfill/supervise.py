"""Outside the worker: enforce a task's limits, and decide which row, if any, is to blame for a death.

A row is blamed only when it kills a fresh process by itself, or runs out of time in a process that was working
well. So a leak, a slow lazy load or a kill from outside costs a restart and never a cell.
"""

import signal
from collections import Counter, defaultdict

from omnitable.backfill.corpus import execute_corpus
from omnitable.backfill.execute import execute
from omnitable.backfill.task import Attempt, Failure, History, Task, TaskResult, Unit
from omnitable.engines.marker import Mark, Phase
from omnitable.engines.worker import Worker, WorkerDied
from omnitable.model.errors import FeatureBugError, OmniTableError
from omnitable.model.spec import FeatureSpec
from omnitable.model.units import GB, show_size

SET_UP_SECONDS = 3600
WARM_UP_SECONDS = 60
#: A worker that has grown by this much between records is replaced.
LEAK_BYTES = 2 * GB
#: Deaths in a row outside any feature's call, before the task is given up.
MOST_STRAY_DEATHS = 5


def run_task(worker: Worker, task: Task) -> tuple[Task, TaskResult]:
    """Run a task to its end, through as many processes as that takes. Every engine runs this."""
    if task.is_corpus:
        return task, _run_corpus(worker, task)
    histories: dict[int, History] = defaultdict(History)
    strikes: Counter[tuple[int, int]] = Counter()
    stray = 0

    def save(note: tuple[int, Unit]) -> None:
        nonlocal stray
        histories[note[0]].units.append(note[1])
        stray = 0

    # The first attempt saves nothing along the way: most tasks never need a second.
    attempt = Attempt(task, None)
    while True:
        try:
            return task, worker.call(execute, attempt, save, _Limits(task, worker))
        except WorkerDied as death:
            if death.mark.phase in (Phase.OTHER, Phase.SET_UP):
                stray += 1
                if stray >= MOST_STRAY_DEATHS or (
                    death.mark.phase and (death.status != -signal.SIGKILL or death.verdict)
                ):
                    raise _given_up(task, death) from None
            else:
                _judge(death, _spec(task, death.mark), histories[death.mark.step], strikes)
        attempt = Attempt(task, dict(histories))


def _run_corpus(worker: Worker, task: Task) -> TaskResult:
    """No one row is to blame here, and the limits for one record do not apply."""
    for _ in range(2):
        try:
            result: TaskResult = worker.call(execute_corpus, task)
            return result
        except WorkerDied as death:
            cause = f"{death}.\n{death.stack}".strip()
    raise FeatureBugError(f"Corpus feature {task.steps[0].version.name!r} failed twice: {cause}")


def _spec(task: Task, mark: Mark) -> FeatureSpec:
    return task.steps[mark.step // 2].version.spec


def _judge(death: WorkerDied, spec: FeatureSpec, history: History, strikes: Counter[tuple[int, int]]) -> None:
    mark = death.mark
    if mark.phase == Phase.WARM_UP:
        # Dying is quick, and the next suspect has another neighbour. Hanging is too slow to risk again.
        history.can_warm_up = death.verdict != "timeout"
        history.suspects.append((mark.start, mark.stop))
        return
    start, stop = (mark.row, mark.row + 1) if mark.row >= 0 else (mark.start, mark.stop)
    if death.verdict == "leak":  # Smaller calls, so that some finish before the next restart.
        history.suspects.append((mark.start, max(mark.stop, mark.start + 2)))
        return
    first_in_process = mark.phase != Phase.CALL and start == mark.start
    if stop - start == 1:
        if first_in_process and (start, stop) in history.suspects:
            strikes[mark.step, start] += 1
        # SIGKILL may be a person's doing, or the kernel's when another process took the memory.
        needed = 3 if death.status == -signal.SIGKILL and not death.verdict else 1
        warm = mark.phase != Phase.COLD or start != mark.start
        if strikes[mark.step, start] >= needed or (death.verdict == "timeout" and warm):
            history.blamed[start] = _failure(death, spec)
            return
    history.suspects.append((start, stop))


def _failure(death: WorkerDied, spec: FeatureSpec) -> Failure:
    # faulthandler lists frames innermost first; ours, which follow the user's, are cut off.
    stack = "\n".join(line for line in death.stack.splitlines() if "/omnitable/" not in line and "<string>" not in line)
    stack = stack.partition("\nExtension modules:")[0].strip()
    if death.verdict == "timeout":
        return Failure("timeout", f"Ran for more than its timeout of {spec.timeout:g} s", stack)
    if death.verdict == "memory":
        return Failure("memory", f"Took more than its memory limit of {show_size(spec.memory)}", stack)
    return Failure("crash", str(death).capitalize(), stack)


def _given_up(task: Task, death: WorkerDied) -> OmniTableError:
    if death.mark.phase == Phase.SET_UP:
        spec = _spec(task, death.mark)
        cause = f"it took more than {SET_UP_SECONDS} s" if death.verdict else str(death)
        return FeatureBugError(f"Feature {spec.name!r} failed to set up: {cause}.\n{_failure(death, spec).traceback}")
    return OmniTableError(
        f"A worker died {MOST_STRAY_DEATHS} times outside any feature's code: {death}. If the machine is short of "
        f"memory, use fewer --workers. Finished work is committed.\n{death.stack}".strip()
    )


class _Limits:
    """Measures each record's time and memory from the first look that finds the worker on it."""

    def __init__(self, task: Task, worker: Worker) -> None:
        self._task, self._worker = task, worker
        self._mark: Mark | None = None
        self._seconds, self._memory = 0.0, 0

    def check(self, mark: Mark, seconds: float, memory: int) -> str | None:
        worker, before = self._worker, self._mark
        if mark.phase == Phase.OTHER:
            return None
        loading = before is not None and before.phase in (Phase.SET_UP, Phase.WARM_UP)
        if loading or not worker.settled_memory:
            worker.settled_memory = memory
        if mark != before:
            self._mark, self._seconds, self._memory = mark, 0.0, memory
            return "leak" if mark.phase >= Phase.COLD and memory - worker.settled_memory > LEAK_BYTES else None
        self._seconds += seconds
        spec = _spec(self._task, mark)
        if mark.phase == Phase.SET_UP:
            return "timeout" if self._seconds > SET_UP_SECONDS else None
        warming = mark.phase == Phase.WARM_UP
        if memory - self._memory > spec.memory + warming * LEAK_BYTES:
            return "memory"
        return "timeout" if self._seconds > spec.timeout + warming * WARM_UP_SECONDS else None
