"""Eight cheap Python row features on 1 GB, against a bare loop, Lance and Daft."""

import functools
from collections.abc import Callable
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks.harness import GB, MB, SCRIPTS, Context, Run, print_table
from benchmarks.scripts.cheap_functions import SCHEMA


def run(context: Context) -> None:
    systems = Systems(context)
    cases = {
        "OmniTable, fused": lambda: systems.omnitable([SCHEMA.names]),
        "bare loop": systems.bare,
        "OmniTable, eight backfills": lambda: systems.omnitable([[name] for name in SCHEMA.names]),
        "Lance add_columns": lambda: systems.lance("add_columns"),
        "Lance, fragments in a process pool": lambda: systems.lance("fragments", context.cores),
        "Daft, eight row functions": lambda: systems.daft("rows"),
        "Daft, fused by hand": lambda: systems.daft("fused"),
    }
    runs = {name: Run.median(results) for name, results in context.interleave(cases).items()}
    if not runs:
        return
    first = next(iter(runs))
    print_table(
        f"Whole processes on {systems.corpus.size / MB:,.0f} MB and {context.cores} cores. All gave the same values.",
        ["case", "seconds", "CPU seconds", "peak MB", f"time against {first}"],
        [
            [name, r.seconds, r.cpu_seconds, r.tree_memory / MB, f"{r.seconds / runs[first].seconds:.2f}x"]
            for name, r in runs.items()
        ],
    )
    if ours := {name: r.bytes_read for name, r in runs.items() if name.startswith("OmniTable")}:
        stored = systems.stored_text()
        print_table(
            f"Bytes read by all processes, Python's own modules included. The text is stored in {stored / MB:,.0f} MB.",
            ["case", "MB read", "reads of the text"],
            [[name, size / MB, size / stored] for name, size in ours.items()],
        )


class Systems:
    """Each system starts from the corpus in its own storage, loaded beforehand, and its values are checked."""

    def __init__(self, context: Context) -> None:
        self.context, self.corpus = context, context.corpus(1 * GB)
        self._expected: pa.Table | None = None

    def omnitable(self, backfills: list[list[str]]) -> Run:
        context = self.context
        workspace = context.fresh("ws", copy_of=self._workspace)
        total = Run.total([context.omnitable(workspace, "backfill", "web", *columns) for columns in backfills])
        query = f"SELECT id, {', '.join(SCHEMA.names)} FROM web"
        self._check("OmniTable", lambda out: context.omnitable(workspace, "export", query, out.parent), "out/data")
        return total

    def bare(self) -> Run:
        context = self.context
        return self._check(
            "The loop", lambda out: context.script("features_bare.py", self._parquet, out, context.cores)
        )

    def lance(self, step: str, *arguments: object) -> Run:
        dataset = self.context.fresh("lance", copy_of=self._lance)
        measured = self._in_lance(step, dataset, *arguments)
        self._check("Lance", lambda out: self._in_lance("dump", dataset, out))
        return measured

    def daft(self, form: str) -> Run:
        peer, cores = self.context.peer, self.context.cores
        return self._check("Daft", lambda out: peer("daft", "features_daft.py", form, self._parquet, out, cores))

    def stored_text(self) -> int:
        query = "SELECT sum(bytes) AS size FROM sys.tiles WHERE list_contains(columns, 'text')"
        return self.context.omnitable(self._workspace, "sql", query, "--json").json()["size"]

    def _check(self, system: str, write_values: Callable[[Path], Run], folder: str = "out") -> Run:
        """Compares the values that a system writes as Parquet with those of the first to run, row by row."""
        self.context.fresh("out")
        out = self.context.scratch / folder
        measured = write_values(out)
        schema = SCHEMA.append(pa.field("id", pa.string()))
        values = pq.read_table(out, columns=schema.names).cast(schema).sort_by("id")
        if self._expected is None:
            self._expected = values
        if not len(values) or not values.equals(self._expected):
            raise click.ClickException(f"{system} gave other values than the first case did.")
        return measured

    def _in_lance(self, *arguments: object) -> Run:
        return self.context.peer("lance", "features_lance.py", *arguments)

    @functools.cached_property
    def _workspace(self) -> Path:
        workspace = self.context.fresh("loaded-ws")
        self.context.omnitable(workspace, "ingest", "web", self.corpus.folder)
        self.context.omnitable(workspace, "register", "web", SCRIPTS / "cheap_features.py")
        return workspace

    @functools.cached_property
    def _parquet(self) -> Path:
        """Compressed as OmniTable's tiles are, with row groups of a size that suits a scan."""
        folder = self.context.fresh("parquet")
        folder.mkdir()
        for path in self.corpus.files:
            table = pyarrow.json.read_json(path, pyarrow.json.ReadOptions(block_size=16 * MB))
            options = {"compression": "zstd", "compression_level": 1, "use_dictionary": False}
            pq.write_table(table, folder / f"{path.stem}.parquet", row_group_size=2048, **options)
        return folder

    @functools.cached_property
    def _lance(self) -> Path:
        dataset = self.context.fresh("loaded-lance")
        self._in_lance("load", dataset, self._parquet)
        return dataset
