"""What is refused, and what the messages say."""

import os

import pytest
from helpers import column

from omnitable.model.errors import OmniTableError, QueryError, UsageError


@pytest.fixture
def web(ws, jsonl):
    ws.table("web").ingest(jsonl([{"language": "en", "n": 1, "meta": {"site": "x"}}]))


def test_statements_that_write_are_refused(ws, web, tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    for statement in [
        "DELETE FROM web",
        "CREATE TABLE t AS SELECT 1",
        "CREATE TABLE t AS PIVOT web ON n USING count(*)",
        "COPY web TO 'out.csv'",
        "COPY (PIVOT web ON n USING count(*)) TO 'out.csv'",
        "WITH c AS (COPY (SELECT 1) TO 'out.csv' (RETURN_FILES)) FROM c",
        "WITH c AS (COPY (SELECT 1) TO 'out.csv' (RETURN_FILES)) PIVOT c ON Count USING count(*)",
        "ATTACH 'new.db'",
        "EXPORT DATABASE 'dump'",
        "SET threads = 1",
        "PRAGMA enable_profiling",
        "CALL checkpoint()",
        "FROM checkpoint()",
        "FROM enable_logging(storage = 'file', storage_path = 'log')",
        "FROM system.main.\"ENABLE_PROFILING\" /* here */ (save_location = 'p.json')",
        "FROM query('FROM enable_logging(storage = ''file'', storage_path = ''log'')')",
        "FROM query($$WITH c AS (COPY (SELECT 1) TO 'out.csv' (RETURN_FILES)) FROM c$$)",
        "FROM query('FROM enable_' || 'logging()')",
        "FROM query(E'FROM checkpoint()')",
        "FROM json_execute_serialized_sql(json_serialize_sql('FROM checkpoint()'))",
    ]:
        with pytest.raises(QueryError, match="read-only"):
            ws.sql(statement)
            pytest.fail(statement)
    assert os.listdir(folder) == []


def test_words_that_only_look_like_writing_are_fine(ws, web):
    assert column(ws, "SELECT 'checkpoint()' AS \"delete\" FROM web AS checkpoint -- COPY") == ["checkpoint()"]
    assert column(ws, "WITH query(a) AS (SELECT 1) FROM query") == [1]
    assert column(ws, "FROM web AS checkpoint(a) SELECT n") == [1]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT langauge FROM web", "Table 'web' has no column 'langauge'. Did you mean 'language'?"),
        ("SELECT w.langauge FROM web w", "Did you mean 'language'?"),
        ("SELECT n FROM web WHERE langauge = 'en'", "Did you mean 'language'?"),
        ("SELECT * EXCLUDE (langauge) FROM web", "Did you mean 'language'?"),
        ("SELECT 1 FROM web a JOIN web b USING (langauge)", "Did you mean 'language'?"),
        ("SELECT totl FROM (SELECT sum(n) AS total FROM web)", "Did you mean 'total'?"),
        ("SELECT meta.sit FROM web", "site"),
        ("FROM wbe", "no table 'wbe'. Did you mean 'web'?"),
        ("FROM sys.batchs", "Did you mean 'sys.batches'?"),
        ("SELECT 1; SELECT 2", "one query at a time"),
        ("-- nothing", "empty"),
        ("SELEC 1", "syntax error"),
        ("EXPLAIN FROM web", "--explain"),
        ("SELECT language::INT FROM web", "Could not convert"),
        ("SELECT $a FROM web", "parameter"),
    ],
)
def test_messages(cli, web, query, message):
    assert message in cli("sql", query, status=1).err


def test_parameters_stay_text(ws, cli, web):
    hostile = "x'); DROP TABLE web; --"
    query = "SELECT $text AS t FROM web WHERE n >= $least AND language <> $text"
    assert cli("sql", query, "--param", f"text={hostile}", "--param", "least=1", "--json").rows == [{"t": hostile}]
    assert cli("sql", "SELECT n FROM web WHERE language = ?", "--param", "1=en", "--json").rows == [{"n": 1}]
    with pytest.raises(UsageError, match="list or a dict"):
        ws.sql("SELECT ?", "en")
    with pytest.raises(OmniTableError):
        ws.sql("SELECT n FROM web WHERE n = ?", [object()])


def test_tables_and_system_tables_can_be_listed(ws, web):
    assert column(ws, "SHOW TABLES") == ["web"]
    assert column(ws, "SELECT table_name FROM sys.batches") == ["web"]
    assert column(ws, "SELECT 1 AS sys") == [1]
