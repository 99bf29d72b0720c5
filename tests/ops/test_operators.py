import os
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column

import omnitable as ot
from omnitable import ops

OPERATORS = [ops.gopher_repetition, ops.gopher_quality, ops.c4, ops.fineweb]


def test_operators_take_a_name_and_a_condition(ws, jsonl):
    table = ws.table("t")
    table.ingest(jsonl([{"body": "One short line here.", "n": n} for n in (0, 1)]))
    table.register([operator("body", name=f"r{n}", where="n = 1") for n, operator in enumerate(OPERATORS)])
    table.backfill()
    outside, inside = ws.sql("SELECT COLUMNS('^r[0-9]_') FROM t").to_arrow().to_pylist()
    assert set(outside.values()) == {None}
    assert [inside[f"r{n}_reason"] for n in range(4)] == [
        "top_2gram",
        "too_few_words",
        "too_few_sentences",
        "short_lines",
    ]
    assert (inside["r1_words"], inside["r2_clean_text"], inside["r3_ok"]) == (4, "One short line here.", False)


def test_what_is_not_text_fails_its_own_cell_with_the_reason(ws, tmp_path):
    path, entries = tmp_path / "rows.parquet", tmp_path / "list.txt"
    pq.write_table(pa.table({"raw": [b"al@example.org", b"\xff al@example.org"], "n": [1, None]}), path)
    entries.write_text("example.org")
    operators = [
        ops.pii,
        ops.secrets,
        ops.code_license,
        partial(ops.code_language, path=None),
        partial(ops.generated_code, path=None),
        partial(ops.starcoder, language=None),
        partial(ops.url_blocklist, against=entries),
        partial(ops.word_blocklist, against=entries),
    ]
    table = ws.table("t")
    table.ingest(path)
    table.register([operator(c, name=f"{c}{n}") for n, operator in enumerate(operators) for c in ("raw", "n")])
    table.backfill(workers=1)
    assert column(ws, "SELECT raw0_masked_text FROM t") == ["<EMAIL>", None]
    assert Counter(column(ws, "SELECT regexp_extract(message, 'holds [^.]*') FROM sys.errors")) == {
        "holds int64, not text": len(operators) + 2,  # Two are also called on NULL.
        "holds bytes that are not UTF-8": len(operators),
    }


def test_a_value_at_the_limit_passes(ws, jsonl):
    table = ws.table("t")
    table.ingest(jsonl([{"text": "the " * (8 - extra) + "of#" * (1 + extra)} for extra in (0, 1)]))
    table.register(ops.gopher_quality(min_words=None, min_mean_word_length=None))
    table.backfill()
    assert column(ws, "SELECT gopher_quality_hashes FROM t")[0] == 0.1
    assert column(ws, "SELECT gopher_quality_reason FROM t") == [None, "hashes"]


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ops.gopher_quality(min_words="1 OR true"),
        lambda: ops.gopher_repetition(max_top_2gram=float("nan")),
        lambda: ops.c4(min_line_words=2.5),
        lambda: ops.c4(drop_lorem_ipsum="no"),
        lambda: ops.fineweb(short_line_length=None),
        lambda: ops.near_duplicate(("text", "extracted_text")),
        lambda: ops.secrets(None),
        lambda: ops.language_in(None),
        lambda: ops.pii(kinds=None),
        lambda: ops.contamination(against=__file__, field=None),
        lambda: ops.messages(["question", "answer"]),
    ],
)
def test_a_setting_of_the_wrong_kind_is_refused(declare):
    with pytest.raises(ot.OmniTableError, match="not"):
        declare()


def test_kernels_are_cached_elsewhere_when_the_package_is_read_only(tmp_path):
    # Root may write anywhere, so a file where the cache folder should be stands in for a read-only folder.
    program = "import omnitable.ops.kernels.words as w; w.hash_words(['a']); print(len(w._hash_each.stats.cache_hits))"
    kernels = tmp_path / "omnitable" / "ops" / "kernels"
    shutil.copytree(os.path.dirname(ot.__file__), tmp_path / "omnitable", ignore=shutil.ignore_patterns("__pycache__"))
    (kernels / "__pycache__").touch()
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}

    def hits():
        return int(subprocess.check_output([sys.executable, "-c", program], env=env | {"HOME": str(tmp_path)}))

    assert [hits(), hits()] == [0, 1]
    with open(kernels / "spans.py", "a") as helper_file:
        helper_file.write("# An edit to a helper must not leave its callers' old code in use.\n")
    assert hits() == 0
