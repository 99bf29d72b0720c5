"""What a source holds, before anything is known about formats."""

import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from omnitable.model.entries import SourceFile
from omnitable.model.units import MB
from omnitable.storage.store import stream_checksum

#: Gives a temporary folder that lasts as long as the ingest.
Scratch = Callable[[], str]


class Entry(NamedTuple):
    source: SourceFile
    #: Its path below the source, with `/` between folders.
    relative: str
    location: str
    #: None for a local file.
    filesystem: Any = None
    #: Whether it was reached through a symbolic link.
    is_link: bool = False


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    #: Whether the user named this very file, which is then never stray.
    named: bool = False
    #: Folders that were not entered, and things that are not files.
    passed_over: list[str] = field(default_factory=list)


def copy_stream(stream: IO[bytes], uri: str, relative: str, scratch: Scratch) -> Entry:
    """Keep what can be read only once, since the types may call for a second pass. Its content is its stamp."""
    with tempfile.NamedTemporaryFile(dir=scratch(), delete=False) as copy:
        shutil.copyfileobj(stream, copy, MB)
        copy.seek(0)
        stamp = f"xxh3:{stream_checksum(copy)}"
    return Entry(SourceFile(uri, os.path.getsize(copy.name), stamp), relative, copy.name)
