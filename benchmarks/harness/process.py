"""Runs a whole process and measures it, with its descendants. Linux only: the figures come from /proc."""

import contextlib
import json
import os
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import psutil

SAMPLE_SECONDS = 0.1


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


def run_process(command: Sequence[object], folder: Path, env: Mapping[str, str]) -> Run:
    """Runs `command` in `folder`. If it fails, so does the benchmark."""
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
        ended = psutil.Process(process.pid)
        cpu_seconds, io = sum(ended.cpu_times()[:4]), ended.io_counters()
        output.seek(0)
        errors.seek(0)
        if process.wait():
            raise click.ClickException(f"{shlex.join(words)} ended with {process.returncode}:\n{errors.read()[-4000:]}")
        return Run(seconds, cpu_seconds, memory.process, memory.tree, io.read_chars, io.write_chars, output.read())


class _MemoryWatch(threading.Thread):
    """Samples a tree of processes. `ru_maxrss` will not do: a child starts with its parent's figure."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self.process = self.tree = 0
        self._root = psutil.Process(pid)
        self._stopped = threading.Event()

    def run(self) -> None:
        while not self._stopped.wait(SAMPLE_SECONDS):
            sizes = [_resident(member.pid) for member in [self._root, *self._root.children(recursive=True)]]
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
