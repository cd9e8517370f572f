"""An SQLite file of a known schema, with one durable writer and readers that leave no trace."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from fedquorum.errors import DamageError, FedquorumError, InputError, RunError

_SCHEMA_QUERY = "SELECT type, name, sql FROM sqlite_master ORDER BY name"
_MACHINE_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)


class Database:
    def __init__(self, path: Path | None, schema: str, *, read_only: bool) -> None:
        self.name = str(path or "a temporary store")
        # SQLite keeps its log beside the file itself, not beside a link to it.
        self._path = path = path and path.resolve()
        self._schema, self._read_only = schema, read_only
        self._resting: tuple[int, int] | None = None
        if path and path.is_dir():
            raise InputError(f"cannot open {self.name}: it is a folder")
        with self._explained():
            if path is None:
                # SQLite moves it to disk once it outgrows the cache, and never waits for that disk.
                self._connection = _connect("")
                self._connection.executescript(schema)
            elif read_only:
                self._open_reader(path)
            else:
                self._open_writer(path)

    def rows[Row](self, kind: type[Row], query: str, values: Sequence[object] = ()) -> list[Row]:
        """The query's rows, checked to be of `kind`: SQLite lets any column hold anything."""
        with self._explained():
            if self._resting and self._path and self._resting != _resting_stamp(self._path):
                self._connection.close()
                self._open_reader(self._path)
            found = self._connection.execute(query, values).fetchall()
            return msgspec.convert(found, list[kind], builtin_types=(bytes,))  # type: ignore[valid-type]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of the writes are on the disk when this ends, or none is."""
        with self._explained(), self._connection:
            yield self._connection

    def close(self) -> None:
        with self._explained(), closing(self._connection):
            if not self._read_only:
                # An open reader keeps the log from being removed; the file is complete anyway.
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._read_only = True  # So that closing again does nothing.

    def _open_writer(self, path: Path) -> None:
        if not path.exists():
            # Renamed into place, so that neither a reader nor a restart meets half a schema.
            draft = _beside(path, ".new")
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.unlink(missing_ok=True)
            with closing(_connect(draft.as_uri())) as connection:
                connection.executescript(f"BEGIN; {self._schema} COMMIT;")
            draft.replace(path)
        self._open(path, "mode=rw")
        self._connection.execute("PRAGMA journal_mode = WAL")
        self._connection.execute("PRAGMA synchronous = FULL")
        # The first read makes the log's shared index, by which readers know of a writer.
        self._connection.execute(_SCHEMA_QUERY).fetchall()

    def _open_reader(self, path: Path) -> None:
        # A plain read-only open creates or repairs the log's index. None of these three does.
        self._resting = _resting_stamp(path)
        if self._resting is None:
            try:
                self._open(path, "mode=ro&readonly_shm=1")
            except sqlite3.OperationalError:
                if _resting_stamp(path) is None:
                    raise
                self._open_reader(path)  # The writer closed just now.
        elif (log := _beside(path, "-wal")).exists() and log.stat().st_size:
            self._open(path, "mode=ro&vfs=unix-none", "PRAGMA locking_mode = EXCLUSIVE")
        else:
            self._open(path, "immutable=1")

    def _open(self, path: Path, options: str, pragma: str = "") -> None:
        self._connection = _connect(f"{path.as_uri()}?{options}")
        try:
            self._connection.execute(pragma)
            with closing(sqlite3.connect(":memory:")) as model:
                expected = model.executescript(self._schema).execute(_SCHEMA_QUERY).fetchall()
            if self._connection.execute(_SCHEMA_QUERY).fetchall() != expected:
                raise DamageError(f"{self.name} is not a chain store of this version of fedquorum")
        except BaseException:
            self._connection.close()
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise
        except (sqlite3.Error, msgspec.ValidationError, UnicodeDecodeError) as error:
            raise self._explanation(error) from None
        except OSError as error:
            kind = InputError if self._read_only else RunError
            raise kind(f"cannot open {self.name}: {error.strerror}") from None

    def _explanation(self, error: Exception) -> FedquorumError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _MACHINE_FAULTS:
            return RunError(f"cannot use {self.name}: {error}")
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            return InputError(f"cannot use {self.name}: {error}")
        return DamageError(f"{self.name} is damaged or no chain store: {error}")


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
    connection.execute("PRAGMA trusted_schema = OFF")
    connection.execute("PRAGMA cell_size_check = ON")
    return connection


def _beside(path: Path, suffix: str) -> Path:
    return Path(f"{path}{suffix}")


def _resting_stamp(path: Path) -> tuple[int, int] | None:
    """The file's time and size, or None if it has a writer or lost one in a crash."""
    status = path.stat()
    return None if _beside(path, "-shm").exists() else (status.st_mtime_ns, status.st_size)
