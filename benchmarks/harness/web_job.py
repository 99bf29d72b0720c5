"""The main job, as the commands that a user types."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.harness.context import MB, Context
from benchmarks.harness.process import Run

QUERY = "SELECT clean_text AS text, id, url, source FROM web WHERE {verdict}"


def web_stages(
    context: Context, workspace: Path, source: Path, verdict: str = "rules_ok"
) -> dict[str, Callable[[], Run]]:
    """Ingest, register, backfill and export, to be called in that order. The verdict `keep` takes in dedup."""
    return {
        "ingest": lambda: context.omnitable(workspace, "ingest", "web", source, "--json"),
        "register": lambda: context.omnitable(workspace, "register", "web", "--recipe", "web"),
        "backfill": lambda: context.omnitable(workspace, "backfill", "web", verdict, "clean_text", "--json"),
        "export": lambda: context.omnitable(
            workspace, "export", QUERY.format(verdict=verdict), context.fresh("export"), "--format", "jsonl", "--json"
        ),
    }


def run_web_job(context: Context, source: Path, workspace: str = "ws", verdict: str = "rules_ok") -> dict[str, Run]:
    """Each stage's run, in a new workspace."""
    return {name: stage() for name, stage in web_stages(context, context.fresh(workspace), source, verdict).items()}


def warm_up(context: Context) -> None:
    """Fills Numba's cache, which a user pays for once after installing."""
    run_web_job(context, context.corpus(20 * MB, scaled=False).folder, verdict="keep")


def pass_rate(stages: dict[str, Run]) -> float:
    return stages["export"].json()["rows"] / stages["ingest"].json()["rows"]
