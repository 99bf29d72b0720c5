"""The versions of the libraries that a feature uses."""

import sys
from collections.abc import Iterable, Mapping
from functools import cache


def installed_versions(packages: Iterable[str]) -> dict[str, str]:
    """By distribution, the installed version behind each top-level package outside the standard library."""
    versions = {}
    for package in sorted(set(packages) - sys.stdlib_module_names - {"omnitable"}):
        for name in [package] if _version(package) else _distributions().get(package, ()):
            versions[name] = _version(name) or ""
    return versions


def library_drift(recorded: Mapping[str, str]) -> dict[str, tuple[str, str | None]]:
    """(recorded, installed) for each library whose version differs. None stands for not installed."""
    return {name: (version, _version(name)) for name, version in recorded.items() if _version(name) != version}


@cache
def _version(distribution: str) -> str | None:
    import importlib.metadata

    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


@cache
def _distributions() -> Mapping[str, list[str]]:
    import importlib.metadata

    return importlib.metadata.packages_distributions()
