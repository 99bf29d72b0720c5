"""Ingest, the web rules or the whole web recipe, and export on 500 MB, against datatrove and Dolma."""

import statistics
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from benchmarks.harness import MB, Context, Run, print_table
from benchmarks.harness.web_job import pass_rate, run_web_job, warm_up

OURS = "OmniTable"
# Bytes for each core in a peer's short and long run. The time between the two holds no start-up.
SLICES = {"datatrove": (MB // 2, 3 * MB), "Dolma": (MB // 2, 10 * MB)}


def run(context: Context) -> None:
    compare(context, "rules", "rules_ok", {"datatrove": "web_datatrove.py", "Dolma": "web_dolma.py"})
    # OmniTable also identifies each document's language. datatrove is spared that, as its model is a download.
    compare(context, "whole recipe", "keep", {"datatrove": "web_datatrove_dedup.py"})


def compare(context: Context, job: str, verdict: str, scripts: dict[str, str]) -> None:
    if not any(context.wants(f"{name}, {job}") for name in [OURS, *scripts]):
        return
    corpus = context.corpus(500 * MB)
    jobs: list[dict[str, Run]] = []
    peer_pass_rates = {}

    def ours() -> float:
        jobs.append(run_web_job(context, corpus.folder, verdict=verdict))
        return corpus.size / Run.total(list(jobs[-1].values())).seconds

    def peer(name: str) -> float:
        slices = [context.corpus(size * context.cores, scaled=False) for size in SLICES[name]]
        script, out = scripts[name], context.scratch / "out"
        short, long = (
            context.peer(name.lower(), script, part.folder, context.fresh(out.name), context.cores) for part in slices
        )
        if name == "datatrove":
            peer_pass_rates[name] = _lines(out.glob("data/*")) / _lines(slices[1].files)
        elif _lines(out.rglob("*.jsonl")) != _lines(slices[1].files):
            raise RuntimeError("Dolma did not tag every document.")
        return (slices[1].size - slices[0].size) / (long.seconds - short.seconds)

    if context.wants(f"{OURS}, {job}"):
        warm_up(context)
    cases = {f"{OURS}, {job}": ours} | {f"{name}, {job}": partial(peer, name) for name in scripts}
    rates = {name.partition(",")[0]: statistics.median(runs) for name, runs in context.interleave(cases).items()}
    kept = {OURS: pass_rate(jobs[0]), **peer_pass_rates} if jobs else peer_pass_rates
    print_table(
        f"The {job}: {corpus.size / MB:,.0f} MB on {context.cores} cores, "
        "with OmniTable's start-up counted and the peers' not.",
        ["system", "MB/s", "documents kept", "OmniTable is faster by"],
        [
            [name, rate / MB, f"{kept[name]:.1%}" if name in kept else "", f"{rates[OURS] / rate:.1f}x" if jobs else ""]
            for name, rate in rates.items()
        ],
    )
    if jobs:
        stages = {name: Run.median([runs[name] for runs in jobs]) for name in jobs[0]}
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
