"""Copies files to zstd Parquet with another reader: python ingest_bare.py READER FOLDER TARGET

`duckdb-json` adds a hash of each record. The others only read and write.
"""

import glob
import os
import sys
from concurrent.futures import ProcessPoolExecutor

CORES = len(os.sched_getaffinity(0))


def with_duckdb(select, target):
    import duckdb

    duckdb.sql(f"SET threads = {CORES}")
    duckdb.sql(f"COPY ({select}) TO '{target}/0.parquet' (COMPRESSION zstd)")


def write(table, target):
    import pyarrow.parquet as pq

    pq.write_table(table, target, compression="zstd")


def copy_arrow(path, target):
    import pyarrow as pa

    write(pa.ipc.open_file(pa.memory_map(path)).read_all(), target)


def copy_workbook(path, target):
    import pyarrow as pa
    from python_calamine import CalamineWorkbook

    header, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()
    write(pa.table(list(zip(*rows, strict=True)), names=header), target)


def copy_warc(path, target):
    import pyarrow as pa
    from fastwarc.warc import ArchiveIterator, response

    pages = [
        {"url": record.headers["WARC-Target-URI"], "html": record.reader.read().decode(record.http_charset)}
        for record in ArchiveIterator(path, response)
    ]
    write(pa.Table.from_pylist(pages), target)


if __name__ == "__main__":
    reader, folder, target = sys.argv[1:]
    os.makedirs(target)
    if reader == "duckdb-json":
        with_duckdb(f"SELECT md5(r::VARCHAR) AS hash, * FROM read_json('{folder}/*') AS r", target)
    elif reader == "duckdb-text":
        with_duckdb(f"SELECT filename, content FROM read_text('{folder}/*')", target)
    elif reader == "polars-csv":
        import polars as pl

        pl.scan_csv(f"{folder}/*", infer_schema=False).sink_parquet(f"{target}/0.parquet", compression_level=1)
    elif reader == "polars-parquet":
        import polars as pl

        pl.scan_parquet(f"{folder}/*").sink_parquet(f"{target}/0.parquet", compression_level=1)
    else:
        copy = {"pyarrow": copy_arrow, "calamine": copy_workbook, "fastwarc": copy_warc}[reader]
        paths = sorted(glob.glob(f"{folder}/*"))
        with ProcessPoolExecutor(CORES) as pool:
            list(pool.map(copy, paths, [f"{target}/{at}.parquet" for at in range(len(paths))]))
