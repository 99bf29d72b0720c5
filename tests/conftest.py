import json
import os

import pytest
from helpers import Cli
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
