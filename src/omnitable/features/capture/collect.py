"""Capturing a callable, and everything of the user's that it reaches, as a bundle of plain data.

A bundle is {"entry", "args", "settings", "objects", "files"}. A value in it is a JSON scalar, or a dict whose first
key is one of the kinds that `rebuild` knows. Functions, classes and mutable values are listed once under "objects".
Keys that start with "_" say where things came from, and are left out of the hash.
"""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from omnitable.features.capture.definitions import Definitions
from omnitable.features.capture.files import DeclaredFile
from omnitable.features.capture.paths import Places
from omnitable.features.capture.rebuild import try_rebuild
from omnitable.features.capture.source import CannotCapture, Sources
from omnitable.features.capture.values import MOVE_IT, Declaration, Values, digest

MOST_BYTES = 64_000_000


class Captured(NamedTuple):
    bundle: str
    #: A hash of what the code computes.
    logic: str
    #: Top-level packages that the code uses.
    packages: set[str]
    files: list[DeclaredFile]


def capture(
    target: Any,
    args: Mapping[str, Any],
    files: Sequence[str | os.PathLike[str]],
    sources: Sources,
    declaration: Declaration,
) -> Captured:
    places = Places(target, files)
    values = Values(declaration, places)
    definitions = values.definitions = Definitions(values, sources)
    try:
        bundle = {"entry": values.value(target), "args": values.value(dict(sorted(args.items())))}
        bundle |= {"settings": definitions.library_settings(), "objects": values.objects, "files": places.listing()}
        if definitions.reads_docstrings:
            bundle["docstrings"] = definitions.docstrings
        text = json.dumps(bundle)
    except RecursionError:
        raise CannotCapture(f"it uses a value that is nested too deeply. {MOVE_IT}") from None
    if len(text) > MOST_BYTES:
        raise CannotCapture(f"its constants take over {MOST_BYTES // 10**6} MB. Load them from one of files=[...]")
    if problem := try_rebuild(text):
        raise CannotCapture(f"what it uses cannot be put together again without its file ({problem}). {MOVE_IT}")
    return Captured(text, digest(bundle), values.packages, places.files)
