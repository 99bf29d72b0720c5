"""A recipe's settings are the literals in its file: `NAME = value` at the top level, and its operators' keywords."""

import ast
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from omnitable.model.errors import UsageError, suggestion

#: Keywords that connect features to one another, and are not settings.
_WIRING = ("name", "where", "language", "sign_all", "mask")


def with_settings(recipe: str, source: str, settings: Mapping[str, Any]) -> str:
    """The source with these values in place of its own. Each goes in as a literal, so none can become code."""
    literals = dict(literals_in(source))
    for key in settings:
        if key not in literals:
            hint = suggestion(str(key), literals)
            raise UsageError(
                f"The {recipe} recipe has no setting {key!r}.{hint} `omnitable recipe {recipe}` shows all."
            )
    lines = source.encode().split(b"\n")
    for key in sorted(settings, key=lambda key: -literals[key].col_offset):
        node = literals[key]
        line, value = lines[node.lineno - 1], _like(node.value, key, settings[key])
        lines[node.lineno - 1] = line[: node.col_offset] + repr(value).encode() + line[node.end_col_offset :]
    return b"\n".join(lines).decode()


def literals_in(source: str) -> Iterator[tuple[str, ast.Constant]]:
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant() as value):
                yield name.lower(), value
            case ast.Assign(value=ast.Call(func=ast.Attribute(value=ast.Name(id="ops")), keywords=keywords)):
                for keyword in keywords:
                    if keyword.arg and keyword.arg not in _WIRING and isinstance(keyword.value, ast.Constant):
                        yield keyword.arg, keyword.value


def _like(default: object, key: str, given: Any) -> str | bool | float | None:
    """A value, or its spelling on the command line, as a value of the default's kind."""
    word = str(given).strip().lower()
    if isinstance(default, str):
        if isinstance(given, str):
            return str(given)
        wanted = "text"
    elif isinstance(default, bool):
        if word in ("true", "false"):
            return word == "true"
        wanted = "true or false"
    else:
        if word == "none":
            return None
        with suppress(ValueError):
            if math.isfinite(number := float(word)):
                return int(number) if number.is_integer() else number
        wanted = "a number, or none to turn its rule off"
    raise UsageError(f"The setting {key} is {wanted}, not {given!r}.")
