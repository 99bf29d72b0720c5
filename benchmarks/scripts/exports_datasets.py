"""Prints an export's texts as Hugging Face datasets reads them.

Arguments: EXPORT_DIR
"""

import json
import sys

from datasets import load_dataset

print(json.dumps(list(load_dataset(sys.argv[1])["train"]["text"])))
