"""Dolma's Gopher and C4 taggers. They only score: no document is filtered or written.

Arguments: JSONL_DIR OUT_DIR CORES
"""

import sys

from dolma.cli.__main__ import main

if __name__ == "__main__":
    source, target, cores = sys.argv[1:]
    taggers = ["gopher_v2", "c4_v2"]  # the later, faster versions
    inputs = ["--documents", f"{source}/*.jsonl", "--destination", target, "--experiment", "rules"]
    main(["tag", *inputs, "--taggers", *taggers, "--processes", cores])
