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
from omnitable.features.capture.files import StoredFiles

#: Ends the file name in tracebacks, whose lines come from the catalog and not from that file.
STORED_MARK = " (as registered)"


def rebuild(bundle: str, locate: Callable[[str], str]) -> tuple[Any, dict[str, Any]]:
    """The feature's function or class, and its `args`. `locate` gives the local path of a stored file."""
    data = json.loads(bundle)
    builder = _Builder(data, StoredFiles(data["files"], locate))
    entry, args, settings = builder.build()
    for apply in settings:
        apply()
    return entry, args


def try_rebuild(bundle: str) -> str | None:
    """What would go wrong in a worker, short of running the feature."""
    data = json.loads(bundle)
    builder = _Builder(data, StoredFiles(data["files"], None))
    try:
        builder.build()
    except _NotYet:
        return "a value is made from itself"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    finally:
        for scope in builder.scopes.values():
            del sys.modules[scope.__name__]
    return None


class _NotYet(Exception):
    """The value needs something that is still being built."""


class _Builder:
    def __init__(self, bundle: dict[str, Any], files: StoredFiles) -> None:
        self.bundle, self.files = bundle, files
        self.scopes: dict[int, ModuleType] = {}
        self._built: dict[int, Any] = {}
        self._building: set[int] = set()
        self._later: list[Callable[[], None]] = []
        self._imports: dict[int, dict[str, Any]] = {}
        self._lines: dict[str, list[str]] = {}

    def build(self) -> list[Any]:
        built = [self.value(self.bundle["entry"]), self.value(self.bundle["args"])]
        built.append([self.value(setting) for setting in self.bundle["settings"]])
        while self._later:
            self._later.pop(0)()
        return built

    def _soon(self, step: Callable[[], None]) -> None:
        """Take a step now if possible, and at the end where things refer to each other."""
        try:
            step()
        except _NotYet:
            self._later.append(step)

    def value(self, described: Any, number: int | None = None) -> Any:
        """`number` is the place under "objects", where a mutable value is entered before its contents are built."""
        if not isinstance(described, dict):
            return described
        kind, content = next(iter(described.items()))
        match kind:
            case "object":
                return self._object(content)
            case "float":
                return float.fromhex(content)
            case "bytes":
                return base64.b64decode(content)
            case "tuple" | "frozenset":
                return getattr(builtins, kind)(map(self.value, content))
            case "environment":
                return fill_template(content)
            case "file":
                return self.files.paths[content] + described["below"]
            case "place":
                return self.files.place(described["_text"])
            case "module":
                for name in described["_submodules"]:
                    importlib.import_module(name)
                return importlib.import_module(content)
            case "local":
                return self._fill(self._scope(described["_scope"]), content)
            case "library":
                return _library(described)
            case "code":
                made = self._definition(described)
                if number is not None:
                    self._built[number] = made
                # Names that were waiting for it are bound before anything that it holds can run.
                waiting, self._later = self._later, []
                for step in waiting:
                    self._soon(step)
                return self._fill(made, described["attributes"])
        made = self._empty(kind, described)
        if number is not None:
            self._built[number] = made
        self._soon(lambda: self._complete(made, kind, described))
        return made

    def _object(self, number: int) -> Any:
        if number not in self._built:
            if number in self._building:
                raise _NotYet
            self._building.add(number)
            try:
                self._built[number] = self.value(self.bundle["objects"][number], number)
            finally:
                self._building.discard(number)
        return self._built[number]

    def _empty(self, kind: str, described: dict[str, Any]) -> Any:
        if kind == "call":
            return self.value(described["call"])(*map(self.value, described["with"]))
        if kind == "dispatch":
            return functools.singledispatch(self.value(described[kind][0][1]))
        return CellType() if kind == "cell" else getattr(builtins, kind)()

    def _complete(self, made: Any, kind: str, described: dict[str, Any]) -> None:
        if kind == "call":
            self._restore(made, described)
        elif kind in ("dict", "dispatch"):
            pairs = [(self.value(key), self.value(item)) for key, item in described[kind]]
            if kind == "dict":
                made.clear()  # Building its members may have run a decorator that added them.
            for key, item in pairs:
                (made.__setitem__ if kind == "dict" else made.register)(key, item)
        elif items := [self.value(item) for item in described[kind]]:
            if kind == "cell":
                made.cell_contents = items[0]
            else:
                made.__init__(items)

    def _restore(self, made: Any, described: dict[str, Any]) -> None:
        """As pickle does."""
        waiting = len(self._later)
        state = self.value(described.get("state"))
        items = [self.value(item) for item in described.get("items", ())]
        pairs = [(self.value(key), self.value(item)) for key, item in described.get("pairs", ())]
        if len(self._later) > waiting and self._building:  # Its state is not filled in yet.
            raise _NotYet
        if state is not None and hasattr(made, "__setstate__"):
            made.__setstate__(state)
        elif state is not None:
            for attributes in state if isinstance(state, tuple) else [state]:
                for name, item in (attributes or {}).items():
                    object.__setattr__(made, name, item)
        for item in items:
            made.append(item)
        for key, item in pairs:
            made[key] = item

    def _scope(self, number: int) -> ModuleType:
        """What stands in for one of the user's modules."""
        if number not in self.scopes:
            module = self.scopes[number] = ModuleType(f"_feature_{os.urandom(4).hex()}")
            sys.modules[module.__name__] = module  # Dataclasses look their module up.
            captured = self._imports[number] = {}

            def import_(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
                found = captured.get(f"from {'.' * level}{name}" if fromlist else name)
                return found or __import__(name, globals, locals, fromlist, level)

            vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_}
        return self.scopes[number]

    def _fill(self, owner: Any, members: list[Any]) -> Any:
        for name, described in members:
            if name != "__name__":
                self._soon(functools.partial(self._set, owner, name, described))
        return owner

    def _set(self, owner: Any, name: str, described: Any) -> None:
        setattr(owner, name, self.value(described))

    def _definition(self, described: dict[str, Any]) -> Any:
        scope = self._fill(self._scope(described["_scope"]), described["needs"])
        for name, _ in described["needs"]:
            if name.startswith(trees.placeholder("")):  # One that has to wait is set as an attribute afterwards.
                vars(scope).setdefault(name, None)
        for name, module in described["imports"]:
            self._imports[described["_scope"]][name] = self.value(module)
        cells = {name: self.value(cell) for name, cell in described["closure"]}
        node = trees.prepare(described["_text"], described["_line"], *described["_prepare"])
        trees.replace_strings(node, {text: self.value(file) for text, file in described["_files"].items()})
        code = trees.compile_maker(node, list(cells), self._show_in_tracebacks(described), described["_postponed"])
        # Running the definition binds its name, which may belong to something else by now.
        own = getattr(node, "name", "")
        holder, key = (cells[own], "cell_contents") if own in cells else (scope, own)
        try:
            before = [getattr(holder, key)]
        except (AttributeError, ValueError):
            before = []
        try:
            made = FunctionType(code, vars(scope), closure=tuple(cells[name] for name in code.co_freevars))()
        except NameError:
            if self._later and len(self._building) > 1:  # Such as its base class, which holds a list of subclasses.
                raise _NotYet from None
            raise
        for item in before:
            setattr(holder, key, item)
        return made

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
