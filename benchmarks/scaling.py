"""How the main job's cost follows its input: ten times the rows, a second batch, and nothing to do."""

import hashlib
from pathlib import Path

import click

from benchmarks.harness import GB, MB, Context, Run, print_table
from benchmarks.harness.web_job import run_web_job, warm_up, web_stages

SMALL, LARGE = 200 * MB, 2 * GB
STAGES = ("ingest", "backfill", "export")


def run(context: Context) -> None:
    warm_up(context)
    small, large = context.corpus(SMALL, seed=1), context.corpus(LARGE)
    jobs: list[dict[str, dict[str, Run]]] = []
    for _ in range(context.repeats):
        job = {"small": run_web_job(context, small.folder), "large": run_web_job(context, large.folder)}
        workspace = context.scratch / "ws"
        # The small input again, now as the second batch of the large table.
        stages = web_stages(context, workspace, small.folder)
        job["second"] = {name: stages[name]() for name in ("ingest", "backfill")}
        before = _contents(workspace)
        job["idle"] = {"backfill": stages["backfill"]()}
        if changed := before.items() ^ _contents(workspace).items():
            raise click.ClickException(f"A backfill with nothing to do changed {sorted(dict(changed))}.")
        jobs.append(job)

    def median(case: str, stage: str) -> Run:
        return Run.median([job[case][stage] for job in jobs])

    def compared(case: str, stage: str) -> list[object]:
        one, other = median("small", stage), median(case, stage)
        return [stage, one.seconds, other.seconds, f"{other.seconds / one.seconds:.2f}x"]

    def peak(case: str, stage: str) -> float:
        return max(job[case][stage].process_memory for job in jobs) / MB

    few, many = f"{small.size / MB:,.0f} MB", f"{large.size / MB:,.0f} MB"
    print_table(
        f"Ten times the input, on {context.cores} cores. Memory is the peak of the largest process.",
        ["stage", f"seconds, {few}", f"seconds, {many}", "growth", f"peak MB, {few}", f"peak MB, {many}"],
        [[*compared("large", stage), peak("small", stage), peak("large", stage)] for stage in STAGES],
    )
    rows = median("second", "ingest").json()["rows"]
    computed = max(median("second", "backfill").json()["computed"].values())
    print_table(
        f"A batch of {few} and {rows:,} rows, alone and after {many}. The second backfill computed {computed:,} rows.",
        ["stage", "seconds, alone", "seconds, second", "ratio", "MB read, alone", "MB read, second"],
        [
            [*compared("second", stage), *(median(case, stage).bytes_read / MB for case in ("small", "second"))]
            for stage in ("ingest", "backfill")
        ],
    )
    click.echo(f"\nA backfill with nothing to do took {median('idle', 'backfill').seconds:.2f} s and changed no file.")


def _contents(workspace: Path) -> dict[str, object]:
    """What any write would change. SQLite touches its files even to read, so all but tiles go by their bytes."""
    files = {path: path.stat() for path in workspace.rglob("*") if path.is_file()}
    return {
        str(path): (stat.st_size, stat.st_mtime_ns)
        if path.suffix == ".parquet"
        else hashlib.sha256(path.read_bytes()).digest()
        for path, stat in files.items()
    }
