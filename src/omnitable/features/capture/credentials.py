"""Keeping credentials out of stored code."""

import os
import re

_PASSWORD = re.compile("SECRET|PASSW", re.IGNORECASE), re.compile(r"[^/].{7,}")
# SORT_KEY=published_at and EOS_TOKEN=<|endoftext|> are settings, and a change in one has to make a new version.
_KEY = re.compile("(KEY|KEY_ID|TOKEN)$", re.IGNORECASE), re.compile(r"(?=.*[\dA-Z])\w[\w.+/=-]{11,}")


class Credentials:
    """The values of this process's environment variables that look like credentials."""

    def __init__(self) -> None:
        self._variables = {
            value: name
            for name, value in sorted(os.environ.items())
            if any(names.search(name) and values.fullmatch(value) for names, values in (_PASSWORD, _KEY))
        }
        longest_first = sorted(self._variables, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})") if longest_first else None

    def template(self, text: str) -> list[str] | None:
        """Plain text and variable names in turn, if `text` holds a credential."""
        if self._pattern is None or len(text) < 8 or len(parts := self._pattern.split(text)) == 1:
            return None
        return [self._variables[part] if at % 2 else part for at, part in enumerate(parts)]


def fill_template(parts: list[str]) -> str:
    for name in parts[1::2]:
        if name not in os.environ:
            raise RuntimeError(f"The feature needs the environment variable {name}, which is not set.")
    return "".join(os.environ[part] if at % 2 else part for at, part in enumerate(parts))
