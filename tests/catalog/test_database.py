import shutil
import sqlite3
from pathlib import Path

import pytest
from helpers import column

import omnitable as ot
from omnitable.catalog import database, schema


def test_a_copied_workspace_opens(ws, numbers, tmp_path):
    numbers(range(3))
    ws.close()
    with ot.connect(shutil.copytree(ws.path, tmp_path / "copy 100%?")) as copy:
        shutil.rmtree(ws.path)
        assert column(copy, "SELECT n FROM t") == [0, 1, 2]


def test_reading_creates_no_workspace(ws, cli):
    for words in (["status"], ["sql", "SELECT 1"], ["backfill", "t"], ["verify"]):
        assert "no workspace" in cli(*words, status=1).err
    assert not Path(ws.path).exists()


@pytest.mark.damages_workspace
def test_a_newer_format_is_refused(ws, numbers):
    numbers(range(1))
    with sqlite3.connect(ws.path + "/catalog.db") as catalog:
        catalog.execute("UPDATE workspace SET format_version = format_version + 1")
    with pytest.raises(ot.OmniTableError, match="Upgrade OmniTable"):
        ot.connect(ws.path).tables()


@pytest.mark.damages_workspace
def test_a_file_that_is_no_catalog_is_named(ws, cli):
    Path(ws.path).mkdir()
    Path(ws.path, "catalog.db").write_text("nonsense" * 100)
    assert "catalog.db failed" in cli("status", status=1).err


@pytest.mark.parametrize("fails", [False, True])
def test_an_older_format_is_migrated_all_or_nothing(ws, numbers, tmp_path, monkeypatch, fails):
    numbers(range(2))
    ws.close()
    now = schema.FORMAT_VERSION
    scripts = shutil.copytree(database.MIGRATIONS, tmp_path / "migrations")
    (scripts / "versions" / "next.py").write_text(
        f"from alembic import op\nrevision, down_revision = 'format_{now + 1}', 'format_{now}'\n"
        f"def upgrade():\n    op.execute('CREATE TABLE added (x)')\n"
        f"    op.execute('SELECT {'nonsense' if fails else 1}')\n"
    )
    monkeypatch.setattr(database, "MIGRATIONS", str(scripts))
    monkeypatch.setattr(schema, "FORMAT_VERSION", now + 1)
    if fails:
        with pytest.raises(ot.OmniTableError, match="nonsense"):
            ws.tables()
        monkeypatch.undo()
    assert column(ws, "SELECT n FROM t") == [0, 1]
    catalog = sqlite3.connect(ws.path + "/catalog.db")
    assert catalog.execute("SELECT format_version FROM workspace").fetchone() == (now + (not fails),)
    assert catalog.execute("SELECT count(*) FROM sqlite_master WHERE name = 'added'").fetchone() == (not fails,)
