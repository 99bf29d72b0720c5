"""The files that users hand to operators: benchmarks and block lists."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

from omnitable.model.errors import DefinitionError, OmniTableError

if TYPE_CHECKING:
    import pyarrow as pa

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def paths_of(operator: str, files: Files) -> list[str]:
    given: list[Any] = list(files) if isinstance(files, list | tuple) else [files]
    if not given or not all(isinstance(file, str | os.PathLike) for file in given):
        raise DefinitionError(f"{operator}: against= is a file or a list of files, not {files!r}.")
    paths = [os.path.abspath(os.path.expanduser(file)) for file in given]
    for path in paths:
        if not os.path.isfile(path):
            raise DefinitionError(f"{operator}: there is no file {path}. Give against= a file or a list of files.")
    return paths


@contextmanager
def open_text(path: str) -> Iterator[IO[str]]:
    """A file as UTF-8, without its compression. Whatever goes wrong while it is read names the file."""
    from omnitable.ingest.formats.streams import decompressed

    try:
        with open(path, "rb") as raw:
            yield io.TextIOWrapper(decompressed(raw), "utf-8-sig")
    except OmniTableError:
        raise
    except UnicodeError:
        raise DefinitionError(f"{os.path.basename(path)} is not UTF-8 text. Save it as UTF-8.") from None
    except Exception as error:  # Each decompressor has errors of its own.
        raise DefinitionError(f"{os.path.basename(path)} cannot be read: {error}") from None


def block_lists(operator: str, files: Files) -> list[str]:
    """The paths of block lists, each of which is seen to hold an entry."""
    paths = paths_of(operator, files)
    for path in paths:
        with open_text(path) as stream:
            if not any(line.strip() and not line.lstrip().startswith("#") for line in stream):
                raise DefinitionError(f"{operator}: {path} is empty. A block list has one entry a line.")
    return paths


def entries(paths: Sequence[str]) -> Iterator["pa.Array"]:
    """The lines of block lists, stripped and in pieces, without blank lines and comments."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for path in paths:
        with open_text(path) as stream:
            while piece := stream.read(1 << 22) + stream.readline():
                lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([piece]), "\n").flatten())
                yield lines.filter(pc.and_not(pc.not_equal(lines, ""), pc.starts_with(lines, "#")))
