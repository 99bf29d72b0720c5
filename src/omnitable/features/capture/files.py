"""Files that a feature declares: hashed into its version and stored beside its code."""

import hashlib
import os
from dataclasses import dataclass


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
