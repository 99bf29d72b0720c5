"""Commands around the built-in recipes."""

import click

from omnitable.cli.common import json_option, pairs, say, say_json


@click.command()
@click.argument("name")
@click.option("--set", "settings", multiple=True, callback=pairs, metavar="KEY=VALUE", help="A setting to write in.")
@json_option
def recipe(name: str, settings: dict[str, str], as_json: bool) -> None:
    """Print a built-in recipe as a file to edit and register."""
    from omnitable import recipes

    source = recipes.recipe(name, settings)
    if as_json:
        say_json({"recipe": name, "source": source})
    else:
        say(source.rstrip())


COMMANDS = [recipe]
