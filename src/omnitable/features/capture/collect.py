"""Capturing a callable, and everything of the user's that it reaches, as a bundle of plain data.

A bundle is {"entry", "args", "objects", "files"}. A value in it is a JSON scalar or a dict with one of the keys that
`rebuild` knows. Functions, classes and mutable values are listed once under "objects". Keys that start with "_"
say where things came from and are left out of the hash.
"""

import ast
import base64
import builtins
import copyreg
import dataclasses
import enum
import functools
import hashlib
import importlib
import importlib.util
import inspect
import json
import os
import pickle
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from types import CellType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

from omnitable.features.capture import trees
from omnitable.features.capture.credentials import Credentials
from omnitable.features.capture.files import DeclaredFile, digest_of
from omnitable.features.capture.source import CannotCapture, Found, Sources, is_local, is_local_module, methods

MOST_BYTES = 64_000_000
_PLAIN = (type(None), bool, int, float, str, bytes, tuple, list, set, frozenset, dict, re.Pattern, PurePath)
_MOVE_IT = "Create it inside the function, or in the __init__ of a class feature"

Paths = Iterable[tuple[str, ...]]


class Captured(NamedTuple):
    bundle: str
    #: A hash of what the code computes.
    logic: str
    #: Top-level packages that the code uses.
    packages: set[str]
    files: list[DeclaredFile]


class Declaration(NamedTuple):
    """The decorator that declares a feature, and its result. Neither is part of what a feature computes."""

    decorator: Any
    wrapper: type


def capture(
    target: Any,
    args: Mapping[str, Any],
    files: Sequence[str | os.PathLike[str]],
    sources: Sources,
    declaration: Declaration,
) -> Captured:
    collector = _Collector(sources, declaration, _home(target), files)
    try:
        entry, arguments = collector.value(target), collector.value(dict(sorted(args.items())))
    except RecursionError:
        raise CannotCapture(f"it uses a value that is nested too deeply. {_MOVE_IT}") from None
    listed = [
        {"digest": file.digest, "_path": file.path, "_stored": file.stored, "_redirected": at in collector.redirected}
        for at, file in enumerate(collector.files)
    ]
    bundle = {"entry": entry, "args": arguments, "objects": collector.objects, "files": listed}
    text = json.dumps(bundle)
    if len(text) > MOST_BYTES:
        raise CannotCapture(f"its constants take over {MOST_BYTES // 10**6} MB. Load them from one of files=[...]")
    return Captured(text, _hash(_essence(bundle)), collector.packages, collector.files)


def _hash(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]


def _essence(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _essence(value) for key, value in data.items() if not key.startswith("_")}
    return [_essence(item) for item in data] if isinstance(data, list) else data


def _home(target: Any) -> str:
    """The folder of the file that defines the feature."""
    scope = getattr(inspect.unwrap(target), "__globals__", None) or vars(inspect.getmodule(target) or builtins)
    return os.path.dirname(os.path.abspath(scope.get("__file__") or "_"))


class _Collector:
    def __init__(
        self, sources: Sources, declaration: Declaration, home: str, files: Sequence[str | os.PathLike[str]]
    ) -> None:
        self.sources, self.declaration, self.home = sources, declaration, home
        self.objects: list[dict[str, Any]] = []
        self.packages: set[str] = set()
        self.files = [self._declare(os.fspath(path)) for path in files]
        #: Declared files whose path was found in the code, and will be swapped for the stored copy's.
        self.redirected: set[int] = set()
        self._numbers: dict[int, int] = {}
        self._alive: list[Any] = []  # Keeps the ids above from being reused.
        self._unfinished: set[int] = set()
        self._scopes: dict[int, int] = {}
        self._credentials = Credentials()

    # Values

    def value(self, thing: Any, paths: Paths = ((),)) -> Any:
        """`paths` are the attribute chains read from it, which narrow down what is taken from a module."""
        kind = type(thing)
        if thing is None or kind in (bool, int):
            return thing
        if kind is str or isinstance(thing, Path):
            return self._text(thing)
        if kind is float:
            return {"float": thing.hex()}
        if kind is bytes:
            return {"bytes": base64.b64encode(thing).decode()}
        if kind in (tuple, frozenset):
            return self._container(thing)
        if isinstance(thing, self.declaration.wrapper):
            declared: Any = thing
            return self.value(functools.partial(declared.target, **declared.args) if declared.args else declared.target)
        if isinstance(thing, ModuleType):
            return self._module(thing, paths)
        if thing is os.environ:
            return self._library("os", "environ")
        if isinstance(thing, enum.Enum):
            return {"call": self.value(kind), "with": [self.value(thing.value)]}
        if kind is MappingProxyType:
            return {"call": self._library("types", "MappingProxyType"), "with": [self.value(dict(thing))]}
        if thing is type(None):
            return self._library("types", "NoneType")
        if not is_local(thing) and (reference := self._by_name(thing)):
            return reference
        return self._object(thing)

    def _text(self, text: str | Path) -> Any:
        plain = os.fspath(text)
        found: Any = plain
        if template := self._credentials.template(plain):
            found = {"environment": template}
        elif (file := self._file_named(plain)) is not None:
            found = {"file": file}
        elif plain == self.home:
            found = {"place": True, "_text": plain}
        return found if isinstance(text, str) else {"call": self._library("pathlib", "Path"), "with": [found]}

    def _container(self, thing: Any) -> dict[str, Any]:
        if isinstance(thing, dict):
            return {"dict": [[self.value(key), self.value(item)] for key, item in thing.items()]}
        items = [self.value(item) for item in thing]
        if isinstance(thing, set | frozenset):
            items.sort(key=lambda item: "s" + item if isinstance(item, str) else json.dumps(_essence(item)))
        return {type(thing).__name__: items}

    def _object(self, thing: Any) -> dict[str, int]:
        """List something that has an identity, once."""
        if id(thing) in self._unfinished:
            raise CannotCapture(f"it uses a {type(thing).__name__} that contains itself. {_MOVE_IT}")
        if id(thing) not in self._numbers:
            entry: dict[str, Any] = {}
            self._numbers[id(thing)] = len(self.objects)
            self._alive.append(thing)
            self.objects.append(entry)
            entry.update(self._describe(thing))
        return {"object": self._numbers[id(thing)]}

    def _describe(self, thing: Any) -> dict[str, Any]:
        if isinstance(thing, CellType):
            return {"cell": [self.value(content) for content in _contents(thing)]}
        if code := self._code(thing):
            return code
        self._unfinished.add(id(thing))
        described = self._container(thing) if type(thing) in (list, set, dict) else self._reduce(thing)
        self._unfinished.discard(id(thing))
        return described

    def _reduce(self, thing: Any) -> dict[str, Any]:
        """Take an instance apart the way pickle would."""
        kind = type(thing)
        if hasattr(thing, "cache_parameters"):
            cached = {"call": self._library("functools", "lru_cache"), "with": list(thing.cache_parameters().values())}
            return {"call": cached, "with": [self.value(thing.__wrapped__)]}
        try:
            reducer = copyreg.dispatch_table.get(kind)
            parts = reducer(thing) if reducer else thing.__reduce_ex__(4)
        except Exception:
            raise CannotCapture(f"it uses a {kind.__name__}, which cannot be stored. {_MOVE_IT}") from None
        if isinstance(parts, str):
            return self._library(pickle.whichmodule(thing, parts), parts)  # type: ignore[attr-defined]
        padded: tuple[Any, ...] = (*parts, None, None, None)
        maker, arguments, state, items, pairs = padded[:5]
        if isinstance(thing, set | frozenset):
            arguments = (frozenset(thing),)
        return {
            "call": self.value(maker),
            "with": [self.value(argument) for argument in arguments],
            "state": self.value(state),
            "items": [self.value(item) for item in items or ()],
            "pairs": [[self.value(key), self.value(item)] for key, item in pairs or ()],
        }

    # Libraries and modules

    def _by_name(self, thing: Any) -> dict[str, Any] | None:
        if not callable(thing):
            return None
        module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
        if not isinstance(name, str) or module not in sys.modules or is_local_module(sys.modules[module]):
            return None
        found: Any = sys.modules[module]
        for part in name.split("."):
            found = getattr(found, part, None)
        if isinstance(found, self.declaration.wrapper):
            found = found.target  # type: ignore[attr-defined]
        if found is not thing:
            return None
        version = getattr(thing, "operator_version", None)
        return self._library(module, name) | ({"version": version} if version else {})

    def _library(self, module: str, name: str) -> dict[str, Any]:
        package = module.partition(".")[0]
        self.packages.add(package)
        # Hashed without the inner module, which libraries rename freely.
        return {"library": f"{package.lstrip('_')}:{name}", "_module": module}

    def _module(self, module: ModuleType, paths: Paths) -> dict[str, Any]:
        chains = sorted(paths)
        if not is_local_module(module):
            self.packages.add(module.__name__.partition(".")[0])
            # `import xml.dom` binds only `xml`, so the submodules in use have to be imported as well.
            dotted = {".".join((module.__name__, *chain[:n])) for chain in chains for n in range(1, len(chain) + 1)}
            name = "os.path" if module is os.path else module.__name__
            return {"module": name, "_submodules": sorted(dotted & sys.modules.keys())}
        if () in chains:  # Passed around whole, so any of its names may be read.
            chains = [
                (name,) for name, member in vars(module).items() if name[0] != "_" and not inspect.ismodule(member)
            ]
        used = sorted({chain[0] for chain in chains} & vars(module).keys())
        members = [self._named(name, vars(module)[name], [c[1:] for c in chains if c[0] == name]) for name in used]
        return {"local": members, "_scope": self._scope(vars(module))}

    def _scope(self, namespace: Mapping[str, Any]) -> int:
        return self._scopes.setdefault(id(namespace), len(self._scopes))

    def _named(self, name: str, thing: Any, paths: Paths = ((),)) -> list[Any]:
        if name in ("__file__", "__name__"):
            return [name, {"place": True, "_text": thing}]
        try:
            return [name, self.value(thing, paths)]
        except CannotCapture as error:
            raise CannotCapture(str(error).replace("it uses a ", f"it uses `{name}`, a ", 1)) from None

    def _imports(self, node: ast.AST, namespace: Mapping[str, Any], paths: Mapping[str, Paths]) -> list[Any]:
        """Capture the user's modules that are imported inside a definition, by the name that is imported."""
        found = []
        for statement in ast.walk(node):
            if isinstance(statement, ast.ImportFrom):
                wanted = [("." * statement.level + (statement.module or ""), statement.names)]
            elif isinstance(statement, ast.Import):
                wanted = [(alias.name, [alias]) for alias in statement.names]
            else:
                continue
            for written, aliases in wanted:
                full = importlib.util.resolve_name(written, namespace.get("__package__"))
                top = full.partition(".")[0]
                spec = sys.modules[top].__spec__ if top in sys.modules else importlib.util.find_spec(top)
                if spec is None or not is_local_module(
                    importlib.util.module_from_spec(spec) if _is_source(spec) else sys
                ):
                    self.packages.add(top)
                    continue
                if isinstance(statement, ast.ImportFrom):
                    module = __import__(full, fromlist=[alias.name for alias in aliases])
                    chains = [(a.name, *chain) for a in aliases for chain in paths.get(a.asname or a.name, [()])]
                    found.append([f"from {written}", self._module(module, chains)])
                else:
                    below = tuple(full.split(".")[1:]) if aliases[0].asname else ()
                    chains = [below + chain for chain in paths.get(aliases[0].asname or top, ())]
                    found.append([written, self._module(__import__(full), chains)])
        return found

    # Code

    def _code(self, thing: Any) -> dict[str, Any] | None:
        """Describe a function or class of the user's, or a library's wrapper that a decorator put around one."""
        if isinstance(thing, type):
            return self._class(thing) if is_local(thing) else None
        function, layers = thing, 0
        if not is_local(thing):
            while isinstance(getattr(function, "__dict__", None), dict) and "__wrapped__" in vars(function):
                function, layers = function.__wrapped__, layers + (not isinstance(function, self.declaration.wrapper))
        if not isinstance(function, FunctionType) or not is_local(function):
            return None
        found = self.sources.function(function)
        decorators = self._decorators(found, function.__globals__)
        if layers > len(decorators):
            return None
        defaults = {str(at): default for at, default in enumerate(function.__defaults__ or ())}
        defaults |= function.__kwdefaults__ or {}
        kept = decorators[len(decorators) - layers :]
        described = self._definition(found, function.__globals__, [function], kept, defaults)
        inherited = getattr(getattr(function, "__wrapped__", None), "__dict__", ())  # Copied by functools.wraps.
        own = sorted(name for name in vars(function) if not name.startswith("__") and name not in inherited)
        return described | {"attributes": [self._named(name, vars(function)[name]) for name in own]}

    def _class(self, cls: Any) -> dict[str, Any]:
        found = self.sources.cls(cls)
        if found is None:
            if not hasattr(cls, "_fields") or cls._field_defaults:
                raise CannotCapture(f"Python kept no source for class {cls.__name__}. Define it in a .py file")
            return {"call": self._library("collections", "namedtuple"), "with": [cls.__name__, self.value(cls._fields)]}
        own = [method for method in methods(cls) if method.__code__.co_filename == found.file]
        namespace = own[0].__globals__ if own else vars(sys.modules[cls.__module__])
        constants = {}
        if isinstance(cls, type) and not (dataclasses.is_dataclass(cls) or issubclass(cls, tuple | enum.Enum)):
            public = (item for item in vars(cls).items() if not item[0].startswith(("__", f"_{cls.__name__}__")))
            constants = {name: item for name, item in sorted(public) if isinstance(item, _PLAIN)}
        described = self._definition(found, namespace, own, self._decorators(found, namespace), constants)
        return described | {"attributes": [self._named(*constant) for constant in constants.items()]}

    def _decorators(self, found: Found, namespace: Mapping[str, Any]) -> list[int]:
        """The positions of the decorators other than the one that declares a feature."""
        kept = []
        for at, decorator in enumerate(getattr(found.node, "decorator_list", ())):
            root, *rest = ast.unparse(getattr(decorator, "func", decorator)).split(".")
            meant = functools.reduce(lambda owner, name: getattr(owner, name, None), rest, namespace.get(root))
            # Inside a function the name may be a local that is gone, and then only its spelling can tell.
            declares = getattr(meant, "func", meant) is self.declaration.decorator
            if not declares and not (meant is None and (rest or [root])[-1] == self.declaration.decorator.__name__):
                kept.append(at)
        return kept

    def _definition(
        self,
        found: Found,
        namespace: Mapping[str, Any],
        functions: Sequence[FunctionType],
        decorators: list[int],
        evaluated: Mapping[str, Any],
    ) -> dict[str, Any]:
        owner = str(len(self.objects))
        node = trees.prepare(found.text, found.line, decorators, list(evaluated), owner)
        cells = {
            name: cell
            for function in functions
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            if name != "__class__" or not isinstance(node, ast.ClassDef)
        }
        literals = {str(literal.value) for literal in trees.strings(node)}
        files = {text: file for text in sorted(literals) if (file := self._file_named(text)) is not None}
        trees.replace_strings(node, {text: f"<file {file}>" for text, file in files.items()})
        paths = trees.attribute_paths(node)
        known = {trees.placeholder(f"{owner}_{name}"): item for name, item in evaluated.items()}
        needs = []
        for name in trees.outer_names(node, sorted(cells)):
            if name in known or name in namespace:
                needs.append(self._named(name, known[name] if name in known else namespace[name], paths.get(name, ())))
            elif not hasattr(builtins, name) and not _declared_global(node, name):
                raise CannotCapture(f"`{name}` is not defined at the top level of {os.path.basename(found.file)}")
        closure = []
        for name, cell in sorted(cells.items()):
            modules = [content for content in _contents(cell) if isinstance(content, ModuleType)]
            closure.append(
                [name, {"cell": [self._module(modules[0], paths[name])]}] if modules else self._named(name, cell)
            )
        return {
            "code": _hash(trees.normal_form(node)),
            "needs": needs,
            "closure": closure,
            "imports": self._imports(node, namespace, paths),
            "_scope": self._scope(namespace),
            "_text": found.text,
            "_file": found.file,
            "_line": found.line,
            "_prepare": [decorators, list(evaluated), owner],
            "_files": files,
        }

    # Declared files

    def _declare(self, path: str) -> DeclaredFile:
        for candidate in self._candidates(path):
            if os.path.exists(candidate):
                return DeclaredFile(candidate, digest_of(candidate))
        raise CannotCapture(f"the declared file {path!r} does not exist")

    def _candidates(self, path: str) -> list[str]:
        return [os.path.abspath(os.path.join(base, os.path.expanduser(path))) for base in ("", self.home)]

    def _file_named(self, text: str) -> int | None:
        # A bare word such as "model" may well be a dictionary key, so only what looks like a path is taken for one.
        for at, file in enumerate(self.files):
            named = text.rstrip("/").endswith(os.path.basename(file.path)) and ("." in text or "/" in text)
            if named and file.path in self._candidates(text):
                self.redirected.add(at)
                return at
        return None


def _contents(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # Not assigned yet.
        return []


def _is_source(spec: Any) -> bool:
    return bool(spec.submodule_search_locations) or str(spec.origin).endswith(".py")


def _declared_global(node: ast.AST, name: str) -> bool:
    return any(isinstance(inner, ast.Global) and name in inner.names for inner in ast.walk(node))
