"""200 seeded kill -9s at random moments of ingest, backfill and export."""

import json
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import omnitable as ot
from benchmarks.harness import MB, Context, print_table

KILLS = 200
QUERY = "SELECT _ai_unique_id_, _ai_append_name_, upper_text, size, odd FROM web"


@ot.feature
def upper_text(text: str) -> str:
    return text.upper()


@ot.feature
def size(upper_text: str) -> int:
    if len(upper_text) % 211 == 0:
        raise ValueError("a bad record")
    return len(upper_text.split())


odd = ot.sql_feature("odd", "size % 2 = 1")


def run(context: Context) -> None:
    corpus = context.corpus(100 * MB)
    kills = kill_at_random(corpus.files, context.scratch, round(KILLS * min(1, context.scale)), seed=0)
    print_table(
        "After every kill, verify was clean. Every finished table and export equalled the undisturbed one.",
        ["command", "victim", "kills"],
        [[*key, count] for key, count in sorted(kills.items())],
    )


def kill_at_random(files: list[Path], folder: Path, kills: int, seed: int) -> Counter[tuple[str, str]]:
    """Repeat the whole job until `kills` have hit a running process. Raises AssertionError at any difference."""
    chance, landed = random.Random(seed), Counter[tuple[str, str]]()
    workspace, out = folder / "workspace", folder / "out"
    commands = [["ingest", "web", *map(str, files)], ["backfill", "web"], ["export", QUERY, str(out), "--overwrite"]]
    seconds: dict[str, float] = {}
    expected = None
    while expected is None or landed.total() < kills:
        for path in (workspace, out):
            shutil.rmtree(path, ignore_errors=True)
        for words in commands:
            name = words[0]
            if name == "backfill":
                with ot.connect(workspace) as ws:
                    ws.table("web").register(upper_text, size, odd)
            for _ in range(0 if expected is None else min(3, -(-kills // 3))):
                # The first part of a run only imports modules.
                delay = seconds[name] * chance.uniform(0.2, 1)
                if landed.total() < kills and (victim := _kill(_start(workspace, words), delay, chance)):
                    landed[name, victim] += 1
                    _audit(workspace, out, expected)
            started = time.monotonic()
            with _start(workspace, words) as process:
                assert process.wait() == 0, f"{name} failed after a kill"
            seconds.setdefault(name, time.monotonic() - started)
        expected = expected or _contents(workspace, out)
        assert _contents(workspace, out) == expected, "the table differs from the undisturbed one"
        assert not list(folder.glob(".out*")), "a draft was left"
    return landed


def _start(workspace: Path, words: list[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "omnitable", "-w", str(workspace), *words]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _kill(process: subprocess.Popen[bytes], delay: float, chance: random.Random) -> str | None:
    """Kill the command or one of its workers. None if it had finished."""
    prefer_worker = chance.random() < 0.4
    with process:
        with suppress(subprocess.TimeoutExpired):
            assert process.wait(delay) == 0, "the command failed by itself"
            return None
        with suppress(psutil.Error):
            workers = [child for child in psutil.Process(process.pid).children() if "python" in child.name()]
            if workers and prefer_worker:
                workers[0].kill()
                assert process.wait() == 0, "the command did not survive the loss of a worker"
                return "worker"
        process.kill()
        return "coordinator" if process.wait() < 0 else None


def _audit(workspace: Path, out: Path, expected: dict[str, object]) -> None:
    if (workspace / "catalog.db").exists():
        with ot.connect(workspace) as ws:
            assert ws.verify().problems == []
    assert not out.exists() or _exported(out) == expected["export"], "part of an export is visible"


def _contents(workspace: Path, out: Path) -> dict[str, object]:
    with ot.connect(workspace) as ws:
        assert ws.verify().problems == []
        return {
            "table": ws.sql("SELECT * FROM web").to_arrow(),
            "errors": ws.table("web").errors().drop_columns(["run"]),
            "batches": ws.table("web").status().batches,
            "export": _exported(out),
        }


def _exported(out: Path) -> pa.Table:
    shards = json.loads((out / "manifest.json").read_text())["shards"]
    return pa.concat_tables(pq.read_table(out / shard["path"]) for shard in shards)
