"""What a benchmark is given: inputs, a scratch folder, and ways to run and to time things."""

import functools
import hashlib
import math
import os
import shutil
import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import click

from benchmarks.harness import peers
from benchmarks.harness.cache import made_once
from benchmarks.harness.process import Run, run_process
from benchmarks.harness.report import note

MB = 10**6
GB = 10**9
FILE_SIZE = 64 * MB
SCRIPTS = Path(__file__).parents[1] / "scripts"
# Raise this when the generator's output changes, so that kept corpora are grown again.
CORPUS_VERSION = 1

Result = TypeVar("Result")


@dataclass(frozen=True)
class Corpus:
    """A folder that holds only JSON Lines files, with the fields id, url, source and text. Do not write in it."""

    folder: Path

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.iterdir())

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files)


@dataclass
class Context:
    source: Path | None
    work: Path
    scratch: Path
    scale: float
    repeats: int
    only: tuple[str, ...]
    cores: int = len(os.sched_getaffinity(0))

    @property
    def documents(self) -> Path:
        """The folder of real documents."""
        if self.source is None:
            raise click.UsageError("Name a folder of real documents: make bench DATA=DIR, or --documents DIR.")
        return self.source

    @functools.cached_property
    def english(self) -> list[str]:
        """The distinct English texts among the real documents."""
        from benchmarks.harness.documents import english_documents

        if not (texts := english_documents(self.documents)):
            raise click.UsageError(f"{self.documents} holds no English text in JSON Lines or Parquet files.")
        return texts

    def corpus(self, size: int, seed: int = 0, scaled: bool = True) -> Corpus:
        """`size` bytes, times --scale, of grown documents. Corpora with different seeds share no document."""
        size = round(size * self.scale) if scaled else size
        # Peers share out whole files, so every core gets the same number of them.
        files = self.cores * math.ceil(size / FILE_SIZE / self.cores)

        def grow(folder: Path) -> None:
            from benchmarks.harness.grow import Grower

            Grower(self.english).write(folder, size, files, seed)

        name = f"{size / MB:g}MB-{files}files-seed{seed}"
        return Corpus(made_once(self.work / "corpora" / self._source_digest / name, grow))

    @functools.cached_property
    def _source_digest(self) -> str:
        files = [(str(path), path.stat().st_size, path.stat().st_mtime) for path in sorted(self.documents.rglob("*"))]
        return hashlib.sha256(repr((CORPUS_VERSION, files)).encode()).hexdigest()[:8]

    def fresh(self, name: str, copy_of: Path | None = None) -> Path:
        """A path in the scratch folder with nothing at it, or with a new copy of a folder."""
        path = self.scratch / name
        shutil.rmtree(path, ignore_errors=True)
        if copy_of:
            shutil.copytree(copy_of, path)
        return path

    def run(self, *command: object, env: Mapping[str, str] | None = None) -> Run:
        """Runs and measures a whole process, in the scratch folder."""
        os.sync()  # or the process would pay for writing back what came before it
        return run_process(command, self.scratch, {**os.environ, **(env or {})})

    def omnitable(self, workspace: Path, *arguments: object, env: Mapping[str, str] | None = None) -> Run:
        return self.run(sys.executable, "-m", "omnitable", "-w", workspace, *arguments, env=env)

    def script(self, name: str, *arguments: object) -> Run:
        """Runs scripts/NAME in OmniTable's own environment."""
        return self.run(sys.executable, SCRIPTS / name, *arguments)

    def peer(self, peer: str, script: str, *arguments: object) -> Run:
        """Runs scripts/SCRIPT in the environment of peers/PEER.txt, which is installed at its first use."""
        python = peers.peer_python(peer, self.work)
        env = {**peers.NO_TELEMETRY, "HF_HOME": str(self.scratch / "huggingface"), "PYTHONPATH": str(SCRIPTS)}
        return self.run(*peers.without_network(), python, SCRIPTS / script, *arguments, env=env)

    def wants(self, case: str) -> bool:
        return not self.only or any(part.lower() in case.lower() for part in self.only)

    def interleave(self, cases: Mapping[str, Callable[[], Result]]) -> dict[str, list[Result]]:
        """Calls the cases in turn, --repeats times, so that a slow spell of the machine falls on them all."""
        results: dict[str, list[Result]] = {name: [] for name in cases if self.wants(name)}
        for repeat in range(self.repeats):
            for name in results:
                note(f"{name}: run {repeat + 1} of {self.repeats}")
                results[name].append(cases[name]())
        return results

    def medians(self, cases: Mapping[str, Callable[[], Run | float]]) -> dict[str, float]:
        """Each case's median seconds. A case returns a Run, or seconds that it measured itself."""
        return {
            name: statistics.median(result.seconds if isinstance(result, Run) else result for result in results)
            for name, results in self.interleave(cases).items()
        }
