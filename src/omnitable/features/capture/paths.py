"""Paths in captured code: those of declared files, and those that only say where the project lies."""

import builtins
import inspect
import os
from collections.abc import Sequence
from typing import Any

from omnitable.features.capture.files import DeclaredFile, digest_of
from omnitable.features.capture.source import CannotCapture


class Places:
    def __init__(self, target: Any, declared: Sequence[str | os.PathLike[str]]) -> None:
        scope = getattr(inspect.unwrap(target), "__globals__", None) or vars(inspect.getmodule(target) or builtins)
        #: The folder of the file that defines the feature.
        self.home = os.path.dirname(os.path.abspath(scope.get("__file__") or "_"))
        self._written = [os.fspath(path) for path in declared]
        self.files = [self._declare(path) for path in self._written]
        #: Declared files whose path was found in the code, and will be swapped for the stored copy's.
        self._redirected: set[int] = set()

    def describe(self, text: str) -> dict[str, Any] | None:
        """A string as a bundle's value, if it is a declared file or lies in the project's folder."""
        if found := self.declared(text):
            return found
        if self.home != os.sep and (text + os.sep).startswith(self.home + os.sep):
            return {"place": text[len(self.home) :], "_text": text}
        return None

    def declared(self, text: str) -> dict[str, Any] | None:
        # A bare word such as "model" may well be a dictionary key, so only what looks like a path is taken for one.
        if not self.files or not ("." in text or "/" in text):
            return None
        for at, file in enumerate(self.files):
            for path in self._candidates(text) if os.path.basename(file.path) in text and "\0" not in text else ():
                if (path + os.sep).startswith(file.path + os.sep):
                    if path == file.path:
                        self._redirected.add(at)
                    return {"file": at, "below": path[len(file.path) :] + os.sep * text.endswith(os.sep)}
        return None

    def listing(self) -> list[dict[str, Any]]:
        return [
            {
                "digest": file.digest,
                "_path": file.path,
                "_written": written,
                "_stored": file.stored,
                "_redirected": at in self._redirected,
            }
            for at, (file, written) in enumerate(zip(self.files, self._written, strict=True))
        ]

    def _declare(self, path: str) -> DeclaredFile:
        for candidate in self._candidates(path):
            if os.path.exists(candidate):
                return DeclaredFile(candidate, digest_of(candidate))
        raise CannotCapture(f"the declared file {path!r} does not exist")

    def _candidates(self, path: str) -> list[str]:
        return [os.path.abspath(os.path.join(base, os.path.expanduser(path))) for base in ("", self.home)]
