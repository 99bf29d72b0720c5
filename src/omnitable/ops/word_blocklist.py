"""Words and phrases from the user's block lists."""

from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import Limit, Rule, verdict
from omnitable.ops.user_files import Files, block_lists, entries


class BlockedWords:
    """How often a text uses a listed word or phrase, and the first that it uses."""

    operator_version = 1

    def __init__(self, paths: list[str]) -> None:
        import numpy as np
        import pyarrow as pa

        from omnitable.ops.kernels.phrases import Phrases, split
        from omnitable.ops.kernels.spans import unpack

        listed = pa.concat_arrays(list(entries(paths)))
        units = split(unpack(listed), punctuation=True)
        lengths = np.diff(units.offsets)
        self._entries = listed.filter(lengths > 0)
        self._phrases = Phrases(units, units.offsets[:-1][lengths > 0], lengths[lengths > 0], punctuation=True)

    def __call__(self, text: Any) -> dict[str, Any]:
        import numpy as np

        from omnitable.model.types import scatter

        hits = self._phrases.find(text)
        rows, firsts = np.unique(hits.rows, return_index=True)
        return {
            "count": np.bincount(hits.rows, minlength=len(text)),
            "match": scatter(self._entries.take(hits.phrases[firsts]), rows, len(text)),
        }


def word_blocklist(
    column: str = "text",
    *,
    against: Files,
    name: str = "word_blocklist",
    where: str | None = None,
    max_count: Limit = 0,
) -> list[Feature]:
    """`NAME_count` and `NAME_match`, with `NAME_reason` and `NAME_ok`. Whole words match, in any letter case."""
    paths = block_lists("word_blocklist", against)
    signals = feature(
        BlockedWords,
        name=f"{name}_signals",
        batch=True,
        inputs=[column],
        args={"paths": paths},
        files=paths,
        returns={"count": int, "match": str},
        prefix=f"{name}_",
        where=where,
    )
    return [signals, *verdict(name, [Rule("blocked_word", "count", ">", max_count)], where)]
