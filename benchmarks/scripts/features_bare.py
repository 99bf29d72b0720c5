"""The bare cost of eight features: a process a core reads Parquet, calls the functions and writes the values.

Arguments: PARQUET_DIR OUT_DIR CORES
"""

import multiprocessing
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from cheap_functions import call_all


def compute(source: Path, target: Path) -> None:
    batches = pq.ParquetFile(source).iter_batches(512, columns=["id", "text"], use_threads=False)
    values = [call_all(batch["text"].to_pylist()).append_column("id", batch["id"]) for batch in batches]
    pq.write_table(pa.Table.from_batches(values), target)


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:3])
    target.mkdir()
    with multiprocessing.get_context("fork").Pool(int(sys.argv[3])) as pool:
        pool.starmap(compute, [(path, target / path.name) for path in source.iterdir()], chunksize=1)
