import pyarrow as pa
import pyarrow.dataset
import pytest

ROWS = [{"text": f"row {n}", "lang": lang, "year": "007"} for lang in (None, "a b/c", "en") for n in range(30)]


@pytest.mark.parametrize("format", ["parquet", "arrow", "csv"])
def test_a_partitioned_folder_gives_back_the_rows_that_were_written(ingest, jsonl, tmp_path, any_size, format):
    pa.dataset.write_dataset(
        pa.Table.from_pylist(ROWS),
        tmp_path / "set",
        format=format,
        partitioning=["lang", "year"],
        partitioning_flavor="hive",
        preserve_order=True,
    )
    done = ingest(tmp_path / "set")
    assert (done.rows, done.ids) == (ROWS, ingest(jsonl(ROWS)).ids)


@pytest.mark.parametrize(("own", "stored"), [("fr", "fr"), (5, "5")])
def test_a_record_keeps_its_own_value(ingest, jsonl, save, tmp_path, any_size, own, stored):
    save("set/lang=en/_SUCCESS", "")
    jsonl([{"n": n, "lang": own if n % 2 else None} for n in range(40)], "set/lang=en/a.jsonl")
    assert ingest(tmp_path / "set").table["lang"].to_pylist() == ["en", stored] * 20


def test_documents_and_folders_above_the_source_give_no_column(ingest, save, tmp_path):
    assert ingest(save("run=1/a=b.jsonl", '{"n": 1}\n').parent).rows == [{"n": 1}]
    save("docs/lang=en/a.txt", "hi")
    assert ingest(tmp_path / "docs").rows == [{"path": "lang=en/a.txt", "text": "hi"}]
