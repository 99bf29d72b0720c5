"""Ordering a graph without disturbing the order that people wrote it in."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def depth_first(nodes: Iterable[T], parents: Callable[[T], Iterable[T]]) -> list[T]:
    """`nodes` in their own order, each preceded by those of its ancestors not yet listed. There is no cycle."""
    ordered: dict[T, None] = {}
    for node in nodes:
        pending = [node]
        while pending:
            if waiting := [parent for parent in parents(pending[-1]) if parent not in ordered]:
                pending += reversed(waiting)
            else:
                ordered.setdefault(pending.pop())
    return list(ordered)
