from helpers import column

import omnitable as ot


def test_a_file_sees_the_source_columns_of_its_table(ws, jsonl, code):
    file = code("""
        import omnitable as ot

        @ot.feature(inputs=ot.source_columns())
        def joined(*cells: str | None) -> str:
            return "".join(filter(None, cells))
    """)
    table = ws.table("t")
    table.ingest(jsonl([{"A": "a", "b": "b"}, {"b": "c"}]))
    table.register(file)
    assert [feature.outcome for feature in table.register(file).features] == ["unchanged"]
    table.backfill()
    assert column(ws, "SELECT joined FROM t") == ["ab", "c"]
    assert ot.source_columns() == ()
