"""The web rules in datatrove, from JSON Lines to JSON Lines.

Arguments: JSONL_DIR OUT_DIR CORES
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import (
    C4QualityFilter,
    FineWebQualityFilter,
    GopherQualityFilter,
    GopherRepetitionFilter,
)
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


def rules():
    return [
        GopherRepetitionFilter(),
        GopherQualityFilter(),
        C4QualityFilter(filter_no_terminal_punct=False),
        FineWebQualityFilter(),
    ]


if __name__ == "__main__":
    source, target, cores = sys.argv[1:]
    pipeline = [JsonlReader(source), *rules(), JsonlWriter(f"{target}/data", compression=None)]
    LocalPipelineExecutor(pipeline, tasks=int(cores), workers=int(cores), logging_dir=f"{target}/logs").run()
