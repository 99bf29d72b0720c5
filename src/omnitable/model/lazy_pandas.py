"""Keeping pandas out of our own processes until something needs it.

Wherever pandas is installed, pyarrow imports it to check whether a plain list is a Series. That takes as long as all
the rest of a worker's start-up.
"""

import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import pyarrow as pa


def postpone_pandas() -> None:
    """Let pyarrow look for pandas in vain now, and tell it if anyone imports pandas later."""
    if "pandas" not in sys.modules and not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, finder := _Finder())
        pa.array([])
        finder.hiding = False


def allow_for(kind: pa.DataType) -> None:
    """pyarrow needs pandas to give nanoseconds to Python."""
    if "[ns" in str(kind):
        with suppress(ImportError):
            import pandas  # noqa: F401


class _Finder:
    hiding = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "pandas" and self.hiding:
            raise ModuleNotFoundError(name)
        spec = PathFinder.find_spec(name, path) if name == "pandas" else None
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_tell(module: ModuleType) -> None:
                run(module)
                with suppress(ImportError):  # Too old for pyarrow.
                    pa.lib._pandas_api.pd  # noqa: B018

            spec.loader.exec_module = run_and_tell  # type: ignore[method-assign]
        return spec
