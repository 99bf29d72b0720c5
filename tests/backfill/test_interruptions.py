import os
import resource
import signal
import time

import psutil
import pytest
from helpers import column, count

import omnitable as ot
from omnitable.backfill import coordinator

ROWS = 400


@ot.feature
def slow(n: int) -> str:
    count("slow", f"{os.getpid()}/{n}")
    time.sleep(0.004)
    return f"{n}" * 3


@pytest.fixture
def table(numbers, calls):
    table = numbers(range(ROWS))
    table.register(slow, ot.sql_feature("size", "length(slow)"))
    return table


def assert_whole(ws, table):
    assert column(ws, "SELECT slow || size FROM t") == [f"{n}{n}{n}{3 * len(str(n))}" for n in range(ROWS)]
    assert len(table.errors()) == 0


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_same_command_carries_on_from_the_last_task(ws, table, cli, calls, sent):
    # A shell starts background jobs, such as CI, with Ctrl-C ignored.
    run = cli.start("backfill", "t", "--workers", 1, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: table.features()[0].computed)
    workers = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(sent)
    _, err = run.communicate()
    assert workers and run.returncode != 0 and "Traceback" not in err
    wait_for(lambda: all(map(is_gone, workers)))
    assert column(ws, "SELECT state FROM sys.runs") == ["interrupted"]

    left = table.features()[0].missing
    calls.take()
    assert 0 < left < ROWS and table.backfill().computed["slow"] == calls.counts()["slow"] == left
    assert_whole(ws, table)


def test_no_worker_outlives_its_coordinator_even_in_native_code(numbers, cli, calls):
    @ot.feature
    def stuck(n: int) -> int:
        import ctypes
        import subprocess

        count("pids", f"{os.getpid()} {subprocess.Popen(['sleep', '100']).pid}")
        return ctypes.PyDLL(None).pause()

    numbers(range(1)).register(stuck)
    run = cli.start("backfill", "t", stdout=None, stderr=None)
    wait_for(lambda: calls.path.exists() and calls.path.stat().st_size)
    worker, its_child = (psutil.Process(int(pid)) for pid in calls.take()["pids"][0].split())
    run.kill()
    run.wait()
    wait_for(lambda: is_gone(worker) and is_gone(its_child))


def test_a_worker_killed_from_outside_costs_no_cell(ws, table, cli, calls):
    run, killed = cli.start("backfill", "t", "--workers", 1), set()
    while len(killed) < 3:
        assert run.poll() is None
        for pid in {int(key.partition("/")[0]) for key in calls.take().get("slow", ())} - killed:
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
        time.sleep(0.05)
    run.communicate()
    assert run.returncode == 0
    assert_whole(ws, table)


def test_a_full_disk_is_a_message_and_loses_nothing(ws, numbers, cli):
    @ot.feature
    def noise(n: int) -> bytes:
        import random

        return random.Random(n).randbytes(2000)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    table = numbers(range(2000))
    table.register(noise)
    ws.close()
    run = cli.start("backfill", "t", "--workers", 1, preexec_fn=limit_file_size)
    _, err = run.communicate()
    assert run.returncode == 1 and "Cannot write" in err and "Traceback" not in err
    assert 0 < table.features()[0].computed < 2000 and table.features()[0].failed == 0
    table.backfill()
    assert column(ws, "SELECT noise FROM t") == list(map(noise, range(2000)))


def test_two_backfills_at_once_compute_each_cell_once(ws, table, cli, calls):
    runs = [cli.start("backfill", "t") for _ in range(2)]
    for run in runs:
        run.communicate()
    assert [run.returncode for run in runs] == [0, 0]
    assert calls.counts() == {"slow": ROWS}
    assert_whole(ws, table)


@pytest.fixture
def before_first_commit(monkeypatch):
    """Scripts a race: runs an action once, after a backfill has computed its first task and before it commits."""

    def arrange(action):
        real = coordinator.commit

        def commit(*arguments):
            monkeypatch.setattr(coordinator, "commit", real)
            action()
            return real(*arguments)

        monkeypatch.setattr(coordinator, "commit", commit)
        # As if the other writer were on another machine, where waiting for it is not possible.
        monkeypatch.setattr(coordinator._Run, "_wait_for_earlier_runs", lambda self: None)

    return arrange


def test_cells_that_another_writer_committed_first_are_not_doubled(ws, numbers, before_first_commit):
    table = numbers(range(10))
    table.register(ot.sql_feature("parsed", "if(n = 3, 'x', '1')::INT"), ot.sql_feature("beside", "n"))
    before_first_commit(lambda: table.backfill("parsed"))
    assert table.backfill(workers=1).computed == {"beside": 10}
    assert len(table.errors()) == 1


def test_a_task_that_read_a_cell_before_its_retry_is_done_again(ws, numbers, tmp_path, before_first_commit):
    mended = tmp_path / "mended"

    @ot.feature
    def flaky(n: int) -> int:
        return 1 // (n != 3 or mended.exists())

    table = numbers(range(5))
    table.register(flaky)
    table.backfill()
    table.register(ot.sql_feature("below", "flaky + 1"))
    mended.touch()
    before_first_commit(lambda: table.backfill("flaky", retry_errors=True))
    table.backfill(workers=1)
    assert column(ws, "SELECT below FROM t") == [2] * 5


def test_a_task_that_read_a_column_before_it_widened_is_done_again(ws, numbers, jsonl, before_first_commit):
    table = numbers(range(2))
    table.register(ot.feature(lambda n: repr(n), name="shown", returns=str))
    before_first_commit(lambda: table.ingest(jsonl([{"n": 0.5}])))
    table.backfill(workers=1)
    assert column(ws, "SELECT shown FROM t") == ["0.0", "1.0", "0.5"]
