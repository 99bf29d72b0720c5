import json
import os
import textwrap

import pytest
from helpers import Calls, Cli
from hypothesis import HealthCheck, settings

import omnitable as ot

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def ws(tmp_path, request):
    """An empty workspace, which has to pass `verify` when the test ends."""
    with ot.connect(tmp_path / "workspace") as workspace:
        yield workspace
        if os.path.exists(workspace.path + "/catalog.db") and not request.node.get_closest_marker("damages_workspace"):
            assert workspace.verify().problems == []


@pytest.fixture
def jsonl(tmp_path):
    """Writes records as a new JSON Lines file, and returns its path."""
    written = []

    def write(records, name=None):
        path = tmp_path / (name or f"part{len(written)}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        written.append(path)
        return path

    return write


@pytest.fixture
def cli(ws, capfd):
    return Cli(ws.path, capfd)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.setenv("CALL_LOG", str(tmp_path / "calls.log"))
    return Calls(tmp_path / "calls.log")


@pytest.fixture
def code(tmp_path):
    """Writes a Python file, and returns its path."""

    def write(text, name="features.py"):
        path = tmp_path / "code" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write


@pytest.fixture
def numbers(ws, jsonl):
    """Makes the table `t`, with a batch of rows {"n": n} for each range."""

    def fill(*ranges):
        table = ws.table("t")
        for rows in ranges:
            table.ingest(jsonl({"n": n} for n in rows), batch=f"from{rows[0]}")
        return table

    return fill
