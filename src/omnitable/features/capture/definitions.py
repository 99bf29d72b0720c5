"""Describing the user's functions and classes: their source, and the values of the names that they use."""

import __future__

import ast
import builtins
import collections
import enum
import functools
import importlib.util
import os
import sys
import textwrap
from collections.abc import Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from omnitable.features.capture import classes, trees
from omnitable.features.capture.source import (
    CannotCapture,
    Definition,
    Found,
    Sources,
    is_local,
    is_local_module,
    methods,
)
from omnitable.features.capture.values import Chains, Values, cell_contents, digest


class Definitions:
    def __init__(self, values: Values, sources: Sources) -> None:
        self.values, self.sources = values, sources
        #: Docstrings are left out of the hash, unless some code reads one.
        self.docstrings: list[str] = []
        self.reads_docstrings = False
        self._reads_environment = False
        self._namespaces: dict[str, Mapping[str, Any]] = {}

    def describe(self, thing: Any) -> dict[str, Any] | None:
        """A function or class of the user's, or a library's wrapper that a decorator put around one."""
        if isinstance(thing, type):
            return self._class(thing) if is_local(thing) else None
        function, layers = thing, 0
        if not is_local(thing):
            while isinstance(getattr(function, "__dict__", None), dict) and "__wrapped__" in vars(function):
                layers += not isinstance(function, self.values.declaration.wrapper)
                function = function.__wrapped__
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
        return described | {"attributes": [self.values.named(name, vars(function)[name]) for name in own]}

    def library_settings(self) -> list[Any]:
        """Top-level statements such as `DetectorFactory.seed = 0` that set an attribute of a library in use."""
        settings: list[Any] = []
        in_use = self.values.packages - {"sys", "builtins"} - (set() if self._reads_environment else {"os"})
        for file, namespace in list(self._namespaces.items()):
            for root, line, text in self.sources.attribute_assignments(file):
                owner = namespace.get(root)
                home = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", None)
                if not (isinstance(owner, ModuleType) or callable(owner) or owner is os.environ):
                    continue  # The user's own object, which is captured as it is now.
                package = str(home).partition(".")[0]
                if package in in_use and not is_local_module(sys.modules.get(home or "")):
                    source = "def setting():\n" + textwrap.indent(text, " ")
                    found = Found(trees.prepare(source, 1, [], [], ""), file, max(1, line - 1), source)
                    settings.append(self._definition(found, namespace, [], [], {}) | {"attributes": []})
        return settings

    def _class(self, cls: Any) -> dict[str, Any]:
        found = self.sources.cls(cls)
        if found is None:
            return self._made_by_a_call(cls)
        assert isinstance(found.node, ast.ClassDef)
        own = [method for method in methods(cls) if method.__code__.co_qualname.startswith(cls.__qualname__ + ".")]
        namespace = own[0].__globals__ if own else vars(sys.modules[cls.__module__])
        # What cannot be stored, such as a lock, is made again by its line in the body.
        body = {
            name: item for name, item in classes.body_values(cls, found.node).items() if self.values.can_store(item)
        }
        remade = trees.assigned_names(found.node).keys() - body.keys()
        attributes = classes.attributes(cls, found.node).items()
        described = self._definition(found, namespace, own, self._decorators(found, namespace), body)
        kept = [(name, item) for name, item in attributes if name not in remade or self.values.can_store(item)]
        return described | {"attributes": [self.values.named(*attribute) for attribute in kept]}

    def _made_by_a_call(self, cls: Any) -> dict[str, Any]:
        if issubclass(cls, enum.Enum) and not is_local(base := cls.__bases__[-1]):
            members = {name: member.value for name, member in cls.__members__.items()}
            return {"call": self.values.value(base), "with": [cls.__name__, self.values.value(members)]}
        if hasattr(cls, "_fields"):
            maker = functools.partial(collections.namedtuple, defaults=tuple(cls._field_defaults.values()))
            return {"call": self.values.value(maker), "with": [cls.__name__, self.values.value(cls._fields)]}
        raise CannotCapture(f"no source was found for class {cls.__name__}. Write it as a `class` statement in a file")

    def _decorators(self, found: Found, namespace: Mapping[str, Any]) -> list[int]:
        """The positions of the decorators other than the one that declares a feature."""
        kept, declaring = [], self.values.declaration.decorator
        for at, decorator in enumerate(getattr(found.node, "decorator_list", ())):
            root, *rest = ast.unparse(getattr(decorator, "func", decorator)).split(".")
            meant = functools.reduce(lambda owner, name: getattr(owner, name, None), rest, namespace.get(root))
            # Inside a function the name may be a local that is gone, and then only its spelling can tell.
            spelled = meant is None and (rest or [root])[-1] == declaring.__name__
            if getattr(meant, "func", meant) is not declaring and not spelled:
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
        values = self.values
        self._namespaces[found.file] = namespace
        recipe = [decorators, list(evaluated), str(len(values.objects))]
        node = trees.prepare(found.text, found.line, *recipe)  # type: ignore[arg-type]
        cells = {
            name: cell
            for function in functions
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            if name != "__class__" or not isinstance(node, ast.ClassDef)
        }
        literals = sorted({str(literal.value) for literal in trees.strings(node)})
        files = {text: file for text in literals if (file := values.places.declared(text))}
        trees.replace_strings(node, {text: digest(file) for text, file in files.items()})
        chains = trees.attribute_chains(node)
        self._inspect(node, chains)

        known = {**namespace, **{trees.placeholder(f"{recipe[2]}_{name}"): item for name, item in evaluated.items()}}
        needed, annotated = trees.outer_names(node, sorted(cells)), trees.annotation_names(node) - cells.keys()
        # Dataclasses and their like read a class's annotations, so those are evaluated as they were for the user.
        undefined = {name for name in annotated if name not in known and not hasattr(builtins, name)}
        postponed = bool(undefined) or namespace.get("annotations") is __future__.annotations
        for name in needed:
            if name not in known and not hasattr(builtins, name) and not self._may_be_unset(name, node, found):
                raise CannotCapture(f"`{name}` is not defined at the top level of {os.path.basename(found.file)}")
        used = [name for name in sorted({*needed, *annotated}) if name in known and not _is_builtin(name, known[name])]
        return {
            "code": digest(trees.normal_form(node)),
            "needs": [values.named(name, known[name], chains.get(name, ())) for name in used],
            "closure": [self._cell(name, cell, chains[name]) for name, cell in sorted(cells.items())],
            "imports": self._imports(node, namespace, chains),
            "_scope": values.scope(namespace),
            "_text": found.text,
            "_file": found.file,
            "_line": found.line,
            "_prepare": recipe,
            "_postponed": postponed,
            "_files": files,
        }

    def _inspect(self, node: Definition, chains: Mapping[str, Chains]) -> None:
        attributes = {inner.attr for inner in ast.walk(node) if isinstance(inner, ast.Attribute)}
        for lookup in {"__subclasses__"} & attributes | {"globals"} & chains.keys():
            raise CannotCapture(
                f"it uses {lookup}(), so what it depends on cannot be told. List those in a dict or a list"
            )
        self.reads_docstrings |= not {"__doc__", "getdoc"}.isdisjoint(attributes | chains.keys())
        self._reads_environment |= not {"environ", "getenv"}.isdisjoint(attributes | chains.keys())
        documented = (n for n in ast.walk(node) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef))
        self.docstrings += [ast.get_docstring(inner) or "" for inner in documented]

    def _may_be_unset(self, name: str, node: ast.AST, found: Found) -> bool:
        """Whether the name is one that the code assigns later, or that an optional import would have bound."""
        declared = any(isinstance(inner, ast.Global) and name in inner.names for inner in ast.walk(node))
        return declared or name in self.sources.imported_names(found.file)

    def _cell(self, name: str, cell: Any, chains: Chains) -> list[Any]:
        modules = [content for content in cell_contents(cell) if isinstance(content, ModuleType)]
        return [name, {"cell": [self.values.module(modules[0], chains)]}] if modules else self.values.named(name, cell)

    def _imports(self, node: ast.AST, namespace: Mapping[str, Any], chains: Mapping[str, Chains]) -> list[Any]:
        """Capture the user's modules that are imported inside a definition, by the name that is imported."""
        found = []
        for statement in ast.walk(node):
            if isinstance(statement, ast.ImportFrom):
                written = "." * statement.level + (statement.module or "")
                if self._is_own(full := importlib.util.resolve_name(written, namespace.get("__package__"))):
                    module = __import__(full, fromlist=[alias.name for alias in statement.names])
                    read = [(a.name, *chain) for a in statement.names for chain in chains.get(a.asname or a.name, [()])]
                    found.append([f"from {written}", self.values.module(module, read)])
            for alias in statement.names if isinstance(statement, ast.Import) else ():
                if self._is_own(alias.name):
                    top, *below = alias.name.split(".")
                    read = [(*(below if alias.asname else ()), *chain) for chain in chains.get(alias.asname or top, ())]
                    found.append([alias.name, self.values.module(__import__(alias.name), read)])
        return found

    def _is_own(self, name: str) -> bool:
        """Told without importing, since a library that is imported inside a function is often a heavy one."""
        top = name.partition(".")[0]
        spec = sys.modules[top].__spec__ if top in sys.modules else importlib.util.find_spec(top)
        is_source = spec is not None and (bool(spec.submodule_search_locations) or str(spec.origin).endswith(".py"))
        if spec is not None and is_source and is_local_module(importlib.util.module_from_spec(spec)):
            return True
        self.values.packages.add(top)
        return False


def _is_builtin(name: str, thing: Any) -> bool:
    """Notebooks put wrappers around some builtins, such as `open`."""
    wrapped = getattr(thing, "__wrapped__", None) if isinstance(thing, FunctionType) else None
    return wrapped is not None and wrapped is getattr(builtins, name, None) and not is_local(thing)
