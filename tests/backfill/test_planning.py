import os
import time

import pytest
from helpers import column, count, files_of

import omnitable as ot
from omnitable.backfill import tasks


@ot.feature
def double(n: int) -> int:
    count("double", n)
    return 2 * n


@ot.feature
def square(double: int) -> int:
    count("square", double)
    return double * double


@ot.feature(where="double > 4 AND n % 2 = 1")
def other(n: int) -> int:
    count("other", n)
    return -n


@pytest.fixture
def table(numbers, calls):
    table = numbers(range(3), range(3, 6))
    table.register(double, square, other)
    return table


def test_only_the_missing_closure_is_computed(ws, table, calls):
    assert table.backfill("double", batch="from3").computed == {"double": 3}
    assert table.backfill("square").computed == {"double": 3, "square": 6}
    assert calls.counts() == {"double": 6, "square": 6}
    assert table.backfill().computed == {"other": 6}
    assert calls.take() == {"other": ["3", "5"]}
    assert column(ws, "SELECT square FROM t") == [0, 4, 16, 36, 64, 100]


def test_a_second_batch_costs_only_its_own_rows(table, numbers, calls):
    table.backfill()
    calls.take()
    numbers(range(4, 8))  # Two of them are duplicates.
    assert table.backfill().computed == {"double": 2, "square": 2, "other": 2}
    assert calls.take() == {"double": ["6", "7"], "square": ["12", "14"], "other": ["7"]}


def test_nothing_is_written_by_a_dry_run_or_with_nothing_to_do(ws, table, cli):
    table.backfill("double", batch="from0")
    ws.close()
    before = files_of(ws.path)
    plan = cli("backfill", "t", "square", "--dry-run", "--json").json
    assert (plan["reused"], plan["computed"]) == ({"double": 3}, {"double": 3, "square": 6})
    assert (plan["fused"], plan["reads"]) == ([["double", "square"]], ["n", "double"])
    assert "Reads n, double.\nFused into one scan: double, square" in cli("backfill", "t", "square", "--dry-run").out
    assert cli("backfill", "t", "double", "--batch", "from0", "--json").json["computed"] == {}
    table.register(double, square, other)
    ws.close()
    assert files_of(ws.path) == before


def test_work_is_spread_over_workers_and_committed_task_by_task(ws, numbers, monkeypatch):
    @ot.feature
    def worker(n: int) -> int:
        return os.getpid()

    monkeypatch.setattr(tasks, "TASK_ROWS", 100)
    table = numbers(range(1000))
    table.register(worker)
    table.backfill(workers=3)
    assert len(set(column(ws, "SELECT worker FROM t")) - {os.getpid()}) == 3
    assert sum(entry.action == "backfill" for entry in ws.history()) >= 10


def test_widening_a_column_makes_its_features_stale_and_retypes_sql(ws, numbers, jsonl):
    table = numbers(range(2))
    table.register(ot.sql_feature("triple", "n * 3"), ot.feature(lambda n: repr(n), name="shown", returns=str))
    table.backfill()
    table.ingest(jsonl([{"n": 0.5}]))
    assert {feature.state for feature in table.features()} == {"stale"}
    assert table.backfill().failed == {}
    assert ws.sql("SELECT triple, shown FROM t").to_arrow().to_pydict() == {
        "triple": [0, 3, 1.5],
        "shown": ["0.0", "1.0", "0.5"],
    }


def test_unknown_names_get_the_nearest(table, cli):
    assert "Did you mean 'square'" in cli("backfill", "t", "sqare", status=1).err
    assert "Did you mean 'from3'" in cli("backfill", "t", "--batch", "from33", status=1).err
    assert "source column" in cli("backfill", "t", "n", status=1).err


def test_watch_keeps_features_current(ws, table, numbers, cli):
    def wait_until_ready():
        deadline = time.monotonic() + 60
        while any(feature.state != "ready" for feature in table.features()):
            assert time.monotonic() < deadline and watcher.poll() is None
            time.sleep(0.05)

    watcher = cli.start("backfill", "t", "--watch")
    try:
        wait_until_ready()
        numbers(range(10, 12))
        table.register(ot.sql_feature("late", "square + 1"))
        wait_until_ready()
    finally:
        watcher.terminate()
        watcher.communicate()
    assert column(ws, "SELECT late FROM t WHERE n > 9") == [401, 485]


def test_many_features_fixed_costs_do_not_shrink_the_tasks(ws, numbers, monkeypatch):
    monkeypatch.setattr(tasks, "TASK_SECONDS", 0.01)
    table = numbers(range(2000))
    table.register([ot.sql_feature(f"f{n}", f"n + {n}") for n in range(60)])
    table.backfill(workers=1)
    assert sum(entry.action == "backfill" for entry in ws.history()) < 20
