"""Makes FOLDER/lance, with a B-tree index on the id, from FOLDER/joined.parquet: lance_index.py FOLDER"""

import sys
from pathlib import Path

import lance
import pyarrow.parquet as pq

folder = Path(sys.argv[1])
source = pq.ParquetFile(folder / "joined.parquet")
dataset = lance.write_dataset(
    source.iter_batches(8192), folder / "lance.partial", source.schema_arrow, mode="overwrite"
)
dataset.create_scalar_index("_ai_unique_id_", "BTREE")
(folder / "lance.partial").rename(folder / "lance")
