"""Recognising `ORDER BY ... LIMIT n`, whose rows can be chosen before any wide column is read."""

from dataclasses import dataclass

from omnitable.model import names
from omnitable.query.conditions import RowExpression, Scope
from omnitable.sql import syntax
from omnitable.sql.syntax import Node

MOST_RANKED = 50_000

_DIRECTIONS = {"ASCENDING": "ASC", "DESCENDING": "DESC"}


@dataclass(frozen=True)
class Ranking:
    #: Each with its direction and place for NULLs, in SQL.
    keys: list[tuple[RowExpression, str]]
    #: The limit and the offset together.
    rows: int


def ranking_of(select: Node, scope: Scope) -> Ranking | None:
    """For a SELECT over one table. None unless each row of the result is one row of the table."""
    if [modifier["type"] for modifier in select["modifiers"]] != ["ORDER_MODIFIER", "LIMIT_MODIFIER"]:
        return None
    order, limit = select["modifiers"]
    grouped = select["group_sets"] or select["aggregate_handling"] != "STANDARD_HANDLING" or select["having"]
    if grouped or select["qualify"] or limit["limit_type"] != "ROW_COUNT" or not limit["limit"]:
        return None
    if any(syntax.mixes_rows(node) for node in syntax.walk(select["select_list"])):
        return None
    counts = [_count(node, scope) for node in (limit["limit"], limit["offset"]) if node]
    keys = []
    for item in order["orders"]:
        tree = _resolved(item["expression"], select["select_list"])
        if not (key := tree and scope.expression(tree)):
            return None
        nulls = item["null_order"] if item["null_order"].startswith("NULLS") else ""
        keys.append((key, f"{_DIRECTIONS.get(item['type'], '')} {nulls}"))
    return Ranking(keys, sum(counts)) if min(counts) >= 0 and sum(counts) <= MOST_RANKED else None


def _count(node: Node, scope: Scope) -> int:
    """A whole number, or -1."""
    if node["class"] == "PARAMETER":
        value = scope.parameters.get(node["identifier"])
        return value if type(value) is int else -1
    literal = node.get("literal", {})
    return int(literal["text"]) if literal.get("kind") == "INTEGER" else -1


def _resolved(key: Node, select_list: list[Node]) -> Node | None:
    """A sort key in terms of the table's columns. It can also be the position or the alias of a selected item."""
    stars = [node for node in syntax.walk(select_list) if node.get("class") == "STAR"]
    if any(star["replace_list"] or star["rename_list"] or star["alias"] or star["columns"] for star in stars):
        return None
    if key.get("literal", {}).get("kind") == "INTEGER":
        position = int(key["literal"]["text"])
        return select_list[position - 1] if not stars and 1 <= position <= len(select_list) else None
    mentioned = {names.fold(path[0]) for path in syntax.references(key)}
    aliased = [item for item in select_list if names.fold(item["alias"]) in mentioned]
    # An item such as `meta.score` is named after its field.
    if any(len(path := item.get("column_names", ())) > 1 and names.fold(path[-1]) in mentioned for item in select_list):
        return key if len(key.get("column_names", ())) > 1 and not aliased else None
    if not aliased:
        return key
    return aliased[0] if len(aliased) == 1 and not stars and len(key.get("column_names", ())) == 1 else None
