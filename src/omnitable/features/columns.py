"""Letting a file of features, or a recipe, adapt to the table that it is registered on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from omnitable.model import names

_columns: ContextVar[tuple[str, ...]] = ContextVar("source_columns", default=())


def source_columns() -> tuple[str, ...]:
    """The source columns, in lower case, of the table for which `register` or `preview` is running this file.

    Empty at any other time.
    """
    return _columns.get()


@contextmanager
def for_table(columns: Iterable[str]) -> Iterator[None]:
    token = _columns.set(tuple(map(names.fold, columns)))
    try:
        yield
    finally:
        _columns.reset(token)
