"""Alpaca, ShareGPT, OpenAI, tool-call and preference records as one column of messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.model import names
from omnitable.model.errors import DefinitionError, suggestion
from omnitable.model.units import listed
from omnitable.ops.chat.fields import ESSENTIAL, FIELDS
from omnitable.ops.rules import WithNulls


class Messages:
    """A record's conversation as OpenAI-style messages, and what else goes with it."""

    operator_version = 1

    def __init__(self, fields: list[str], columns: dict[str, str]) -> None:
        self._fields, self._columns = fields, columns

    def __call__(self, *cells: WithNulls) -> dict[str, Any]:
        import pyarrow as pa

        from omnitable.ops.chat.cells import plain_values
        from omnitable.ops.chat.examples import read_example

        present = {
            field: plain_values(column)
            for field, column in zip(self._fields, cells, strict=True)
            if column.null_count < len(column)
        }
        rows = zip(*present.values(), strict=True) if present else [()] * len(cells[0])
        examples = [
            read_example({field: value for field, value in zip(present, row, strict=True) if value is not None})
            for row in rows
        ]
        results = pa.array(examples, pa.struct(_types()))
        return {column: results.field(key) for key, column in self._columns.items()}


def _types() -> dict[str, Any]:
    import pyarrow as pa

    from omnitable.ops.chat.turns import MESSAGES

    return {
        "messages": MESSAGES,
        "rejected": MESSAGES,
        "tools": pa.string(),
        "desirable": pa.bool_(),
        "format": pa.string(),
        "unused_fields": pa.list_(pa.string()),
    }


def messages(
    columns: str | Sequence[str] | Mapping[str, str],
    *,
    name: str = "sft",
    where: str | None = None,
    output: str | None = None,
) -> list[Feature]:
    """`messages`, with `NAME_rejected`, `NAME_tools`, `NAME_desirable`, `NAME_format` and `NAME_unused_fields`.

    `columns` is the table's columns, of which those with a known name are read; or {known name: column}; or the one
    column that holds conversations. The messages are in `NAME_messages` under another name, or if `columns` has a
    `messages` already, unless `output` names their column.
    """
    if isinstance(columns, str):
        columns = {"messages": columns}
    by_field = dict(columns) if isinstance(columns, Mapping) else {names.fold(column): column for column in columns}
    if isinstance(columns, Mapping) and (unknown := by_field.keys() - set(FIELDS)):
        raise DefinitionError(f"messages: there is no field {min(unknown)!r}.{suggestion(min(unknown), FIELDS)}")
    if not by_field.keys() & set(ESSENTIAL):
        raise DefinitionError(
            f"No conversation can be made from the columns {listed(list(by_field.values()), 12) or '(none)'}. Ingest "
            "them with --map FIELD=conversations, or with --map FIELD=instruction --map FIELD=output."
        )
    is_free = name == "sft" and "messages" not in map(names.fold, by_field.values())
    outputs = {key: f"{name}_{key}" for key in _types()} | {
        "messages": output or ("messages" if is_free else f"{name}_messages")
    }
    fields = [field for field in FIELDS if field in by_field]
    declared = feature(
        Messages,
        name=f"{name}_normalized",
        batch=True,
        inputs=[by_field[field] for field in fields],
        args={"fields": fields, "columns": outputs},
        returns={outputs[key]: kind for key, kind in _types().items()},
        where=where,
        stage="processed",
    )
    return [declared]
