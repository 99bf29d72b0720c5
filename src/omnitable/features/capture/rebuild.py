"""Turning a stored bundle back into a callable, with none of the user's files."""

import base64
import builtins
import functools
import importlib
import json
import linecache
import os
import sys
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

from omnitable.features.capture import trees
from omnitable.features.capture.credentials import fill_template
from omnitable.features.capture.files import digest_of

#: Ends the file name in tracebacks, whose lines come from the catalog and not from that file.
STORED_MARK = " (as registered)"


def rebuild(bundle: str, locate: Callable[[str], str]) -> tuple[Any, dict[str, Any]]:
    """The feature's function or class, and its `args`. `locate` gives the local path of a stored file."""
    builder = _Builder(json.loads(bundle), locate)
    entry, args = builder.value(builder.bundle["entry"]), builder.value(builder.bundle["args"])
    builder.finish()
    return entry, args


class _NotYet(Exception):
    """The value needs something that is still being built."""


class _Builder:
    def __init__(self, bundle: dict[str, Any], locate: Callable[[str], str]) -> None:
        self.bundle = bundle
        self.files = [locate(file["_stored"]) for file in bundle["files"]]
        self._built: dict[int, Any] = {}
        self._building: set[int] = set()
        self._later: list[tuple[Callable[[Any], None], Any]] = []
        self._scopes: dict[int, ModuleType] = {}
        self._imports: dict[int, dict[str, Any]] = {}
        self._lines: dict[str, list[str]] = {}
        for file in bundle["files"]:
            # Code that builds the path as it runs reads the original, which has to be what was registered.
            if not file["_redirected"] and os.path.exists(file["_path"]) and digest_of(file["_path"]) != file["digest"]:
                raise RuntimeError(f"{file['_path']} has changed since it was registered. Register the feature again.")

    def finish(self) -> None:
        while self._later:
            assign, described = self._later.pop(0)
            assign(self.value(described))

    def _assign(self, assign: Callable[[Any], None], described: Any) -> None:
        """Bind a name now if possible, and at the end where definitions refer to each other."""
        try:
            assign(self.value(described))
        except _NotYet:
            self._later.append((assign, described))

    def value(self, described: Any) -> Any:
        if not isinstance(described, dict):
            return described
        kind, content = next(iter(described.items()))
        match kind:
            case "float":
                return float.fromhex(content)
            case "bytes":
                return base64.b64decode(content)
            case "tuple" | "list" | "set" | "frozenset":
                return getattr(builtins, kind)(map(self.value, content))
            case "dict":
                return {self.value(key): self.value(item) for key, item in content}
            case "environment":
                return fill_template(content)
            case "file":
                return self.files[content]
            case "place":
                return described["_text"]
            case "module":
                for name in described["_submodules"]:
                    importlib.import_module(name)
                return importlib.import_module(content)
            case "local":
                return self._fill(self._scope(described["_scope"]), content)
            case "library":
                return _library(described)
            case "cell":
                cell = CellType()
                for item in content:
                    self._assign(functools.partial(setattr, cell, "cell_contents"), item)
                return cell
            case "call":
                return self._instance(described)
            case "code":
                return self._definition(described)
        return self._object(content)

    def _object(self, number: int) -> Any:
        if number not in self._built:
            if number in self._building:
                raise _NotYet
            described = self.bundle["objects"][number]
            if "cell" in described:  # Exists before its content, which may be the function that closes over it.
                self._built[number] = cell = CellType()
                for item in described["cell"]:
                    self._assign(functools.partial(setattr, cell, "cell_contents"), item)
                return cell
            self._building.add(number)
            try:
                self._built[number] = self.value(described)
            finally:
                self._building.discard(number)
        return self._built[number]

    def _instance(self, described: dict[str, Any]) -> Any:
        made = self.value(described["call"])(*map(self.value, described["with"]))
        state = self.value(described.get("state"))
        if state is not None and hasattr(made, "__setstate__"):
            made.__setstate__(state)
        elif state is not None:
            for attributes in state if isinstance(state, tuple) else [state]:
                for name, item in (attributes or {}).items():
                    object.__setattr__(made, name, item)
        for item in described.get("items", ()):
            made.append(self.value(item))
        for key, item in described.get("pairs", ()):
            made[self.value(key)] = self.value(item)
        return made

    def _scope(self, number: int) -> ModuleType:
        """What stands in for one of the user's modules."""
        if number not in self._scopes:
            module = self._scopes[number] = ModuleType(f"_feature_{os.urandom(4).hex()}")
            sys.modules[module.__name__] = module  # Dataclasses look their module up.
            captured = self._imports[number] = {}

            def import_(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
                found = captured.get(f"from {'.' * level}{name}" if fromlist else name)
                return found or __import__(name, globals, locals, fromlist, level)

            vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_}
        return self._scopes[number]

    def _fill(self, owner: Any, members: list[Any]) -> Any:
        for name, described in members:
            if name != "__name__":
                self._assign(functools.partial(setattr, owner, name), described)
        return owner

    def _definition(self, described: dict[str, Any]) -> Any:
        scope = self._fill(self._scope(described["_scope"]), described["needs"])
        for name, module in described["imports"]:
            self._imports[described["_scope"]][name] = self.value(module)
        cells = {name: self.value(cell) for name, cell in described["closure"]}
        node = trees.prepare(described["_text"], described["_line"], *described["_prepare"])
        trees.replace_strings(node, {text: self.files[file] for text, file in described["_files"].items()})
        code = trees.compile_maker(node, list(cells), self._show_in_tracebacks(described))
        # Running the definition binds its name, which may belong to something else by now.
        own = getattr(node, "name", "")
        holder, key = (cells[own], "cell_contents") if own in cells else (scope, own)
        try:
            before = [getattr(holder, key)]
        except (AttributeError, ValueError):
            before = []
        made = FunctionType(code, vars(scope), closure=tuple(cells[name] for name in code.co_freevars))()
        for item in before:
            setattr(holder, key, item)
        return self._fill(made, described["attributes"])

    def _show_in_tracebacks(self, described: dict[str, Any]) -> str:
        name: str = described["_file"] + STORED_MARK
        lines, text = self._lines.setdefault(name, []), described["_text"].splitlines(keepends=True)
        first = described["_line"] - 1
        if not lines and name in linecache.cache:  # Another feature of the same file.
            lines += linecache.getlines(name)
        lines += ["\n"] * (first + len(text) - len(lines))
        lines[first : first + len(text)] = text
        linecache.cache[name] = (0, None, lines, name)
        return name


def _library(described: dict[str, Any]) -> Any:
    name = described["library"].partition(":")[2]
    found = functools.reduce(getattr, name.split("."), importlib.import_module(described["_module"]))
    if (installed := getattr(found, "operator_version", None)) != described.get("version"):
        raise RuntimeError(
            f"{name} was registered at version {described.get('version')}, and version {installed} is installed, "
            "which gives other results. Register the feature again."
        )
    return found
