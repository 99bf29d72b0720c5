from helpers import count, files_of

import omnitable as ot


@ot.feature
def base(n: int) -> int:
    count("base", n)
    return n + 1


def test_a_preview_runs_on_a_spread_sample_and_stores_nothing(ws, numbers, code, calls, cli):
    table = numbers(range(50), range(50, 100))
    table.register(base)
    table.backfill(batch="from0")
    calls.take()
    code("10", "factor.txt")
    path = code("""
        from pathlib import Path
        import omnitable as ot
        FACTOR = Path(__file__).with_name("factor.txt")

        @ot.feature(files=[FACTOR])
        def scaled(base: int) -> int:
            return base * int(FACTOR.read_text()) // (base != 26)
    """)
    ws.close()
    before = files_of(ws.path)
    report = cli("preview", "t", path, "--rows", 4, "--json").json
    assert [(row["base"], row["scaled"]) for row in report["rows"]] == [(1, 10), (26, None), (51, 510), (76, 760)]
    assert [error["_ai_unique_id_"] for error in report["errors"]] == [report["rows"][1]["_ai_unique_id_"]]
    assert calls.take() == {"base": ["50", "75"]}  # Stored values serve where there are some.
    assert "ZeroDivisionError" in cli("preview", "t", path, "--rows", 4).out
    assert files_of(ws.path) == before


def test_an_edit_is_previewed_without_making_anything_stale(numbers, calls):
    table = numbers(range(2))
    table.register(base)
    table.backfill()
    assert table.preview(ot.sql_feature("base", "n - 1")).rows["base"].to_pylist() == [-1, 0]
    assert [(feature.version, feature.state) for feature in table.features()] == [(1, "ready")]
