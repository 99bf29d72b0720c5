"""Cutting a plan into tasks, sized by what the tasks before them cost."""

import uuid
from collections.abc import Callable, Mapping

from omnitable.backfill.error_limit import Tally
from omnitable.backfill.plan import Plan
from omnitable.backfill.task import Step, Task, TaskResult
from omnitable.model.rows import span, union
from omnitable.model.units import MB
from omnitable.storage.scan import Rectangle
from omnitable.storage.store import Store

TASK_BYTES = 48 * MB
TASK_ROWS = 1 << 19
#: A task is the unit of commit, so this is about what an interruption costs.
TASK_SECONDS = 5.0
#: Work shorter than this is not worth sharing out.
LEAST_SECONDS = 0.1
STEP_SECONDS = 0.02
#: The size of the first tasks, when nothing is known about the features.
PROBE_ROWS = 64
#: Each of a corpus feature's tasks passes over all earlier rows, so they are as large as memory allows.
CORPUS_ROWS = 1 << 20
CORPUS_BYTES = 512 * MB


class TaskCutter:
    def __init__(
        self, plan: Plan, store: Store, load_code: Callable[[str], str], workers: int, max_error_rate: float
    ) -> None:
        self.plan, self.store, self.workers, self.max_error_rate = plan, store, workers, max_error_rate
        self.rest = plan.rows
        self._session = uuid.uuid4().hex
        self._bundles = {
            w.version.id: load_code(w.version.spec.code) for w in plan.work if w.version.spec.form != "sql"
        }
        outputs = [column for work in plan.work for column in plan.state.outputs(work.version)]
        self._stored = list({column.id for column in plan.reads + outputs})
        self._rows = max(1, min(PROBE_ROWS, -(-len(self.rest) // workers)))
        self._least_rows = self._rows

    def learn(self, task: Task, result: TaskResult) -> None:
        rows = len(union(step.rows for step in task.steps))
        seconds_a_row = max(sum(step.seconds for step in result.steps), 1e-6) / rows
        bytes_a_row = max(1, sum(tile.raw_bytes for tile in result.tiles)) / (task.stop - task.start)
        # What each feature costs whatever the rows must not make the tasks ever smaller.
        fixed = STEP_SECONDS * len(task.steps)
        # A few rows may not be typical, so growth is gradual.
        self._rows = max(
            1, int(min((TASK_SECONDS + fixed) / seconds_a_row, 2 * TASK_BYTES / bytes_a_row, rows * 128, TASK_ROWS))
        )
        self._least_rows = max(1, int((LEAST_SECONDS + fixed) / seconds_a_row))

    def next(self, tallies: Mapping[int, Tally]) -> Task:
        state, rest = self.plan.state, self.rest
        start, is_corpus = rest.min(), self.plan.work[0].version.is_corpus
        if is_corpus:
            stop = state.tile_map.cut(self._stored, start, min(rest.max() + 1, start + CORPUS_ROWS), CORPUS_BYTES)
        else:
            # Towards the end, tasks shrink so that the workers finish together.
            count = min(self._rows, len(rest), max(self._least_rows, -(-len(rest) // self.workers)))
            stop = state.tile_map.cut(self._stored, start, min(rest[count - 1] + 1, start + TASK_ROWS), TASK_BYTES)
        stop = (rest & span(start, stop)).max() + 1
        rest.remove_range(start, stop)
        extent = span(start, stop)
        steps = [
            Step(
                work.version,
                self._bundles.get(work.version.id),
                state.outputs(work.version),
                rows,
                work.retried & extent,
                work.blocked & extent,
                (state.stored(work.version) & extent) - rows,
                tallies.get(work.version.id, Tally()),
            )
            for work in self.plan.work
            if (rows := work.rows & extent)
        ]
        columns = [state.all_columns[key] for step in steps for key in step.version.inputs]
        columns += [column for step in steps for column in step.outputs]
        if not is_corpus:
            cells = Rectangle(state, columns, start, stop)
            return Task(self.store, self._session, start, stop, steps, cells, self.max_error_rate)
        rest.clear()  # The next task reads this one's values, so it comes from the next plan.
        earlier = list(state.tile_map.chunks(self._stored, state.visible & span(0, start), TASK_BYTES))
        cells = Rectangle(state, [state.id_column, *columns], 0, stop)
        return Task(self.store, self._session, start, stop, steps, cells, self.max_error_rate, earlier)
