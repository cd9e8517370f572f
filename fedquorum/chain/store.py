"""A node's copy of the chain: certified blocks, the EVM's state and logs, and a journal."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Self

from fedquorum.chain.blocks import Block, Certified
from fedquorum.chain.database import Database
from fedquorum.chain.execution import Execution
from fedquorum.chain.spec import ChainSpec
from fedquorum.contracts.bindings import Log
from fedquorum.errors import DamageError, InputError, RuleError

# Every event of the ledger has its signature, then the round, then perhaps the device.
_TOPICS = 3
_SCHEMA = """
CREATE TABLE blocks (height INTEGER PRIMARY KEY, certified BLOB NOT NULL);
CREATE TABLE journal (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE headers (
    height INTEGER PRIMARY KEY,
    block_hash BLOB NOT NULL UNIQUE,
    transaction_hash BLOB NOT NULL UNIQUE,
    header BLOB NOT NULL
);
CREATE TABLE state (hash BLOB PRIMARY KEY, node BLOB NOT NULL);
CREATE TABLE logs (
    height INTEGER, position INTEGER, address BLOB NOT NULL, data BLOB NOT NULL,
    topic0 BLOB, topic1 BLOB, topic2 BLOB,
    PRIMARY KEY (height, position)
) WITHOUT ROWID;
CREATE INDEX logs_by_topic0 ON logs (topic0);
CREATE INDEX logs_by_topic1 ON logs (topic1);
CREATE INDEX logs_by_topic2 ON logs (topic2);
"""
_Topic = bytes | None


class Store:
    """For one thread at a time. Other threads and processes open their own, read-only.

    A process that both writes and reads a file opens the writer first: SQLite shares a file's
    index within a process, and a reader would have mapped it read-only.
    """

    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        self._database = Database(path, _SCHEMA, read_only=read_only)
        self.path, self.name = path, self._database.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    @property
    def height(self) -> int:
        return self._database.rows(tuple[int], "SELECT ifnull(max(height), 0) FROM blocks")[0][0]

    def head(self) -> Block | None:
        return self.block(height).block if (height := self.height) else None

    def epoch(self, known: ChainSpec) -> ChainSpec:
        """That of the next block. Any epoch of the run may be `known`."""
        head = self.head()
        try:
            return known.at(head.height + 1 if head else 1).through(head, self.block)
        except RuleError as error:
            raise DamageError(f"{self.name} is damaged: {error}") from None

    @property
    def executed(self) -> int:
        """The last block that is stored with its execution."""
        return self._database.rows(tuple[int], "SELECT ifnull(max(height), 0) FROM headers")[0][0]

    def encoded_block(self, height: int) -> bytes:
        content = self._bytes("SELECT certified FROM blocks WHERE height = ?", height)
        if content is None:
            raise DamageError(f"{self.name} holds no block {height}")
        return content

    def block(self, height: int) -> Certified:
        try:
            return Certified.from_bytes(self.encoded_block(height))
        except RuleError as error:
            raise DamageError(f"block {height} of {self.name} is damaged: {error}") from None

    def blocks(self, first: int = 1) -> Iterator[Certified]:
        """The blocks from `first` on, with those that are appended meanwhile."""
        for height in count(first):
            if height > self.height:
                return
            yield self.block(height)

    def append(self, certified: Certified, execution: Execution | None) -> None:
        """Store the next block, all or nothing. A device that runs no EVM has no execution."""
        height = certified.block.height
        if height != self.height + 1:
            raise RuleError(f"block {height} does not follow block {self.height} of {self.name}")
        with self._database.transaction() as writer:
            writer.execute("INSERT INTO blocks VALUES (?, ?)", (height, certified.to_bytes()))
            if execution:
                _write_execution(writer, certified.block, execution)

    def add_execution(self, block: Block, execution: Execution) -> None:
        """For a device that becomes a validator."""
        with self._database.transaction() as writer:
            _write_execution(writer, block, execution)

    def save(self, name: str, value: bytes) -> None:
        """Put a value in the journal. It is on the disk when this returns."""
        with self._database.transaction() as writer:
            writer.execute("INSERT OR REPLACE INTO journal VALUES (?, ?)", (name, value))

    def load(self, name: str) -> bytes | None:
        return self._bytes("SELECT value FROM journal WHERE name = ?", name)

    def header(self, height: int) -> bytes | None:
        """The EVM block's header as RLP; None where the block was stored without execution."""
        return self._bytes("SELECT header FROM headers WHERE height = ?", height)

    def evm_hashes(self, height: int) -> tuple[bytes, bytes]:
        """The hashes of the EVM block and of its transaction."""
        query = "SELECT block_hash, transaction_hash FROM headers WHERE height = ?"
        rows = self._database.rows(tuple[bytes, bytes], query, (height,))
        if not rows:
            raise InputError(f"{self.name} holds no EVM block {height}")
        return rows[0]

    def state_node(self, node_hash: bytes) -> bytes | None:
        return self._bytes("SELECT node FROM state WHERE hash = ?", node_hash)

    def height_of_block(self, evm_hash: bytes) -> int | None:
        return self._height_where("block_hash", evm_hash)

    def height_of_transaction(self, transaction_hash: bytes) -> int | None:
        return self._height_where("transaction_hash", transaction_hash)

    def logs(
        self,
        *,
        first: int = 1,
        last: int | None = None,
        addresses: Sequence[bytes] = (),
        topics: Sequence[Sequence[bytes]] = (),
        limit: int | None = None,
    ) -> list[Log]:
        """The logs of blocks `first` to `last`, in order.

        `topics` holds the values that are wanted at each place; an empty place, like no
        addresses, matches any. As in Ethereum, a log needs a topic at every place given.
        """
        if len(topics) > _TOPICS:
            return []
        conditions = ["height BETWEEN ? AND ?"]
        values: list[object] = [first, self.height if last is None else last]
        if topics:
            conditions.append(f"+topic{len(topics) - 1} IS NOT NULL")
        columns = {"address": addresses} | {f"topic{i}": each for i, each in enumerate(topics)}
        index = ""
        for column, wanted in columns.items():
            if wanted:
                conditions.append(f"{column} IN ({', '.join('?' * len(wanted))})")
                values += wanted
                # Later topics are rarer, which SQLite cannot know without statistics.
                index = "" if column == "address" else f"INDEXED BY logs_by_{column}"
        rows = self._database.rows(
            tuple[int, int, bytes, bytes, _Topic, _Topic, _Topic],
            f"SELECT * FROM logs {index} WHERE {' AND '.join(conditions)} "
            "ORDER BY height, position LIMIT ?",
            [*values, -1 if limit is None else limit],
        )
        return [Log(row[0], row[1], row[2], tuple(filter(None, row[4:])), row[3]) for row in rows]

    def check(self, genesis_hash: str) -> None:
        """Raise `DamageError` unless the file is sound, and each block links to the one before."""
        if (found := self._database.rows(tuple[str], "PRAGMA integrity_check(1)")) != [("ok",)]:
            raise DamageError(f"{self.name} is damaged: {found[0][0].splitlines()[-1]}")
        parent = genesis_hash
        for height, certified in enumerate(self.blocks(), 1):
            if certified.block.parent != parent:
                raise DamageError(f"block {height} of {self.name} does not follow the one before")
            parent = certified.block.digest

    def has_strays(self) -> bool:
        """Whether it holds logs or EVM headers at a height that has no block of the chain."""
        stray = "height NOT IN (SELECT height FROM blocks WHERE height > 0)"
        query = f"SELECT 1 FROM logs WHERE {stray} UNION SELECT 1 FROM headers WHERE {stray}"
        return bool(self._database.rows(tuple[int], query))

    def _bytes(self, query: str, key: object) -> bytes | None:
        rows = self._database.rows(tuple[bytes], query, (key,))
        return rows[0][0] if rows else None

    def _height_where(self, column: str, value: bytes) -> int | None:
        query = f"SELECT height FROM headers WHERE {column} = ?"
        rows = self._database.rows(tuple[int], query, (value,))
        return rows[0][0] if rows else None


def _write_execution(writer: sqlite3.Connection, block: Block, execution: Execution) -> None:
    if execution.block_hash != block.evm_hash:
        raise RuleError(f"block {block.height} names another EVM block than the one executed")
    hashes = (bytes.fromhex(execution.block_hash), execution.transaction_hash)
    writer.execute(
        "INSERT INTO headers VALUES (?, ?, ?, ?)", (block.height, *hashes, execution.header)
    )
    writer.executemany("INSERT OR IGNORE INTO state VALUES (?, ?)", execution.writes.items())
    writer.executemany(
        "INSERT INTO logs VALUES (?, ?, ?, ?, ?, ?, ?)", map(_log_row, execution.logs)
    )


def _log_row(log: Log) -> tuple[object, ...]:
    padding = (None,) * (_TOPICS - len(log.topics))
    return (log.height, log.position, log.address, log.data, *log.topics, *padding)
