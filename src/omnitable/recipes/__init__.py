"""Built-in recipes. Each is a plain file of features, which is both printed for editing and run to register it."""

from collections.abc import Collection, Mapping
from importlib.resources import files
from typing import Any

from omnitable.features.columns import for_table
from omnitable.features.declare import Feature
from omnitable.model import names
from omnitable.model.errors import DefinitionError, not_found
from omnitable.model.units import listed
from omnitable.recipes.settings import with_settings

RECIPES = ("web",)


def recipe(name: str, settings: Mapping[str, Any] | None = None) -> str:
    """The source of a built-in recipe, with `settings` written in."""
    if name not in RECIPES:
        raise not_found("There is no recipe", name, RECIPES)
    return with_settings(name, files(__name__).joinpath(f"{name}.py").read_text("utf-8"), settings or {})


def build_recipe(name: str, settings: Mapping[str, Any], source_columns: Collection[str]) -> list[Feature]:
    from omnitable.features.files import features_among

    namespace: dict[str, Any] = {}
    with for_table(source_columns):
        exec(compile(recipe(name, settings), f"<recipe {name}>", "exec"), namespace)
    if "text" not in settings and "TEXT" in namespace and namespace["TEXT"] not in map(names.fold, source_columns):
        raise DefinitionError(
            f"The {name} recipe reads the column 'text', and the table has only {listed(list(source_columns), 12)}. "
            "Name the one that holds the text with --set text=COLUMN."
        )
    return features_among(namespace)
