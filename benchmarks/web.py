"""Ingest, the web rules and export on 500 MB, against datatrove and Dolma."""

import statistics
from collections.abc import Iterable
from pathlib import Path

from benchmarks.harness import MB, Context, Run, print_table
from benchmarks.harness.web_job import pass_rate, run_web_job, warm_up

OURS = "OmniTable"
# Bytes for each core in a peer's short and long run. The time between the two holds no start-up.
SLICES = {"datatrove": (MB // 2, 3 * MB), "Dolma": (MB // 2, 10 * MB)}


def run(context: Context) -> None:
    corpus = context.corpus(500 * MB)
    jobs: list[dict[str, Run]] = []
    peer_pass_rates = {}

    def ours() -> float:
        jobs.append(run_web_job(context, corpus.folder))
        return corpus.size / Run.total(list(jobs[-1].values())).seconds

    def peer(name: str) -> float:
        slices = [context.corpus(size * context.cores, scaled=False) for size in SLICES[name]]
        script, out = f"web_{name.lower()}.py", context.scratch / "out"
        short, long = (
            context.peer(name.lower(), script, part.folder, context.fresh(out.name), context.cores) for part in slices
        )
        if name == "datatrove":
            peer_pass_rates[name] = _lines(out.glob("data/*")) / _lines(slices[1].files)
        elif _lines(out.rglob("*.jsonl")) != _lines(slices[1].files):
            raise RuntimeError("Dolma did not tag every document.")
        return (slices[1].size - slices[0].size) / (long.seconds - short.seconds)

    if context.wants(OURS):
        warm_up(context)
    cases = {OURS: ours, "datatrove": lambda: peer("datatrove"), "Dolma": lambda: peer("Dolma")}
    rates = {name: statistics.median(results) for name, results in context.interleave(cases).items()}
    kept = {OURS: pass_rate(jobs[0]), **peer_pass_rates} if jobs else peer_pass_rates
    print_table(
        f"{corpus.size / MB:,.0f} MB on {context.cores} cores, with OmniTable's start-up counted and the peers' not.",
        ["system", "MB/s", "documents kept", "OmniTable is faster by"],
        [
            [name, rate / MB, f"{kept[name]:.1%}" if name in kept else "", f"{rates[OURS] / rate:.1f}x" if jobs else ""]
            for name, rate in rates.items()
        ],
    )
    if jobs:
        stages = {name: Run.median([job[name] for job in jobs]) for name in jobs[0]}
        print_table(
            "OmniTable's stages.",
            ["stage", "seconds", "CPU seconds", "MB/s", "peak MB, largest process", "peak MB, all"],
            [
                [
                    name,
                    r.seconds,
                    r.cpu_seconds,
                    corpus.size / MB / r.seconds,
                    r.process_memory / MB,
                    r.tree_memory / MB,
                ]
                for name, r in stages.items()
            ],
        )


def _lines(paths: Iterable[Path]) -> int:
    return sum(path.read_bytes().count(b"\n") for path in paths)
