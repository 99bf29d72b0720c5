"""The web rules and the four stages of MinHash dedup in datatrove, from JSON Lines to JSON Lines.

Arguments: JSONL_DIR OUT_DIR CORES
"""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from web_datatrove import rules

if __name__ == "__main__":
    source, target, cores = sys.argv[1], sys.argv[2], int(sys.argv[3])
    passed, signatures, pairs, copies = (f"{target}/{name}" for name in ("passed", "signatures", "pairs", "copies"))
    # Signatures are made in the same pass as the rules, which saves datatrove reading its output again.
    sign = [
        JsonlReader(source),
        *rules(),
        JsonlWriter(passed, compression=None),
        minhash.MinhashDedupSignature(signatures),
    ]
    remove = [JsonlReader(passed), minhash.MinhashDedupFilter(copies), JsonlWriter(f"{target}/data", compression=None)]
    stages = [
        (sign, cores),
        ([minhash.MinhashDedupBuckets(signatures, pairs)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(pairs, copies)], 1),
        (remove, cores),
    ]
    for number, (pipeline, tasks) in enumerate(stages):
        logs = f"{target}/logs/{number}"
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=min(tasks, cores), logging_dir=logs).run()
