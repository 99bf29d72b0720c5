"""Eight features in Daft.

Arguments: (rows | fused) PARQUET_DIR OUT_DIR CORES
"""

import sys

import daft
from cheap_functions import FUNCTIONS, SCHEMA, call_all


def rows(frame: daft.DataFrame, cores: int) -> daft.DataFrame:
    """Eight row functions, declared as OmniTable's are."""
    return frame.select("id", *(daft.func(f)(frame["text"]).alias(f.__name__) for f in FUNCTIONS))


def fused(frame: daft.DataFrame, cores: int) -> daft.DataFrame:
    """The eight merged by hand into one batch function, with a process a core."""
    struct = daft.DataType.struct({field.name: daft.DataType.from_arrow_type(field.type) for field in SCHEMA})

    @daft.cls(use_process=True, max_concurrency=cores)
    class Features:
        @daft.method.batch(return_dtype=struct, unnest=True, batch_size=1024)
        def compute(self, texts: daft.Series):
            return call_all(texts.to_pylist()).to_struct_array()

    return frame.select("id", Features().compute(frame["text"]))


if __name__ == "__main__":
    form, source, target, cores = sys.argv[1:]
    {"rows": rows, "fused": fused}[form](daft.read_parquet(source), int(cores)).write_parquet(target)
