"""Shared by the tests."""

import json
import subprocess
import sys
from typing import NamedTuple

from omnitable.cli import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


class Cli:
    """The command line on one workspace."""

    def __init__(self, workspace, capfd):
        self.workspace, self.capfd = workspace, capfd

    def __call__(self, *words, status=0):
        """Run a command in this process, and check its exit status."""
        self.capfd.readouterr()
        outcome = Outcome(run(["-w", self.workspace, *map(str, words)]), *self.capfd.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    def start(self, *words, **options):
        return start(self.workspace, *words, **options)


def start(workspace, *words, **options):
    """Start a command in a process of its own."""
    command = [sys.executable, "-m", "omnitable", "-w", str(workspace), *map(str, words)]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options)


def column(ws, query, **options):
    """The values of a query's first column."""
    return ws.sql(query, **options).to_arrow().column(0).to_pylist()
