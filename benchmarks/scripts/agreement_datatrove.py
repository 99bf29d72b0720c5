"""datatrove's verdicts on each text, one JSON object a line.

Arguments: TEXTS.jsonl VERDICTS.jsonl
"""

import json
import sys

from datatrove.data import Document
from datatrove.pipeline.filters import (
    C4QualityFilter,
    FineWebQualityFilter,
    GopherQualityFilter,
    GopherRepetitionFilter,
)

if __name__ == "__main__":
    filters = {
        "gopher_repetition_ok": GopherRepetitionFilter(),
        "gopher_quality_ok": GopherQualityFilter(),
        "c4_ok": C4QualityFilter(filter_no_terminal_punct=False),
        "fineweb_ok": FineWebQualityFilter(),
    }
    with open(sys.argv[1]) as texts, open(sys.argv[2], "w") as out:
        for line in texts:
            document = Document(json.loads(line)["text"], id="")
            # C4 rewrites the document's text, which FineWeb then reads.
            verdicts = {name: step.filter(document) is True for name, step in filters.items()}
            print(json.dumps(verdicts | {"rules_ok": all(verdicts.values()), "clean_text": document.text}), file=out)
