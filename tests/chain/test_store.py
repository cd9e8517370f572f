import dataclasses
import hashlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from itertools import product
from pathlib import Path

import pytest

from fedquorum.chain.store import Store
from fedquorum.contracts.bindings import DEVICE_SETTLED, LEDGER, MEMBERSHIP, word
from fedquorum.errors import InputError, RuleError, RunError
from tests.support.chain import LedgerChain

WRITER = """
import sys
from pathlib import Path
from fedquorum.chain.store import Store

with Store(Path(sys.argv[1])) as store:
    for line in sys.stdin:
        store.save("vote", line.strip().encode())
        print("saved", flush=True)
"""


@pytest.fixture(scope="module")
def history():
    chain, history = LedgerChain(), []
    for _ in range(6):
        history.append(chain.next_block())
        chain.store.append(*history[-1])
    return history


def filled(path, history):
    store = Store(path)
    for certified, execution in history:
        store.append(certified, execution)
    return store


@pytest.fixture
def path(tmp_path, history):
    """A closed store, under a name that a URI must escape."""
    path = tmp_path / "run #1 100% é?" / "chain.db"
    filled(path, history).close()
    return path


def snapshot(folder):
    return {
        file.name: (hashlib.sha256(file.read_bytes()).digest(), file.stat().st_mtime_ns)
        for file in folder.iterdir()
    }


@contextmanager
def writer_process(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes) as process:

        def save(value):
            print(value, file=process.stdin, flush=True)
            assert process.stdout.readline() == "saved\n"

        yield process, save


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed")
    with writer_process(folder / "chain.db") as (process, save):
        save("last")
        process.send_signal(signal.SIGKILL)
    assert (folder / "chain.db-wal").stat().st_size > 0
    return folder


@contextmanager
def without_write_access(folder):
    for file in folder.iterdir():
        file.chmod(0o444)
    folder.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Permissions do not bind root.
    try:
        assert not os.access(folder, os.W_OK, effective_ids=True)
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


def test_blocks_and_the_journal_survive_a_restart(path, history):
    with Store(path) as store:
        store.save("vote", b"first")
        store.save("vote", b"")
    with Store(path) as store:
        assert store.height == 6
        assert list(store.blocks(3)) == [certified for certified, _ in history[2:]]
        assert (store.load("vote"), store.load("other")) == (b"", None)
        with pytest.raises(InputError, match="holds no block 7"):
            store.block(7)
        settings = store._database.rows(
            tuple[str, int, int],
            "SELECT * FROM pragma_journal_mode, pragma_synchronous, pragma_trusted_schema",
        )
        assert settings == [("wal", 2, 0)]
    assert [file.name for file in path.parent.iterdir()] == ["chain.db"]


def test_an_append_is_the_next_block_whole_or_nothing(history):
    store = Store(None)
    (first, execution), (second, other) = history[:2]
    assert (store.height, list(store.blocks())) == (0, [])
    with pytest.raises(RuleError, match="does not follow"):
        store.append(second, other)
    with pytest.raises(RuleError, match="another EVM block"):
        store.append(first, other)
    with pytest.raises(InputError):
        store.append(first, dataclasses.replace(execution, logs=execution.logs * 2))
    assert (store.height, store.header(1), store.logs(last=1)) == (0, None, [])
    store.append(first, None)
    assert (store.block(1), store.header(1)) == (first, None)


def test_log_queries_agree_with_a_scan(history):
    store = filled(None, history)
    logs = [log for _, execution in history for log in execution.logs]
    places = (
        [[], [DEVICE_SETTLED], [DEVICE_SETTLED, LEDGER.topic("RoundSealed")]],
        [[], [word(2)]],
    )
    places += ([[], [word(0)], [word(4), word(1)]], [[]])
    for full, length, (first, last) in product(product(*places), range(5), [(1, 6), (3, 4)]):
        topics = full[:length]
        assert store.logs(first=first, last=last, topics=topics) == [
            log
            for log in logs
            if first <= log.height <= last
            and len(log.topics) >= length
            and all(not some or t in some for t, some in zip(log.topics, topics, strict=False))
        ]
    assert store.logs(addresses=[LEDGER.address], limit=7) == logs[:7]
    assert store.logs(addresses=[MEMBERSHIP.address]) == []


def test_a_reader_in_another_thread_follows_the_writer(tmp_path, history):
    path = tmp_path / "chain.db"
    with Store(path) as writer, Store(path, read_only=True) as reader, ThreadPoolExecutor() as pool:
        for certified, execution in history:
            writer.append(certified, execution)
            assert pool.submit(lambda: reader.block(reader.height)).result() == certified
        with pytest.raises(InputError, match="readonly"):
            reader.save("vote", b"")


def test_a_reader_follows_writers_that_start_crash_and_finish(path):
    with Store(path, read_only=True) as reader:
        assert reader.load("vote") is None
        for ending in ("crash", "finish"):
            with writer_process(path) as (process, save):
                for value in ("prepare", ending):
                    save(value)
                    assert reader.load("vote") == value.encode()
                if ending == "crash":
                    process.send_signal(signal.SIGKILL)
            assert reader.load("vote") == ending.encode()
    # The reader kept the log's files from being removed, but nothing is left in them.
    with Store(shutil.copy(path, path.with_name("copy.db")), read_only=True) as copy:
        assert copy.load("vote") == b"finish"


@pytest.mark.parametrize("writable", [True, False])
@pytest.mark.parametrize("left", ["finished", "crashed", "crashed and copied without its index"])
def test_a_reader_sees_every_commit_and_changes_nothing(crashed, left, writable):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(crashed, name, dirs_exist_ok=True))
        if left == "finished":
            Store(folder / "chain.db").close()
        elif "copied" in left:
            (folder / "chain.db-shm").unlink()
        before = snapshot(folder)
        with (
            nullcontext() if writable else without_write_access(folder),
            Store(folder / "chain.db", read_only=True) as reader,
        ):
            assert reader.load("vote") == b"last"
        assert snapshot(folder) == before


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


SPOILERS = {
    "empty": lambda path: path.write_bytes(b""),
    "text": lambda path: path.write_text("round,score\n" * 500),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "foreign": lambda path: (path.unlink(), run_sql(path, "CREATE TABLE blocks (x)")),
    "trigger": lambda path: run_sql(
        path, "CREATE TRIGGER t AFTER INSERT ON journal BEGIN DELETE FROM blocks; END"
    ),
    "view": lambda path: run_sql(
        path, "DROP TABLE blocks; CREATE VIEW blocks AS SELECT 1 AS height, x'' AS certified"
    ),
}


@pytest.mark.parametrize("read_only", [True, False])
@pytest.mark.parametrize("spoiler", SPOILERS)
def test_a_foreign_or_damaged_file_is_refused_and_left_alone(path, spoiler, read_only):
    SPOILERS[spoiler](path)
    before = snapshot(path.parent)
    with pytest.raises(InputError, match=r"chain\.db is (damaged|not a chain store)"):
        Store(path, read_only=read_only)
    assert snapshot(path.parent) == before


@pytest.mark.parametrize("value", ["x'c1'", "7", "'text'", "CAST(x'ff' AS TEXT)"])
def test_a_damaged_block_is_named(path, value):
    run_sql(path, f"UPDATE blocks SET certified = {value} WHERE height = 2")
    with Store(path, read_only=True) as store, pytest.raises(InputError, match="is damaged"):
        list(store.blocks())


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.db: No such file"):
        Store(tmp_path / "absent.db", read_only=True)
    with pytest.raises(InputError, match=tmp_path.name):
        Store(tmp_path, read_only=True)
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_is_named_and_loses_nothing(path):
    with Store(path) as store:
        store.save("vote", b"kept")
        store._database.rows(tuple[int], "PRAGMA max_page_count = 1")
        with pytest.raises(RunError, match=r"chain\.db: database or disk is full"):
            store.save("vote", bytes(10**6))
        assert (store.load("vote"), store.height) == (b"kept", 6)
