"""What a query needs from each logical table, as far as its text tells.

This only narrows scans and words messages. Readiness is checked on the columns that DuckDB really asks for, so
nothing that is missed here can return a stale value.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field

from omnitable.model import names
from omnitable.model.state import TableState
from omnitable.sql import syntax
from omnitable.sql.syntax import Node

_INDIRECT = {"query", "query_table", "json_execute_serialized_sql"}


@dataclass(frozen=True)
class Condition:
    """A conjunct of a WHERE clause that reads one table's row and nothing else."""

    sql: str
    #: Folded column names.
    columns: frozenset[str]
    parameters: frozenset[str] = frozenset()


@dataclass
class Needs:
    #: For each place that the table is read, conditions that every row used there meets.
    references: list[list[Condition]] = field(default_factory=list)
    #: Folded names of the columns that filters read.
    filtered: set[str] = field(default_factory=set)


class Analysis:
    def __init__(self, query: str) -> None:
        self.tree = syntax.parse(query)
        self.words = syntax.identifiers(query)
        self._nodes = list(syntax.walk(self.tree))
        #: Whether it may read tables that its tree does not show.
        self.opaque = self.tree is None or any(node.get("function_name") in _INDIRECT for node in self._nodes)
        stars = [node for node in self._nodes if node.get("class") == "STAR"]
        self.has_star = any(not star["columns"] for star in stars)
        self.describes = any(node.get("show_type") == "DESCRIBE" for node in self._nodes)
        #: Whether it picks columns by pattern, by position or as a whole row.
        self.indirect = self.opaque or any(star["columns"] for star in stars) or any(map(self._by_place, self._nodes))
        if not self.indirect:
            tables = {names.fold(node["alias"] or node["table_name"]) for node in self._tables()}
            self.indirect = any(len(p) == 1 and names.fold(p[0]) in tables for p in syntax.references(self.tree))

    @staticmethod
    def _by_place(node: Node) -> bool:
        renamed = node.get("type") == "BASE_TABLE" and node["column_name_alias"]
        whole = node.get("type") == "PIVOT" or node.get("ref_type") == "NATURAL"
        return bool(renamed or whole or node.get("class") == "POSITIONAL_REFERENCE")

    def _tables(self) -> Iterator[Node]:
        return (node for node in self._nodes if node.get("type") == "BASE_TABLE")

    def needs(self, state: TableState) -> Needs:
        name = names.fold(state.name)
        mine = {id(node): node for node in self._tables() if names.fold(node["table_name"]) == name}
        conditions: dict[int, list[Condition]] = {key: [] for key in mine}
        shadowed = any(
            names.fold(cte["key"]) == name for n in self._nodes for cte in n.get("cte_map", {}).get("map", ())
        )
        for select in self._nodes:
            if select.get("type") == "SELECT_NODE" and select["where_clause"] and not select["sample"]:
                for table in _filterable(select["from_table"]):
                    if id(table) in mine and not (table["schema_name"] or table["column_name_alias"]):
                        found = (_condition(part, table, state) for part in _conjuncts(select["where_clause"]))
                        conditions[id(table)] = [condition for condition in found if condition]
        return Needs([[]] if self.opaque or shadowed or not mine else list(conditions.values()), self._filtered())

    def _filtered(self) -> set[str]:
        """Every name that a filter reads, directly or through aliases."""
        filters = [n.get(key) for n in self._nodes for key in ("where_clause", "having", "qualify", "condition")]
        if self.tree is None or any(node.get("class") == "STAR" for node in syntax.walk(filters)):
            return set(self.words)
        found: set[str] = set()
        while fresh := {names.fold(part) for path in syntax.references(filters) for part in path} - found:
            found |= fresh
            filters = [node for node in self._nodes if "class" in node and names.fold(node["alias"]) in fresh]
        return found


def _filterable(source: Node) -> Iterator[Node]:
    """Tables of a FROM clause whose rows can be dropped before the joins without changing what WHERE lets through."""
    if source.get("sample"):
        return
    if source["type"] == "BASE_TABLE":
        yield source
    elif source["type"] == "JOIN" and source["ref_type"] in ("REGULAR", "CROSS", "NATURAL") and not source["alias"]:
        if source["join_type"] in ("INNER", "LEFT", "SEMI", "ANTI"):
            yield from _filterable(source["left"])
        if source["join_type"] in ("INNER", "RIGHT"):
            yield from _filterable(source["right"])


def _conjuncts(expression: Node) -> Iterator[Node]:
    if expression["type"] == "CONJUNCTION_AND":
        for child in expression["children"]:
            yield from _conjuncts(child)
    else:
        yield expression


def _condition(conjunct: Node, table: Node, state: TableState) -> Condition | None:
    if syntax.beyond_one_row(conjunct):
        return None
    conjunct = copy.deepcopy(conjunct)
    alias, columns = names.fold(table["alias"] or table["table_name"]), set()
    for path in syntax.references(conjunct):
        if len(path) > 1 and names.fold(path[0]) == alias:
            del path[0]
        elif len(path) > 1 and not _is_nested(
            state, path[0]
        ):  # Another table's alias may be one of our columns' names.
            return None
        if not state.find_column(path[0]):
            return None
        columns.add(names.fold(path[0]))
    parameters = {node["identifier"] for node in syntax.walk(conjunct) if node.get("class") == "PARAMETER"}
    return Condition(syntax.render(conjunct), frozenset(columns), frozenset(parameters)) if columns else None


def _is_nested(state: TableState, name: str) -> bool:
    column = state.find_column(name)
    return column is not None and column.type.num_fields > 0
