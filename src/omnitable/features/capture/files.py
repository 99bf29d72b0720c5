"""Files that a feature declares: hashed into its version and stored beside its code."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class DeclaredFile:
    """A file or a folder."""

    path: str
    digest: str

    @property
    def stored(self) -> str:
        return f"files/{self.digest}/{os.path.basename(self.path)}"


def members(path: str) -> list[tuple[str, str]]:
    """(path, path below the declared one) of each file. A folder's hidden entries, such as .git, are left out."""
    if not os.path.isdir(path):
        return [(path, "")]
    found = []
    for folder, folders, files in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        found += [os.path.join(folder, name) for name in files if not name.startswith(".")]
    return [(file, file[len(path) :]) for file in sorted(found)]


def digest_of(path: str) -> str:
    digest = hashlib.sha256()
    for file, below in members(path):
        with open(file, "rb") as stream:
            digest.update(os.fsencode(below) + b"\0" + hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:32]


class StoredFiles:
    """A bundle's declared files, as running code finds them. Without `locate`, those are the originals."""

    def __init__(self, listing: list[dict[str, Any]], locate: Callable[[str], str] | None) -> None:
        self._originals = [file["_path"] for file in listing]
        self.paths = [locate(file["_stored"]) for file in listing] if locate else self._originals
        self._stand_in: str | None = None
        for file in listing if locate else ():
            # Code that builds the path as it runs may read the original, which has to be what was registered.
            for path in () if file["_redirected"] else {file["_path"], os.path.abspath(file["_written"])}:
                if os.path.exists(path) and digest_of(path) != file["digest"]:
                    raise RuntimeError(f"{path} has changed since it was registered. Register the feature again.")

    def place(self, path: str) -> str:
        """A path of the project's. If declared files near it are gone, the same path in a tree that has them."""
        folder = os.path.dirname(path) if path.endswith(".py") else path
        near = [original for original in self._originals if original.startswith(os.path.join(folder, ""))]
        if not os.path.isabs(path) or all(map(os.path.exists, near)):
            return path
        if self._stand_in is None:
            self._stand_in = tempfile.mkdtemp(prefix="omnitable-")
            for original, stored in sorted(set(zip(self._originals, self.paths, strict=True))):
                if not os.path.lexists(link := self._stand_in + original):
                    os.makedirs(os.path.dirname(link), exist_ok=True)
                    os.symlink(stored, link)
        return self._stand_in + path
