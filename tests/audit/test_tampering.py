"""Each kind of stored thing is changed in one node's copy of a live run."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from fedquorum.audit.findings import Offence
from fedquorum.audit.verify import verify
from fedquorum.cli.main import main
from fedquorum.contracts.bindings import word
from fedquorum.node.events import Evidence
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Kind
from tests.support import runs


@pytest.fixture
def run(tmp_path_factory, tmp_path):
    return runs.copy_of(runs.live_run(tmp_path_factory), tmp_path)


def fault_in(location, **options):
    findings = verify(location, **options)
    assert (findings.verdict, findings.passed) == ("faulty", False)
    return findings.fault


def place(fault):
    return fault.round, fault.device, fault.field


def store_block(run, node, certified, height=None):
    values = certified.to_bytes(), height or certified.block.height
    runs.execute_sql(run, node, ("UPDATE blocks SET certified = ? WHERE height = ?", values))


def cut(run, node, height):
    tables = ("blocks", "headers", "logs")
    runs.execute_sql(run, node, *(f"DELETE FROM {t} WHERE height > {height}" for t in tables))


def update_of(run, device):
    return runs.block_of(run, 3).block.headers()[device].update


def model_of(run):
    return runs.block_of(run, 4).block.settlement.following.model


def test_an_untouched_run_is_verified_and_left_untouched(run, capsys):
    def contents():
        return {file: file.read_bytes() for file in run.path.rglob("*") if file.is_file()}

    before = contents()
    assert main(["audit", str(run.path), "--genesis", f"0x{run.spec.hash.upper()}"]) == 0
    text = capsys.readouterr().out
    assert "6 blocks, in 5 copies" in text
    assert "VERIFIED: the run is complete, and 3 of 3 rounds hold" in text
    assert "--remeasure" in text
    assert contents() == before


def test_another_genesis_than_the_pinned_one(run):
    assert fault_in(run.path, genesis="0" * 64).field == "genesis"
    assert main(["audit", str(run.path), "--genesis", "abc"]) == 2


def test_a_changed_genesis(run):
    file = run.path / "genesis.json"
    genesis = json.loads(file.read_text())
    file.write_text(json.dumps(genesis | {"created": 1}))
    assert place(fault_in(run.path)) == (1, None, "link")
    genesis["start"]["compute_shares"][1] += 1
    file.write_text(json.dumps(genesis))
    assert place(fault_in(run.path)) == (None, "node-1", "compute_share")


@pytest.mark.parametrize("node", [0, 3, 4])
def test_a_changed_score_in_any_copy(run, node):
    certified = runs.block_of(run, 4, node)
    settlement = certified.block.settlement
    outcomes = (replace(settlement.outcomes[0], score=7), *settlement.outcomes[1:])
    block = replace(certified.block, settlement=replace(settlement, outcomes=outcomes))
    store_block(run, node, replace(certified, block=block))
    fault = fault_in(run.path)
    assert (place(fault), fault.copy) == ((2, None, "certificate"), str(run.node(node).chain))


@pytest.mark.parametrize(
    "change",
    [
        lambda commits: commits[:2],
        lambda commits: (commits[0],) * 3,
        lambda commits: (replace(commits[0], signature=commits[1].signature), *commits[1:]),
    ],
    ids=["short", "repeated", "forged"],
)
def test_a_broken_certificate(run, change):
    certified = runs.block_of(run, 3, 2)
    store_block(run, 2, replace(certified, commits=change(certified.commits)))
    assert place(fault_in(run.path)) == (2, None, "certificate")


def test_copies_may_hold_different_certificates(run):
    block, signers = runs.block_of(run, 3).block, runs.signers_of(run)
    for node, voters in enumerate([(0, 1, 2), (1, 2, 3), (0, 1, 2, 3)]):
        store_block(run, node, runs.certify(signers, block, voters, view=3 + node))
    assert verify(run.path).verdict == "verified"


def test_a_fork(run):
    runs.forge(run, 3, lambda block, _: (block.messages[1:], None), node=2)
    assert place(fault_in(run.path)) == (2, None, "fork")


def test_a_block_in_another_place(run):
    store_block(run, 1, runs.block_of(run, 2), height=4)
    assert place(fault_in(run.path)) == (2, None, "link")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("DELETE FROM blocks WHERE height = 3", (2, None, "block")),
        ("UPDATE blocks SET certified = x'00' WHERE height = 3", (2, None, "block")),
        (
            "UPDATE logs SET data = zeroblob(320) WHERE height = 4 AND position = 2",
            (2, "node-2", "logs"),
        ),
        ("DELETE FROM logs WHERE height = 3 AND position = 1", (2, "node-1", "logs")),
        ("INSERT INTO logs VALUES (6, 99, x'00', x'00', x'00', NULL, NULL)", (3, None, "logs")),
        ("UPDATE headers SET header = x'c0' WHERE height = 5", (3, None, "header")),
        ("UPDATE headers SET transaction_hash = x'00' WHERE height = 1", (1, None, "header")),
        ("UPDATE state SET node = x'00' WHERE rowid = 1", (1, None, "state")),
        ("DELETE FROM state WHERE rowid = (SELECT max(rowid) FROM state)", (3, None, "state")),
        ("CREATE TABLE more (anything)", (None, None, "store")),
    ],
)
def test_changed_rows_of_a_validator(run, statement, expected):
    runs.execute_sql(run, 3, statement)
    fault = fault_in(run.path)
    assert (place(fault), fault.copy) == (expected, str(run.node(3).chain))


def test_an_index_that_hides_a_device_while_the_table_is_whole(run):
    with closing(sqlite3.connect(run.node(1).chain, isolation_level=None)) as database:
        declared = "CREATE INDEX logs_by_topic2 ON logs (topic2)"
        database.execute("DROP INDEX logs_by_topic2")
        database.execute(f"{declared} WHERE topic2 != x'{word(2).hex()}'")
        database.execute("PRAGMA writable_schema = ON")
        database.execute(
            "UPDATE sqlite_master SET sql = ? WHERE name = 'logs_by_topic2'", (declared,)
        )
    assert place(fault_in(run.path)) == (1, "node-2", "logs")


def test_a_store_that_is_no_database(run, capsys):
    run.node(2).chain.write_bytes(b"not a database" * 100)
    assert main(["audit", str(run.path)]) == 1
    assert f"FAULT in field store: {run.node(2).chain} is damaged" in capsys.readouterr().out


@pytest.mark.parametrize("nodes", [[3], [0, 1, 2, 3]])
@pytest.mark.parametrize(
    "harm", [lambda f: f.write_bytes(f.read_bytes()[:-1]), lambda f: f.unlink()]
)
def test_a_changed_or_missing_blob(run, nodes, harm):
    for blob, expected in [
        (model_of(run), (2, None, "model")),
        (update_of(run, 1), (2, "node-1", "update")),
    ]:
        for node in nodes:
            harm(run.node(node).blobs.file(blob))
        assert place(fault_in(run.path)) == expected


def test_blobs_outside_the_rounds(run):
    stray = run.node(4).blobs.file("a" * 64)
    stray.write_bytes(b"other")
    assert fault_in(run.path).copy == str(stray)
    shutil.rmtree(run.blobs.path)
    assert place(fault_in(run.path)) == (None, None, "model")


def test_a_crashed_node_may_be_behind(run):
    cut(run, 0, 3)
    run.node(0).blobs.file(update_of(run, 1)).unlink()
    shutil.rmtree(run.node(4).path)
    findings = verify(run.path)
    assert findings.verdict == "verified"
    assert findings.notes == (
        "The copy of node-0 ends early, at block 3.",
        "This folder holds no copy of node-4.",
    )


def test_a_run_that_is_not_complete_never_passes(run, capsys):
    for node in range(4):
        cut(run, node, 3)
    assert verify(run.path).verdict == "truncated"
    cut(run, 4, 3)
    assert verify(run.path).verdict == "truncated"
    for folder in run.nodes():
        folder.events.unlink()
    assert main(["audit", str(run.path)]) == 1
    assert "UNFINISHED: no fault was found in 1 of 3 rounds" in capsys.readouterr().out


def accuse(run, kind, bodies, offender=1, views=(0, 0)):
    sign = runs.signers_of(run)[1].sign
    messages = (sign(kind, 3, body, view) for body, view in zip(bodies, views, strict=True))
    pair = tuple(encode(message).hex() for message in messages)
    runs.log(run, 0, Evidence(2, offender, kind.name.lower(), pair))


def test_evidence_of_double_signing_is_reported(run):
    accuse(run, Kind.PREPARE, (b"a", b"b"))
    findings = verify(run.path)
    assert findings.passed
    assert findings.offences == (Offence("node-1", "prepare", 2),)


@pytest.mark.parametrize(
    "accusation",
    [
        (Kind.PREPARE, (b"a", b"a")),
        (Kind.RECEIPT, (b"a", b"b")),
        (Kind.PREPARE, (b"a", b"b"), 2),
        (Kind.PREPARE, (b"a", b"b"), 1, (0, 1)),
    ],
    ids=["same", "no vote", "another member", "another view"],
)
def test_a_false_accusation_is_a_fault(run, accusation):
    accuse(run, *accusation)
    fault = fault_in(run.path)
    assert (fault.field, fault.copy) == ("evidence", str(run.node(0).events))


def test_a_url_gets_a_full_audit(run):
    with runs.served(run) as url:
        findings = verify(url, run.spec.hash)
    assert (findings.verdict, findings.rounds) == ("verified", 3)
    wanted = update_of(run, 2)
    for answer in (None, b"other"):

        def blobs(blob, answer=answer):
            return answer if blob == wanted else run.find_blob(blob)

        with runs.served(run, blobs) as url:
            assert place(fault_in(url)) == (2, "node-2", "update")
    runs.execute_sql(run, 0, "DELETE FROM logs WHERE height = 2 AND position = 3")
    with runs.served(run) as url:
        assert place(fault_in(url)) == (1, "node-3", "logs")


@pytest.mark.parametrize("height", [0, -1, 99])
def test_events_at_a_height_without_a_block(tmp_path_factory, tmp_path, height):
    run = runs.copy_of(runs.simulated_run(tmp_path_factory), tmp_path)
    columns = "position, address, data, topic0, topic1, topic2"
    runs.execute_sql(
        run, 0, f"INSERT INTO logs SELECT {height}, {columns} FROM logs WHERE height = 2"
    )
    assert verify(run.path).fault.field == "logs"
    if height == 0:
        with runs.served(run) as url:
            assert verify(url).fault.field == "logs"
