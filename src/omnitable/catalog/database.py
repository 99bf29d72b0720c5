"""Opening the catalog, and its read and write transactions."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from omnitable.catalog import schema
from omnitable.model import names
from omnitable.model.errors import NotFoundError, StorageError
from omnitable.model.state import TableState

FILE_NAME = "catalog.db"
LOCK_WAIT_SECONDS = 600
MIGRATIONS = os.path.join(os.path.dirname(__file__), "migrations")


class Catalog:
    """The SQL database of one workspace. Nothing is created until the first write."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.path = os.path.join(root, FILE_NAME)
        #: The newest state read of each table, which stays right until that table's next commit.
        self.states: dict[int, TableState] = {}
        #: The last snapshot whose tables were listed, and those tables.
        self.directory: tuple[int, dict[str, Any]] = (-1, {})
        self._engine: sa.Engine | None = None
        self._opening = threading.Lock()

    def exists(self) -> bool:
        return self._engine is not None or os.path.exists(self.path)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Entries are filtered by snapshot and never change, so a reader needs no transaction."""
        if not self.exists():
            example = names.command(self.root, "ingest", "TABLE", "FILE")
            raise NotFoundError(f"There is no workspace at {self.root}. The first ingest creates it: {example}")
        with self._errors(), self._open().connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that holds the one write lock from its start."""
        with self._errors(), _locked(self._open()) as connection:
            yield connection

    def newest_snapshot(self) -> int:
        """Asked through the bare driver, since every lookup does it and SQLAlchemy would cost more than the rest."""
        query = "SELECT coalesce(max(id), 0) FROM snapshots"
        if (engine := self._engine) is not None:
            with suppress(sqlite3.Error), closing(engine.raw_connection()) as bare, closing(bare.cursor()) as cursor:
                cursor.execute(query)
                return int(cursor.fetchall()[0][0])
        with self.read() as connection:  # Opens the catalog, or words its failure.
            return int(connection.exec_driver_sql(query).scalar_one())

    def integrity_problems(self) -> list[str]:
        with self.read() as connection:
            return [line for line in connection.exec_driver_sql("PRAGMA integrity_check").scalars() if line != "ok"]

    def close(self) -> None:
        if self._engine is not None:
            self._engine.dispose()
        self._engine = None
        self.states.clear()
        self.directory = (-1, {})

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise StorageError(
                f"The catalog {self.path} failed: {error.orig}. Mend the cause and run the command again."
            ) from error

    def _open(self) -> sa.Engine:
        with self._opening:
            if self._engine is None:
                if not os.path.exists(self.path):
                    self._create()
                engine = _engine(self.path)
                self._check_format(engine)
                self._engine = engine
            return self._engine

    def _create(self) -> None:
        # Built aside and moved into place, so that no process ever opens half a catalog.
        os.makedirs(self.root, exist_ok=True)
        draft = f"{self.path}.{os.urandom(4).hex()}.partial"
        engine = _engine(draft)
        try:
            with _locked(engine) as connection:
                schema.metadata.create_all(connection, checkfirst=False)
                connection.execute(schema.workspace.insert().values(format_version=schema.FORMAT_VERSION))
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            engine.dispose()
            with _folder_lock(self.root):
                if not os.path.exists(self.path):
                    os.rename(draft, self.path)
        finally:
            if os.path.exists(draft):
                os.unlink(draft)

    def _check_format(self, engine: sa.Engine) -> None:
        with engine.connect() as connection:
            found = connection.execute(sa.select(schema.workspace.c.format_version)).scalar_one()
        if found > schema.FORMAT_VERSION:
            raise StorageError(
                f"The workspace {self.root} has format {found}, and this OmniTable reads up to format "
                f"{schema.FORMAT_VERSION}. Upgrade OmniTable."
            )
        if found < schema.FORMAT_VERSION:
            with _locked(engine) as connection:
                _migrate(connection)


def _migrate(connection: sa.Connection) -> None:
    """Bring a catalog to the newest format, inside the caller's transaction. Revision `format_N` makes format N."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", MIGRATIONS.replace("%", "%%"))
    found = connection.execute(sa.select(schema.workspace.c.format_version)).scalar_one()
    command.stamp(config, f"format_{found}")
    command.upgrade(config, f"format_{schema.FORMAT_VERSION}")
    connection.execute(schema.workspace.update().values(format_version=schema.FORMAT_VERSION))


def _engine(path: str) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=path),
        connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None, "check_same_thread": False},
        max_overflow=-1,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous = FULL")

    return engine


@contextmanager
def _locked(engine: sa.Engine) -> Iterator[sa.Connection]:
    with engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield connection


@contextmanager
def _folder_lock(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
