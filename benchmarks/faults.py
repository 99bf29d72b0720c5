"""One million rows with 50 bad ones, and the cost of supervision."""

import os
import resource
import runpy
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import omnitable as ot
from benchmarks.harness import SCRIPTS, Context, print_table


def run(context: Context) -> None:
    if context.wants("bad rows"):
        bad_rows(context, round(1_000_000 * context.scale))
    if context.wants("supervision"):
        supervision(context)


def numbers(context: Context, rows: int) -> Path:
    pq.write_table(pa.table({"n": np.arange(rows)}), source := context.scratch / "numbers.parquet")
    context.omnitable(workspace := context.fresh("ws"), "ingest", "t", source)
    return workspace


def bad_rows(context: Context, rows: int) -> None:
    workspace, counts = numbers(context, rows), context.scratch / "counts"
    counts.write_bytes(bytes(rows))
    os.environ |= {"FAULT_ROWS": str(rows), "FAULT_COUNTS": str(counts)}
    sys.path.insert(0, str(SCRIPTS))
    declared = runpy.run_path(str(SCRIPTS / "faulty_features.py"))
    context.omnitable(workspace, "register", "t", SCRIPTS / "faulty_features.py")
    measured = context.omnitable(workspace, "backfill", "t")
    with ot.connect(workspace) as ws:
        errors = ws.sql("SELECT n, kind FROM sys.errors JOIN t USING (_ai_unique_id_)").to_pylist()
        table = ws.sql("SELECT risky, beside, below FROM t").to_arrow()
    n, bad = np.arange(rows), np.isin(np.arange(rows), list(declared["BAD"]))
    expected = {row: declared["KINDS"][how] for row, how in declared["BAD"].items()}
    assert len(errors) == 50 and {error["n"]: error["kind"] for error in errors} == expected
    values = {"risky": pa.array(n + 1, mask=bad), "beside": -n, "below": pa.array(2 * n + 2, mask=bad)}
    assert table.equals(pa.table(values))
    calls = np.fromfile(counts, dtype=np.uint8)[~bad]
    print_table(
        "One pass. Exactly the bad rows failed, each with the right kind, and every other value is right.",
        ["rows", "failed cells", "seconds", "mean calls of a good row", "most"],
        [[rows, len(errors), measured.seconds, float(calls.mean()), int(calls.max())]],
    )


def supervision(context: Context) -> None:
    """The function waits out 10 microseconds by the clock, so a noisy machine does not show as overhead."""
    from omnitable.backfill.calls import call_rows

    def wait(n: int) -> int:
        clock = time.perf_counter_ns
        end = clock() + 9_900
        while clock() < end:
            pass
        return n

    def unsupervised() -> None:
        results = []
        for cell in cells:
            results.append(wait(cell))

    cells, slots = list(range(20_000)), memoryview(bytearray(64)).cast("q")
    loops = {"plain": unsupervised, "marked": lambda: call_rows(wait, [cells], cells, slots)}
    timings: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(7 * context.repeats):
        for name, loop in loops.items():
            started = time.perf_counter()
            loop()
            timings[name].append((time.perf_counter() - started) / len(cells))
    plain, marked = map(statistics.median, timings.values())

    rows = round(2_000_000 * context.scale)
    with ot.connect(numbers(context, rows)) as ws:
        table = ws.table("t")
        table.register(ot.feature(wait))
        cpu, report = _own_cpu(), table.backfill()
        watching = _own_cpu() - cpu
    bare = rows * plain
    print_table(
        f"A function of {plain * 1e6:.1f} microseconds, against a plain loop over it.",
        ["cost", "overhead"],
        [
            ["the row marker", f"{marked / plain - 1:.2%}"],
            ["the coordinator's whole CPU time: watching, planning and commits", f"{watching / bare:.2%}"],
            ["both", f"{marked / plain - 1 + watching / bare:.2%}"],
            [
                f"wall time of a whole backfill of {rows:,} rows, with start-up, reading and writing",
                f"{report.seconds / (bare / context.cores) - 1:.2%}",
            ],
        ],
    )


def _own_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime
