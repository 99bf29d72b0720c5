"""Finding the files behind the sources that a user names."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from omnitable.ingest.formats import SUFFIXES, format_of, split_suffix
from omnitable.ingest.formats.base import Input
from omnitable.model.entries import SourceFile
from omnitable.model.errors import IngestError, UsageError
from omnitable.model.units import listed


@dataclass
class Found:
    files: list[Input] = field(default_factory=list)
    #: Files of a folder or a glob that are not data.
    stray: list[str] = field(default_factory=list)


@contextmanager
def find_files(sources: Sequence[str], format: str | None, encoding: str | None) -> Iterator[Found]:
    """The files, in the order named and then by path, each once. They can be read inside the block."""
    if format is not None and format not in SUFFIXES:
        raise UsageError(f"There is no format {format!r}. They are: {', '.join(SUFFIXES)}.")
    found, seen = Found(), set()
    for source in sources:
        named = os.path.isfile(source)
        paths = [source] if os.path.exists(source) else sorted(glob.glob(os.path.expanduser(source), recursive=True))
        if not paths:
            raise IngestError(f"{source} does not exist, and matches no file.")
        for path, relative in (pair for top in paths for pair in _below(top)):
            uri, kind = os.path.abspath(path), format or format_of(path)
            if kind is None and named:
                raise IngestError(f"Cannot tell the format of {path}. Name it with --format ({', '.join(SUFFIXES)}).")
            if kind is None or (not named and os.path.basename(path).startswith((".", "_"))):
                found.stray.append(path)
            elif uri not in seen:
                seen.add(uri)
                status = os.stat(path)
                found.files.append(
                    Input(SourceFile(uri, status.st_size, str(status.st_mtime_ns)), uri, relative, kind, encoding)
                )
    if not found.files:
        raise IngestError(f"Found no file to ingest in {listed(sources)}.")
    yield found


def _below(top: str) -> Iterator[tuple[str, str]]:
    if not os.path.isdir(top):
        yield top, os.path.basename(top)
    for folder, folders, files in os.walk(top):
        folders.sort()
        for path in (os.path.join(folder, name) for name in sorted(files)):
            yield path, os.path.relpath(path, top)


def default_batch_name(sources: Sequence[str]) -> str:
    """A file's stem, or the name of the folder that the files are in."""
    paths = [os.path.abspath(re.split(r"[*?\[]", s)[0] if not os.path.exists(s) else s) for s in sources]
    common = os.path.commonpath(paths)
    if not os.path.exists(common):
        common = os.path.dirname(common)
    name = os.path.basename(common)
    return (name if os.path.isdir(common) else split_suffix(name)[0]) or "batch"
