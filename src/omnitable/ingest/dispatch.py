"""Running an ingest's jobs on every core, and remembering finished ones so that a killed ingest can resume."""

import hashlib
import pickle
from collections.abc import Callable, Sequence

import omnitable
from omnitable.engines.child import Link
from omnitable.engines.local import LocalPool
from omnitable.engines.worker import Worker, WorkerDied
from omnitable.ingest.formats import load_format
from omnitable.ingest.formats.base import STRETCH_BYTES, Input, Stretch, whole_file
from omnitable.ingest.formats.streams import COMPRESSED_SUFFIXES
from omnitable.ingest.job import Job, JobResult
from omnitable.ingest.load import load
from omnitable.model.errors import IngestError
from omnitable.model.progress import progress_bar
from omnitable.model.units import MB, listed

#: Less than this is done before a worker process could have started.
IN_PROCESS_BYTES = 24 * MB
#: What opening one more file costs, as bytes of reading.
FILE_COST = 32 * 1024
ATTEMPTS = 3


def group_stretches(files: Sequence[Input]) -> list[tuple[Stretch, ...]]:
    """Large files cut up and small ones put together, in order, the same way on every run."""
    groups: list[list[Stretch]] = []
    room = 0
    for stretch in (stretch for file in files for stretch in _split(file)):
        if _cost(stretch) > room:
            groups.append([])
            room = STRETCH_BYTES
        groups[-1].append(stretch)
        room -= _cost(stretch)
    return [tuple(group) for group in groups]


def _split(file: Input) -> list[Stretch]:
    try:
        return load_format(file.format).split(file)
    except Exception:  # Reading it will meet the same fault, and report it.
        return whole_file(file)


def _cost(stretch: Stretch) -> int:
    packed = stretch.file.format == "parquet" or stretch.file.relative.lower().endswith(COMPRESSED_SUFFIXES)
    return stretch.size * (3 if packed else 1) + FILE_COST


def run_jobs(jobs: Sequence[Job], workers: int, epoch: str) -> list[JobResult]:
    """`epoch` tells this ingest's receipts from any that an earlier one of the same files left behind."""
    results = {at: result for at, job in enumerate(jobs) if (result := _recall(job, epoch))}
    todo = [at for at in range(len(jobs)) if at not in results]
    total = sum(stretch.size for at in todo for stretch in jobs[at].stretches)
    with progress_bar("ingest", total, "B") as bar:
        if len(todo) == 1 or sum(_cost(s) for at in todo for s in jobs[at].stretches) < IN_PROCESS_BYTES:
            for at in todo:
                results[at] = load(jobs[at], bar.update)
            return [results[at] for at in range(len(jobs))]
        # Taken from the end: files that are too large to share out start first, and the rest go in order.
        todo.sort(key=lambda at: (sum(map(_cost, jobs[at].stretches)) // (2 * STRETCH_BYTES), -at))
        pool: LocalPool[tuple[int, JobResult]] = LocalPool(workers)
        with pool:
            while todo or pool.busy:
                while todo and pool.busy < pool.size:
                    at = todo.pop()
                    pool.submit(_supervise, at, jobs[at], epoch, bar.update)
                results.update([pool.next_result()])
    return [results[at] for at in range(len(jobs))]


def _supervise(
    worker: Worker, at: int, job: Job, epoch: str, on_progress: Callable[[int], None]
) -> tuple[int, JobResult]:
    for _ in range(ATTEMPTS):
        try:
            return at, worker.call(_load_and_record, (job, epoch), on_progress)
        except WorkerDied as death:
            cause = str(death)
    files = listed([stretch.file.source.uri for stretch in job.stretches], 3)
    raise IngestError(f"A worker died {ATTEMPTS} times while reading {files}: {cause}. Nothing was committed.")


def _load_and_record(argument: tuple[Job, str], link: Link) -> JobResult:
    job, epoch = argument
    result = load(job, link.note)
    if not any(stretch.problem for stretch in result.stretches):
        result.has_receipt = True
        job.store.put(_receipt(job, epoch), pickle.dumps(result))
    return result


def _receipt(job: Job, epoch: str) -> str:
    # The types are left out: whether a result still serves is checked in any case.
    essence = (omnitable.__version__, epoch, job.stretches, sorted(job.mapping.items()), job.id_rule, job.table)
    return f"receipts/{hashlib.sha256(repr(essence).encode(errors='surrogateescape')).hexdigest()[:32]}"


def _recall(job: Job, epoch: str) -> JobResult | None:
    store, path = job.store, _receipt(job, epoch)
    if not store.exists(path):
        return None
    try:
        with store.open(path) as stream:
            result: JobResult = pickle.loads(stream.read())
    except (OSError, pickle.UnpicklingError):  # Another ingest of the same files has just finished.
        return None
    usable = job.types is None or result.serves(job.types)
    return result if usable and all(store.exists(file.path) for file in result.files()) else None


def forget(jobs: Sequence[Job], epoch: str) -> None:
    for job in jobs:
        job.store.remove(_receipt(job, epoch))
