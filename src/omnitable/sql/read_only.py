"""Refusing statements that write."""

import re
from itertools import pairwise

from omnitable.model import names
from omnitable.model.errors import QueryError
from omnitable.sql import duck, syntax
from omnitable.sql.syntax import Node, Token

_READING_NODES = {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
_WRITING_WORDS = {"create", "copy", "insert", "update", "delete", "merge", "alter", "set", "export", "import"}
#: Functions that write files, change the database, run hidden SQL or take raw pointers.
_ACTING = re.compile(
    r"(force_)?checkpoint|(en|dis)able_(logging|profiling)|truncate_duckdb_logs|write_log|\w+_grammar_extension"
    r"|(create|destroy|register|deregister)_external_resource\w*|json_execute_serialized_sql"
    r"|(python_)?arrow_scan\w*|pandas_scan|python_map_function"
)
_OPEN, _CLOSE = Token("operator", "("), Token("operator", ")")
_READ_ONLY = (
    "Queries are read-only. Change a table with ingest, register, backfill and delete; write files with export."
)


def parse_read_only(query: str) -> Node | None:
    """The tree of one query that only reads, or None for a PIVOT, which has no tree. Anything else is refused."""
    statements = duck.scratch().extract_statements(query)
    if len(statements) != 1:
        raise QueryError("Give one query at a time." if statements else "The query is empty.")
    kind, tokens = statements[0].type.name, syntax.tokens(query)
    if kind == "EXPLAIN":
        raise QueryError("Use --explain to see what a query would read.")
    # PIVOT makes a temporary type and then selects, so it counts as several statements in one.
    if kind not in ("SELECT", "MULTI"):
        raise QueryError(_READ_ONLY)
    tree = syntax.parse(query)
    if tree is None:
        writes = any(token.kind == "keyword" and token.text in _WRITING_WORDS for token in tokens)
    else:  # A CTE can hold COPY or INSERT.
        writes = any("cte_map" in node and node.get("type") not in _READING_NODES for node in syntax.walk(tree))
    if writes:
        raise QueryError(_READ_ONLY)
    called = {names.fold(node.get("function_name", "")) for node in syntax.walk(tree)}
    for at, (name, following) in enumerate(pairwise(tokens)):
        if following != _OPEN or (tree and name.text not in called):
            continue
        if _ACTING.fullmatch(name.text):
            raise QueryError(f"{name.text}() is refused. {_READ_ONLY}")
        if name.text == "query":
            argument = tokens[at + 2 : at + 4]
            if argument[0].kind != "plain_string" or argument[1:] != [_CLOSE]:
                raise QueryError("query() takes one plain string here, so that it can be checked to be read-only.")
            parse_read_only(argument[0].text)
    return tree
