"""A batch appears whole or not at all, and once."""

import gzip
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import column

import omnitable as ot
from omnitable.ingest import dispatch, pipeline


def numbered(start, stop):
    return [{"n": n} for n in range(start, stop)]


def test_the_same_command_twice_changes_nothing(ws, cli, jsonl, save):
    sources = jsonl(numbered(0, 3)), save("bad.jsonl", "?")
    command = "ingest", "t", *sources, "--batch", "b", "--skip-bad-files", "--label", "v=1", "--json"
    first = cli(*command).json
    assert (first["rows"], first["duplicates"], first["rejected"], list(first["bad_files"])) == (
        3,
        0,
        0,
        [str(sources[1])],
    )
    history = ws.history()
    os.utime(sources[0], (1, 1))
    assert cli(*command).json["held_files"] == [str(sources[0])]
    assert ws.history() == history


def test_only_new_and_changed_files_are_read(ingest, jsonl, tmp_path):
    jsonl(numbered(0, 2), "in/a.jsonl"), jsonl(numbered(2, 4), "in/b.jsonl")
    ingest(tmp_path / "in", into="t")
    jsonl(numbered(3, 5), "in/b.jsonl"), jsonl(numbered(5, 6), "in/c.jsonl")
    done = ingest(tmp_path / "in", into="t")
    assert (done.report.batch, done.report.files, done.counts) == ("in-2", 2, (2, 1, 0))


def test_a_deleted_batch_s_files_and_name_can_be_used_again(ws, ingest, refusal, jsonl):
    path = jsonl(numbered(0, 2))
    ingest(path, batch="b", into="t")
    assert "already has a batch 'b'" in refusal(jsonl(numbered(2, 3)), batch="b", into="t")
    ws.table("t").delete(batch="b")
    assert ingest(path, batch="b", into="t").counts == (2, 0, 0)


def test_strict_names_the_line(refusal, save, any_size):
    path = save("a.jsonl", '{"n": 1}\n' * 200 + "oops\n")
    assert "a.jsonl: line 201: not valid JSON" in refusal(path, strict=True)


def test_a_bad_file_fails_the_ingest_or_leaves_no_trace(ingest, refusal, jsonl, save, any_size):
    cut = gzip.compress(b"".join(b'{"n": "x%d", "other": 1}\n' % n for n in range(300)))[:-20]
    sources = (
        jsonl(numbered(0, 3)),
        save("cut.jsonl.gz", cut),
        save("junk.jsonl", '{"n": 9}\n?\n?\n'),
        jsonl(numbered(3, 5)),
    )
    assert "--skip-bad-files" in refusal(*sources)
    done = ingest(*sources, skip_bad_files=True)
    assert (done.rows, done.counts) == (numbered(0, 5), (5, 0, 0))
    assert list(done.report.bad_files) == [str(path) for path in sources[1:3]]


def test_a_file_that_changes_meanwhile_is_refused(refusal, jsonl, monkeypatch):
    path, load = jsonl(numbered(0, 2)), dispatch.load
    monkeypatch.setattr(dispatch, "load", lambda *given: jsonl(numbered(0, 3), path.name) and load(*given))
    assert "changed while" in refusal(path)


def test_a_field_cannot_take_a_feature_s_name(ws, ingest, refusal, jsonl):
    ingest(jsonl(numbered(0, 1)), into="t")
    ws.table("t").register(ot.sql_feature("twice", "n * 2"))
    assert "--map twice=" in refusal(jsonl([{"twice": 1}]), into="t")


def test_a_dry_run_writes_nothing(ws, cli, save, tiny):
    path = save("a.jsonl", '{"body": "a", "n": 1}\n?\n{"body": "b", "n": 0.5}\n')
    assert "n       double" in cli("ingest", "t", path, "--dry-run").out
    report = cli("ingest", "t", path, "--dry-run", "--json", "--map", "body=text").json
    assert report["sample"] == [{"text": "a", "n": 1}, {"text": "b", "n": 0.5}]
    assert (report["rows"], report["rejected"], report["partial"]) == (2, 1, False)
    tiny()
    assert cli("ingest", "t", save("b.jsonl", '{"n": 1}\n' * 500), "--dry-run", "--json").json["partial"]
    assert not os.path.exists(ws.path)


@pytest.mark.parametrize(
    "options",
    [
        ["--format", "xml"],
        ["--encoding", "hex"],
        ["--delimiter", "ab"],
        ["--batch", " "],
        ["--map", "a="],
        ["--key", "n", "--keep-duplicates"],
    ],
)
def test_wrong_calls(cli, jsonl, options):
    cli("ingest", "t", jsonl(numbered(0, 1)), *options, status=2)


def test_an_ingest_that_lands_first_is_taken_into_account(ws, ingest, jsonl, monkeypatch):
    commit = pipeline.commit

    def after_a_rival(*given):
        monkeypatch.undo()
        with ot.connect(ws.path) as rival:
            rival.table("t").ingest(jsonl([{"n": "text"}, {"n": 1}], "rival/a.jsonl"))
        return commit(*given)

    monkeypatch.setattr(pipeline, "commit", after_a_rival)
    done = ingest(jsonl(numbered(0, 3), "a.jsonl"), into="t")
    assert (done.report.batch, done.counts) == ("a-2", (2, 1, 0))
    assert done.table["n"].to_pylist() == ["text", "1", "0", "2"]


def test_ingests_at_once_all_land_and_ids_stay_unique(ws, cli, jsonl):
    first, second = jsonl(numbered(0, 600)), jsonl(numbered(400, 1000))
    processes = [cli.start("ingest", "t", path, "--json") for path in (first, second, first)]
    reports = [json.loads(process.communicate()[0]) for process in processes]
    assert [sum(report[key] for report in reports) for key in ("rows", "duplicates")] == [1000, 200]
    assert sorted(column(ws, "SELECT n FROM t")) == list(range(1000))


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_workers_share_one_file(ingest, save, tiny, monkeypatch, name):
    tiny(block=300, stretch=2000)
    run, here = dispatch._run, []
    arrived = dispatch.threading.Event()
    call = dispatch.Worker.call

    def call_and_tell(worker, function, *given):
        if function is dispatch._run_in_worker:
            arrived.set()
        return call(worker, function, *given)

    # This process would be done before a worker had started.
    monkeypatch.setattr(dispatch.Worker, "call", call_and_tell)
    monkeypatch.setattr(dispatch, "_run", lambda *given: here.append(arrived.wait(60)) or run(*given))
    data = "".join(json.dumps(record) + "\n" for record in [*numbered(1, 900), {"n": "last"}]).encode()
    done = ingest(save(name, gzip.compress(data) if name.endswith("gz") else data), workers=2)
    assert arrived.is_set() and all(here)
    assert done.table["n"].to_pylist() == [*map(str, range(1, 900)), "last"] and done.positions == list(range(1, 901))


KILLED = """
import os, signal, sys
import omnitable as ot
from omnitable.ingest import dispatch, limits

limits.BLOCK_BYTES, limits.STRETCH_BYTES = 64, 600
load, loaded = dispatch.load, []

def load_three(*given):
    if len(loaded) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    loaded.append(load(*given))
    return loaded[-1]

dispatch.load = load_three
ot.connect(sys.argv[1]).table("t").ingest(sys.argv[2], workers=1)
"""


@pytest.mark.parametrize("layout", ["files", "plain", "gzip"])
def test_a_killed_ingest_resumes(ws, ingest, save, tiny, monkeypatch, tmp_path, layout):
    lines = [b'{"n": %d}\n' % n for n in range(100, 400)]
    if layout == "files":
        for at in range(0, 300, 50):
            save(f"in/{at:03}.jsonl", b"".join(lines[at : at + 50]))
    else:
        save("in/a.jsonl.gz", gzip.compress(b"".join(lines))) if layout == "gzip" else save(
            "in/a.jsonl", b"".join(lines)
        )
    assert subprocess.run([sys.executable, "-c", KILLED, ws.path, tmp_path / "in"]).returncode == -signal.SIGKILL
    assert ws.tables() == []
    tiny()
    load, read = dispatch.load, []
    monkeypatch.setattr(dispatch, "load", lambda *given: read.append(load(*given)) or read[-1])
    assert ingest(tmp_path / "in", into="t").rows == numbered(100, 400)
    assert 100 <= sum(stretch.accepted for result in read for stretch in result.stretches) <= 150
    assert not list(Path(ws.path).glob("receipts/*"))


def test_a_finished_compressed_file_is_not_even_opened_again(ingest, refusal, save, tiny, monkeypatch):
    tiny()
    good = save("a.jsonl.gz", gzip.compress(b"".join(b'{"n": %d}\n' % n for n in range(300))))
    refusal(good, save("b.jsonl", "?"), into="t")
    monkeypatch.setattr(dispatch.shares, "cut", None)
    assert ingest(good, into="t").counts == (300, 0, 0)


def test_a_forgotten_table_name_does_not_cost_the_first_file(cli, jsonl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("ingest", jsonl(numbered(0, 1), "a.jsonl").name, jsonl(numbered(1, 2), "b.jsonl").name, status=2)
