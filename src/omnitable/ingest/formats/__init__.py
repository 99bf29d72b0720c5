"""The formats that ingest reads. Each has a module with a `FORMAT`, imported when a file needs it."""

import importlib
from functools import cache
from typing import NamedTuple

from omnitable.ingest.formats.base import Format


class Known(NamedTuple):
    module: str
    suffixes: str


_CODE = (
    ".py .pyi .pyx .c .h .cc .cpp .cxx .hpp .cu .cs .java .kt .scala .go .rs .swift .m .mm .js .mjs .cjs .jsx .ts "
    ".tsx .vue .css .scss .php .rb .pl .lua .r .jl .hs .ml .ex .exs .erl .clj .lisp .el .dart .zig .nim .f .f90 .sh "
    ".bash .zsh .ps1 .bat .sql .proto .asm .s .v .sv .vhd .sol .lean .ipynb"
)
CODE_SUFFIXES = frozenset(_CODE.split())
FORMATS = {
    "jsonl": Known("jsonl", ".jsonl .ndjson .jsonlines"),
    "json": Known("jsonl", ".json"),
    "parquet": Known("parquet", ".parquet .pq .parq"),
    "arrow": Known("arrow", ".arrow .arrows .feather .ipc"),
    "csv": Known("delimited", ".csv"),
    "tsv": Known("delimited", ".tsv .tab"),
    "xlsx": Known("xlsx", ".xlsx .xlsm .xls .ods"),
    "warc": Known("warc", ".warc"),
    "wet": Known("warc", ".wet"),
    "arc": Known("warc", ".arc"),
    "text": Known("documents", ".txt .text .md .markdown .mdx .rst .adoc .org .tex " + _CODE),
    "html": Known("documents", ".html .htm .xhtml"),
    "pdf": Known("documents", ".pdf"),
}
#: One file is one record.
DOCUMENT_FORMATS = ("text", "html", "pdf")
FORMAT_OF_SUFFIX = {suffix: name for name, known in FORMATS.items() for suffix in known.suffixes.split()}


@cache
def load_format(name: str) -> Format:
    found: Format = importlib.import_module(f"{__name__}.{FORMATS[name].module}").FORMAT
    return found
