"""The README of an export, whose header tells Hugging Face `datasets` where the shards are."""

import textwrap
from typing import Any


def dataset_card(manifest: dict[str, Any]) -> str:
    size = f"{manifest['rows']:,} rows" if manifest["rows"] else "This dataset is empty: no row met the query. 0 rows"
    # Indented blocks keep users' text from being read as Markdown.
    query = textwrap.indent(manifest["query"].strip(), "    ")
    columns = textwrap.indent("\n".join(f"{name}: {kind}" for name, kind in manifest["columns"].items()), "    ")
    return f"""\
---
configs:
- config_name: default
  data_files:
  - split: train
    path: data/*
---

# Dataset

{size}, exported by OmniTable from snapshot {manifest["snapshot"]} with this query:

{query}

Columns:

{columns}

`manifest.json` lists the feature versions that were read and a checksum for each shard.
"""
