"""Keys, tokens and passwords left in code."""

from typing import Any

from omnitable.features.declare import Feature, feature, sql_feature
from omnitable.model.names import quote
from omnitable.ops.pii import masked_column


class Secrets:
    """How many secrets a text holds, the kind of the first, and the text with them masked."""

    operator_version = 2

    def __init__(self, prefix: str, output: str | None) -> None:
        self._prefix, self._output = prefix, output

    def __call__(self, text: Any) -> dict[str, Any]:
        from omnitable.ops.matches import find, masked
        from omnitable.ops.secret_patterns import FINDERS

        findings = find(text, FINDERS)
        rows = [findings.get(row, ()) for row in range(len(text))]
        columns = {
            f"{self._prefix}count": [len(found) for found in rows],
            f"{self._prefix}kind": [found[0].kind if found else None for found in rows],
        }
        return columns | ({self._output: masked(text, findings, lambda kind: "<SECRET>")} if self._output else {})


def secrets(
    column: str = "text", *, name: str = "secrets", where: str | None = None, mask: bool | str = True
) -> list[Feature]:
    """`NAME_count`, `NAME_kind`, `NAME_ok` and `NAME_masked_text`. No column holds a secret itself.

    `mask` is False to count only, or another name for the masked text.
    """
    output = masked_column(name, mask)
    signals = feature(
        Secrets,
        name=f"{name}_signals",
        batch=True,
        inputs=[column],
        args={"prefix": f"{name}_", "output": output},
        returns={f"{name}_count": int, f"{name}_kind": str} | ({output: str} if output else {}),
        where=where,
        stage="processed" if output else "feature",
    )
    clean = f"{quote(f'{name}_kind')} IS NULL"
    return [signals, sql_feature(f"{name}_ok", clean, where=where, description="No secret was found.")]
