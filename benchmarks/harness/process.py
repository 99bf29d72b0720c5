"""Runs a whole process and measures it, with its descendants. Linux only: the figures come from /proc."""

import contextlib
import ctypes
import json
import os
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import psutil

SAMPLE_SECONDS = 0.1
ORPHAN_SECONDS = 1
PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    process_memory: int  # the peak resident bytes of the largest single process
    tree_memory: int  # the peak of all processes' resident bytes together
    bytes_read: int  # through system calls, so files and pipes but not memory maps
    bytes_written: int
    output: str

    def json(self) -> Any:
        """The last line of standard output, parsed."""
        return json.loads(self.output.splitlines()[-1])

    @staticmethod
    def median(runs: Sequence["Run"]) -> "Run":
        """The run in the middle by time, or the slower of the middle two."""
        return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]

    @staticmethod
    def total(runs: Sequence["Run"]) -> "Run":
        """Processes that ran one after another, as one."""
        return Run(
            sum(run.seconds for run in runs),
            sum(run.cpu_seconds for run in runs),
            max(run.process_memory for run in runs),
            max(run.tree_memory for run in runs),
            sum(run.bytes_read for run in runs),
            sum(run.bytes_written for run in runs),
            "".join(run.output for run in runs),
        )


def run_process(command: Sequence[object], folder: Path, env: Mapping[str, str]) -> Run:
    """Runs `command` in `folder`. If it fails, so does the benchmark."""
    # Workers that outlive their parent become our children, so that their work is counted too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        memory = _MemoryWatch(process.pid)
        memory.start()
        # Until it is reaped, a process still shows its counters, which include those of the children it reaped.
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.perf_counter() - start
        memory.stop()
        counters = [_counters(psutil.Process(process.pid)), *_reap_orphans(memory.descendants)]
        cpu_seconds, read, written = map(sum, zip(*counters, strict=True))
        output.seek(0)
        errors.seek(0)
        if process.wait():
            raise click.ClickException(f"{shlex.join(words)} ended with {process.returncode}:\n{errors.read()[-4000:]}")
        return Run(seconds, cpu_seconds, memory.process, memory.tree, read, written, output.read())


def _counters(process: psutil.Process) -> tuple[float, int, int]:
    io = process.io_counters()
    return sum(process.cpu_times()[:4]), io.read_chars, io.write_chars


def _reap_orphans(descendants: set[psutil.Process]) -> Iterator[tuple[float, int, int]]:
    deadline = time.monotonic() + ORPHAN_SECONDS
    for orphan in descendants.intersection(psutil.Process().children()):
        while not os.waitid(os.P_PID, orphan.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG) and time.monotonic() < deadline:
            time.sleep(0.005)
        yield _counters(orphan)
        os.waitpid(orphan.pid, os.WNOHANG)


class _MemoryWatch(threading.Thread):
    """Samples a tree of processes. `ru_maxrss` will not do: a child starts with its parent's figure."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self.process = self.tree = 0
        self.descendants: set[psutil.Process] = set()
        self._root = psutil.Process(pid)
        self._stopped = threading.Event()

    def run(self) -> None:
        while not self._stopped.wait(SAMPLE_SECONDS):
            members = self._root.children(recursive=True)
            self.descendants.update(members)
            sizes = [_resident(member.pid) for member in [self._root, *members]]
            self.process = max(self.process, *(peak for _, peak in sizes))
            self.tree = max(self.tree, self.process, sum(now for now, _ in sizes))

    def stop(self) -> None:
        self._stopped.set()
        self.join()


def _resident(pid: int) -> tuple[int, int]:
    """A process's resident bytes now and at their peak, or zeros if it has ended."""
    with contextlib.suppress(OSError, KeyError):
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        return int(status["VmRSS"].split()[0]) * 1024, int(status["VmHWM"].split()[0]) * 1024
    return 0, 0
