"""Removal of the lines that an earlier row has: menus, notices, signatures and copied paragraphs."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.model.errors import DefinitionError
from omnitable.ops.rules import warm_up_text, whole_number


class LineHashes:
    """A 64-bit hash of each line that is long enough to be compared."""

    operator_version = 1

    def __init__(self, min_chars: int) -> None:
        from omnitable.ops.kernels.lines import hash_lines

        self._hash, self._min_chars = hash_lines, min_chars
        self(warm_up_text())

    def __call__(self, text: Any) -> Any:
        return self._hash(text, self._min_chars)


class RepeatedLines:
    """Which of the compared lines an earlier row has, and how many."""

    operator_version = 1

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, corpus: Any) -> dict[str, Any]:
        from omnitable.ops.kernels.lines import mark_repeats

        marks, counts = mark_repeats(corpus, f"{self._name}_hashes")
        return {f"{self._name}_marks": marks, f"{self._name}_removed": counts}


class WithoutRepeatedLines:
    """The text without the lines that an earlier row has."""

    operator_version = 1

    def __init__(self, min_chars: int) -> None:
        from omnitable.ops.kernels.lines import remove_lines

        self._remove, self._min_chars = remove_lines, min_chars
        self(warm_up_text(), warm_up_text())  # Any bytes will do as marks.

    def __call__(self, text: Any, marks: Any) -> Any:
        return self._remove(text, marks, self._min_chars)


def repeated_lines(
    column: str = "text", *, name: str = "repeated_lines", where: str | None = None, min_chars: int = 10
) -> list[Feature]:
    """`NAME_text`, the text without the lines that an earlier row has, and `NAME_removed`, their number.

    Only rows in `where` take part. Lines are compared without the white space at their ends, and those shorter than
    `min_chars` always stay.
    """
    if whole_number("min_chars", min_chars) < 1:
        raise DefinitionError("min_chars is 1 or more, not 0: blank lines always stay.")
    args = {"min_chars": int(min_chars)}
    hashes = feature(
        LineHashes, name=f"{name}_hashes", batch=True, inputs=[column], args=args, returns=bytes, where=where
    )
    marks = feature(
        RepeatedLines,
        name=name,
        corpus=True,
        inputs=[hashes.name],
        args={"name": name},
        returns={f"{name}_marks": bytes, f"{name}_removed": int},
    )
    text = feature(
        WithoutRepeatedLines,
        name=f"{name}_text",
        batch=True,
        inputs=[column, f"{name}_marks"],
        args=args,
        returns=str,
        stage="processed",
    )
    return [hashes, marks, text]
