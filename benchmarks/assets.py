"""The cost of an edit: one threshold on 1 GB, and a catalog of 200 features, 800 columns and 200 batches."""

import json

import omnitable as ot
from benchmarks.harness import GB, MB, Context, Run, print_table

FEATURES, BATCHES = 200, 200


def run(context: Context) -> None:
    if context.wants("threshold"):
        threshold(context)
    if context.wants("catalog"):
        large_catalog(context)


def threshold(context: Context) -> None:
    corpus, workspace = context.corpus(1 * GB), context.fresh("ws")
    context.omnitable(workspace, "ingest", "web", corpus.folder)
    context.omnitable(workspace, "register", "web", "--recipe", "web")
    context.omnitable(workspace, "backfill", "web", "rules_ok")
    runs, reads = [], []
    for words in range(51, 51 + context.repeats):
        edit = context.omnitable(workspace, "register", "web", "--recipe", "web", "--set", f"min_words={words}")
        catch_up = context.omnitable(workspace, "backfill", "web", "rules_ok", "--json")
        reads = catch_up.json()["reads"]
        assert "rules_ok" in catch_up.json()["computed"] and not {"text", "clean_text"} & set(reads)
        runs.append(Run.total([edit, catch_up]))
    middle = Run.median(runs)
    print_table(
        f"A new Gopher threshold on {corpus.size / MB:,.0f} MB: register and backfill, as whole processes.",
        ["seconds", "MB read, Python's modules included", "columns read, none of them text"],
        [[middle.seconds, middle.bytes_read / MB, len(reads)]],
    )


def four_columns(value: int) -> dict[str, int]:
    return dict.fromkeys("abcd", value + 1)


def large_catalog(context: Context) -> None:
    """Each batch is backfilled as it arrives. Every feature but the first twenty reads an earlier one."""
    count, workspace = round(FEATURES * min(1, context.scale)), context.fresh("ws")
    returns = dict.fromkeys("abcd", int)
    features = [
        ot.feature(
            four_columns, name=f"f{n}", prefix=f"f{n}_", returns=returns, inputs=["n" if n < 20 else f"f{n - 20}_a"]
        )
        for n in range(count)
    ]
    with ot.connect(workspace) as ws:
        table = ws.table("t")
        for batch in range(round(BATCHES * min(1, context.scale))):
            source = context.scratch / f"batch{batch}.jsonl"
            source.write_text("".join(json.dumps({"n": batch * 50 + row}) + "\n" for row in range(50)))
            table.ingest(source)
            if not batch:
                table.register(features)
            table.backfill(workers=1)
        table.register(
            ot.sql_feature("extra", "f0_a + 1"),
            ot.feature(features[0], name="f0", prefix="f0_", returns=returns, inputs=["n"], where="n > 0"),
        )
        status = table.status()
    seconds = context.medians(
        {
            "status": lambda: context.omnitable(workspace, "status", "t"),
            "backfill --dry-run": lambda: context.omnitable(workspace, "backfill", "t", "--dry-run"),
        }
    )
    print_table(
        f"{len(status.features)} features, {len(status.columns)} columns, {len(status.batches)} batches, one edit.",
        ["whole process", "seconds"],
        [list(item) for item in seconds.items()],
    )
