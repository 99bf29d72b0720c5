"""What a query needs from each logical table, as far as its text tells.

This only narrows scans and words messages. Readiness is checked on the columns that DuckDB really asks for, so
nothing that is missed here can return a stale value.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from omnitable.model import names
from omnitable.model.state import TableState
from omnitable.query.conditions import RowExpression, Scope, conjuncts
from omnitable.query.ranking import Ranking, ranking_of
from omnitable.sql import syntax
from omnitable.sql.read_only import parse_read_only
from omnitable.sql.syntax import Node

#: Table functions that read a table whose name is their argument.
_INDIRECT = {"query", "query_table", "histogram", "histogram_values"}
_FILTERS = ("where_clause", "having", "qualify", "condition")


@dataclass(frozen=True)
class Needs:
    #: For each place that the table is read, conditions that every row used there meets.
    references: list[list[RowExpression]]
    #: Set where the query is only the table's first rows in some order.
    ranking: Ranking | None = None


class Analysis:
    def __init__(self, query: str) -> None:
        self.tree = parse_read_only(query)
        self.words = syntax.identifiers(query)
        self._nodes = nodes = list(syntax.walk(self.tree))
        self._tables = self._of_type("BASE_TABLE")
        #: Whether it may read tables that its tree does not show.
        self.opaque = (
            self.tree is None
            or any(node["function"]["function_name"] in _INDIRECT for node in self._of_type("TABLE_FUNCTION"))
            or any(not node["query"] for node in self._of_type("SHOW_REF"))
        )
        #: Whether it is one SELECT over one table, so that its own WHERE is all that there is to know.
        self.plain = not self.opaque and len(self._tables) == 1 and len(self._of_type("SELECT_NODE")) == 1
        self.describes = any(node.get("show_type") == "DESCRIBE" for node in nodes)
        # ORDER BY ALL is parsed as COLUMNS(*), though it reads no column that is not selected.
        keys = [order["expression"] for node in self._nodes for order in node.get("orders") or ()]
        order_by_all = {id(key) for key in keys if not key["query_location_length"] and not key.get("expr")}
        stars = [node for node in self._of_type("STAR") if id(node) not in order_by_all]
        self.has_star = any(not star["columns"] for star in stars)
        #: Whether it picks columns by pattern, by position or as a whole row.
        self.indirect = self.opaque or any(star["columns"] for star in stars) or any(map(_picks_by_place, nodes))
        if not self.indirect:
            tables = set(map(_alias, self._tables))
            self.indirect = any(names.fold(path[-1]) in tables for path in syntax.references(self.tree))

    def _of_type(self, kind: str) -> list[Node]:
        return [node for node in self._nodes if node.get("type") == kind]

    @property
    def aliases(self) -> list[str]:
        return [node["alias"] for node in self._nodes if "class" in node and node["alias"]]

    def _references_to(self, state: TableState) -> list[Node]:
        return [node for node in self._tables if names.fold(node["table_name"]) == names.fold(state.name)]

    def needs(self, state: TableState, parameters: Mapping[str, Any]) -> Needs:
        conditions: dict[int, list[RowExpression]] = {id(node): [] for node in self._references_to(state)}
        if self.opaque or not conditions or names.fold(state.name) in map(names.fold, self._ctes):
            return Needs([[]])
        for select in self._of_type("SELECT_NODE"):
            for table in () if select["sample"] else _filterable(select["from_table"]):
                if id(table) not in conditions or table["schema_name"] or table["column_name_alias"]:
                    continue
                scope = Scope(state, parameters, _alias(table), self._foreign_names - {_alias(table)})
                found = [scope.expression(part) for part in conjuncts(select["where_clause"])]
                conditions[id(table)] = known = [condition for condition in found if condition]
                if self.plain and select["from_table"] is table and len(known) == len(found):
                    return Needs([known], ranking_of(select, scope))
        return Needs(list(conditions.values()))

    @cached_property
    def _ctes(self) -> dict[str, Node]:
        return {cte["key"]: cte["value"] for node in self._nodes for cte in node.get("cte_map", {}).get("map", ())}

    @cached_property
    def _foreign_names(self) -> set[str]:
        sources = (node for node in self._nodes if "column_name_alias" in node)
        merged = (name for join in self._of_type("JOIN") for name in join["using_columns"])
        return {*map(_alias, sources), *map(names.fold, merged)}

    # For exports, which must know the columns that decide whether a row is kept.

    def filters_on(self, name: str) -> bool:
        """Whether a filter may read the column. In doubt, it does."""
        return self._filtered is None or names.fold(name) in self._filtered

    @cached_property
    def _filtered(self) -> set[str] | None:
        """Every name that a filter reads, directly or through aliases. None where names do not tell."""
        filters = [node[key] for node in self._nodes for key in _FILTERS if node.get(key)]
        if self.opaque or (filters and not self.plain and self._renames_by_place()):
            return None
        found = {names.fold(name) for join in self._of_type("JOIN") for name in join["using_columns"]}
        rows = {_alias(node) for node in self._nodes if "column_name_alias" in node}
        while True:
            paths = [[names.fold(part) for part in path] for path in syntax.references(filters)]
            unnamed = any(node.get("class") in ("STAR", "POSITIONAL_REFERENCE") for node in _outside_exists(filters))
            if unnamed or any(path[-1] in rows for path in paths):
                return None
            found |= {part for path in paths for part in path}
            aliased = [node for node in self._nodes if "class" in node and names.fold(node["alias"]) in found]
            if not (fresh := [node for node in aliased if not any(node is known for known in filters)]):
                return None if filters and any(node["column_name_alias"] for node in self._tables) else found
            filters += fresh

    def _renames_by_place(self) -> bool:
        nested_sets = any(node is not self.tree for node in self._of_type("SET_OPERATION_NODE"))
        stars = any(
            star["rename_list"] or star["replace_list"] or star["alias"] or star["expr"]
            for star in self._of_type("STAR")
        )
        lists = any(node["column_name_alias"] for node in self._of_type("SUBQUERY") if "column_name_alias" in node)
        ctes = any(cte["aliases"] for cte in self._ctes.values())
        return nested_sets or stars or lists or ctes or any(map(_picks_by_place, self._nodes))

    def is_read_twice(self, state: TableState) -> bool:
        return len(self._references_to(state)) > 1

    def is_padded(self, state: TableState) -> bool:
        """Whether an outer join may put NULLs in the place of a row of this table."""
        sides = {"LEFT": ["right"], "RIGHT": ["left"], "FULL": ["left", "right"], "OUTER": ["left", "right"]}
        padded = [join[side] for join in self._of_type("JOIN") for side in sides.get(join["join_type"], ())]
        suspects = {names.fold(name) for name in (state.name, *self._ctes)}
        return any(names.fold(node.get("table_name", "")) in suspects for node in syntax.walk(padded))


def analysed(query: str) -> Analysis:
    """Short queries are remembered, since parsing takes as long as many of them take to run."""
    return (remembered if len(query) < 4000 else Analysis)(query)


remembered = lru_cache(maxsize=64)(Analysis)


def _alias(source: Node) -> str:
    return names.fold(source["alias"] or source.get("table_name", ""))


def _picks_by_place(node: Node) -> bool:
    renamed = node.get("type") == "BASE_TABLE" and node["column_name_alias"]
    whole = node.get("type") == "PIVOT" or node.get("ref_type") == "NATURAL"
    return bool(renamed or whole or node.get("class") == "POSITIONAL_REFERENCE")


def _outside_exists(filters: list[Node]) -> Iterator[Node]:
    """The nodes of these expressions, but for the select lists of EXISTS, which read nothing."""
    nodes = list(syntax.walk(filters))
    lists = [node["subquery"]["node"].get("select_list") for node in nodes if node.get("subquery_type") == "EXISTS"]
    unread = set(map(id, syntax.walk(lists)))
    return (node for node in nodes if id(node) not in unread)


def _filterable(source: Node) -> Iterator[Node]:
    """Tables of a FROM clause whose rows can be dropped before the joins without changing what WHERE lets through."""
    if source.get("sample"):
        return
    if source["type"] == "BASE_TABLE":
        yield source
    elif source["type"] == "JOIN" and source["ref_type"] in ("REGULAR", "CROSS") and not source["alias"]:
        if source["join_type"] in ("INNER", "LEFT", "SEMI", "ANTI"):
            yield from _filterable(source["left"])
        if source["join_type"] in ("INNER", "RIGHT"):
            yield from _filterable(source["right"])
