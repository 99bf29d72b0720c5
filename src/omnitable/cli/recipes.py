"""Commands around the built-in recipes."""

import click

COMMANDS: list[click.Command] = []
