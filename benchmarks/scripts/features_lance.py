"""Eight features in Lance, all in one batch function.

Arguments: load DATASET PARQUET_DIR | add_columns DATASET | fragments DATASET CORES | dump DATASET OUT_DIR
"""

import multiprocessing
import sys
from pathlib import Path

import lance
import pyarrow as pa
from cheap_functions import SCHEMA, call_all

BATCH_ROWS = 1024


@lance.batch_udf(output_schema=SCHEMA)
def features(batch: pa.RecordBatch) -> pa.RecordBatch:
    return call_all(batch["text"].to_pylist())


def load(dataset: str, source: str) -> None:
    import pyarrow.parquet as pq

    for path in sorted(Path(source).iterdir()):  # a fragment a file, so that processes can share them out
        lance.write_dataset(pq.read_table(path), dataset, mode="append")


def add_columns(dataset: str) -> None:
    lance.dataset(dataset).add_columns(features, read_columns=["text"], batch_size=BATCH_ROWS)


def fragments(dataset: str, cores: str) -> None:
    """`add_columns` calls Python in one process. This is Lance's distributed write, with a process a core."""
    before = lance.dataset(dataset)
    with multiprocessing.get_context("spawn").Pool(int(cores)) as pool:
        jobs = [(dataset, fragment.fragment_id) for fragment in before.get_fragments()]
        merged, schemas = zip(*pool.starmap(_merge_fragment, jobs, chunksize=1), strict=True)
    lance.LanceDataset.commit(
        dataset, lance.LanceOperation.Merge(list(merged), schemas[0]), read_version=before.version
    )


def _merge_fragment(dataset: str, number: int) -> tuple:
    return lance.dataset(dataset).get_fragment(number).merge_columns(features, ["text"], batch_size=BATCH_ROWS)


def dump(dataset: str, target: str) -> None:
    import pyarrow.parquet as pq

    Path(target).mkdir()
    pq.write_table(lance.dataset(dataset).to_table(["id", *SCHEMA.names]), Path(target) / "values.parquet")


if __name__ == "__main__":
    {step.__name__: step for step in (load, add_columns, fragments, dump)}[sys.argv[1]](*sys.argv[2:])
