"""Changes of the members across hosts, with the real commands, over TLS on loopback."""

import json
import re
import shutil
import ssl
import time
from contextlib import chdir
from http.client import HTTPSConnection

import pytest

import fedquorum
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import Signer
from fedquorum.chain.store import Store
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.net.credentials import log_in
from fedquorum.net.http.chain_client import NOT_ADMITTED, fetch_chain
from fedquorum.node.events import Approved, Evidence, Silent
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Kind
from tests.support.hosts import Parties, free_ports, mosquitto, wait_for
from tests.support.runs import log

FOUNDERS = ("north", "east", "south", "west", "clinic")
PACED = "rounds = 10000\n[resources]\ncompute_pool = 30000"


def arrive(parties, name, *more, folder=None):
    """A party with the genesis and a new key; gives its card."""
    folder = folder or name
    shutil.copytree(parties.root / "genesis", parties.root / folder / "genesis")
    card = parties.root / "later" / f"{folder}.card"
    words = "--genesis", "genesis", "--name", name, "--card", card
    assert parties.call(folder, "keygen", *words, *more) == 0
    return card


def carry(parties, proposer, others, action, subject, **more):
    with chdir(parties.root / proposer):
        proposal = fedquorum.propose(action, subject, **more)
    for name in others:
        with chdir(parties.root / name):
            wait_for(lambda: proposal.id in [each.id for each in fedquorum.proposals()])
            fedquorum.approve(proposal.id)
    return proposal


@pytest.mark.long
def test_members_join_change_role_and_key_and_leave(tmp_path, start):
    parties = Parties(tmp_path, FOUNDERS, 4, PACED, "startup = 15").make_genesis()
    nodes = {name: start(tmp_path / name, "node") for name in FOUNDERS}
    nodes["clinic"].wait_for("round     1/")
    peer, (lab_port, clinic_port) = f"127.0.0.1:{parties.brokers['east']}", free_ports(2)
    three = "north", ["east", "south"]

    card = arrive(parties, "lab", "--broker", f"127.0.0.1:{lab_port}")
    nodes["lab"] = start(tmp_path / "lab", "node", "--peer", peer)
    nodes["lab"].wait_for(NOT_ADMITTED)
    proposal = carry(parties, "north", ["east"], "add", card)
    time.sleep(1.5)
    assert "lab" not in set(fedquorum.members(tmp_path / "north" / "run").name)
    assert parties.call("south", "members", "approve", proposal.id) == 0
    nodes["lab"].wait_for("updates 6 in")

    carry(parties, "lab", ["north", "east", "south"], "demote", "west")
    nodes["west"].wait_for("west becomes a device")
    carry(parties, *three, "promote", "clinic", broker=f"127.0.0.1:{clinic_port}")
    nodes["clinic"].wait_for("This is clinic; JSON-RPC")

    nodes["west"].kill()
    lost = KeyFolder(tmp_path / "west" / "keys")
    card = arrive(parties, "west", folder="laptop")
    nodes["west"] = start(tmp_path / "laptop", "node", "--peer", f"127.0.0.1:{lab_port}")
    carry(parties, "north", ["east", "lab", "clinic"], "key", card)
    nodes["west"].wait_for("updates 6 in")
    assert len(RunFolder(tmp_path / "laptop" / "run").nodes()[0].blobs.hashes()) <= 5

    founding = RunFolder(tmp_path / "east" / "run").spec.at(1)
    port = parties.brokers["east"] + 1
    assert (
        fetch_chain(Ledger(founding, Store(None)), lost.key, "127.0.0.1", port, lost.identity)
        == NOT_ADMITTED
    )
    connection = HTTPSConnection("127.0.0.1", port, context=ssl._create_unverified_context())
    login = {"Authorization": " ".join(log_in(Signer(founding, lost.key), 1))}
    connection.request("GET", f"/{founding.genesis.start.model}", headers=login)
    assert connection.getresponse().status == 401

    carry(parties, "north", [], "remove", "north")
    assert "no longer a member's" in nodes.pop("north").finish()
    nodes["clinic"].wait_for("north leaves")
    seen = len(nodes["clinic"].output())
    wait_for(
        lambda: nodes["clinic"].output()[seen:].count("5 in, 0 missing") > 1, nodes["clinic"].output
    )
    for node in nodes.values():
        node.kill()
        assert "Traceback" not in node.output()

    run = tmp_path / "clinic" / "run"
    table = fedquorum.members(run).set_index("name")
    assert table.role.to_dict() == dict.fromkeys(
        ["east", "south", "clinic", "lab"], "validator"
    ) | {"north": "left", "west": "device"}
    history = fedquorum.history(run)
    first = history[history.device == "lab"].iloc[0]
    assert (first["round"], first.standing) == (table.first_round["lab"], "selected")
    assert history[history.device == "north"]["round"].max() == table.last_round["north"]
    findings = fedquorum.verify(run, genesis=founding.hash)
    assert (findings.verdict, findings.fault) == ("unfinished", None)
    assert findings.contributions["north"] > 0
    assert fedquorum.report(run).exists()


@pytest.mark.long
def test_mosquitto_gets_a_configuration_for_the_new_members(tmp_path, start):
    parties = Parties(tmp_path, ("alone", "old"), 1, PACED).make_genesis()
    folder, port = tmp_path / "alone", parties.brokers["alone"]
    card = arrive(parties, "new")
    with mosquitto(folder, (folder / "genesis/mosquitto/validator-0.conf").read_text(), port):
        alone, old = start(folder, "node", "--external-broker"), start(tmp_path / "old", "node")
        alone.wait_for("round     1/")
        carry(parties, "alone", [], "remove", "old")
        old.finish()
        carry(parties, "alone", [], "add", card)
        wait_for(lambda: alone.output().count("restart Mosquitto with -c keys/mosquitto.conf") == 2)
    trusted = (folder / "keys" / "members.pem").read_text()
    assert KeyFolder(tmp_path / "old" / "keys").certificate not in trusted
    with mosquitto(folder, (folder / "keys" / "mosquitto.conf").read_text(), port):
        start(tmp_path / "new", "node", "--peer", f"127.0.0.1:{port}").wait_for("2 in, 0 missing")


@pytest.fixture(scope="module")
def resting(tmp_path_factory):
    """Parties with tables, whose folders are made and whose nodes do not run."""
    from fedquorum.deploy.membership import taken_up

    root = tmp_path_factory.mktemp("resting")
    parties = Parties(root, FOUNDERS, 4, '[data]\nname = "csv"\npath = "table.csv"')
    rows = [f"{row % 17},{row % 5},{'ab'[row % 2]}" for row in range(200)]
    (root / "table.csv").write_text("\n".join(["age,dose,label", *rows]))
    parties.make_genesis()
    for name in FOUNDERS:
        home = root / name
        with taken_up(home / "genesis", None, home / "keys", home / "run", parties.config, {}):
            pass
    return parties


@pytest.mark.parametrize(
    ("party", "words", "cause"),
    [
        ("clinic", "remove north", "clinic is no validator, so it can only leave"),
        ("north", "remove nobody", "there is no device 'nobody'"),
        ("north", "promote clinic", "promote needs --broker"),
        ("north", "promote east --broker 127.0.0.1:9", "east is already a validator"),
        ("north", "demote clinic", "clinic is no validator"),
        ("north", "broker east --broker 0.0.0.0:9", "others cannot connect"),
        ("north", "add ../cards/east.card", "make it with `fedquorum keygen --genesis DIR`"),
        ("north", "remove east --days 0", "lasts up to 365 days"),
    ],
)
def test_a_proposal_that_cannot_hold_is_refused(resting, capsys, party, words, cause):
    assert resting.call(party, "members", "propose", *words.split()) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "label", "cause"),
    [("age,weight,label", "b", "'dose'"), ("age,dose,label", "c", "the label 'c' is none of")],
)
def test_a_newcomers_data_must_fit_the_run(resting, tmp_path, capsys, header, label, cause):
    rows = [f"{row % 17},{row % 5},{('a', label)[row % 2]}" for row in range(200)]
    (tmp_path / "own.csv").write_text("\n".join([header, *rows]))
    words = "--name", "lab", "--genesis", "genesis", "--keys", tmp_path / "keys"
    assert (
        resting.call(".", "keygen", resting.config, *words, f"--set=data.path={tmp_path}/own.csv")
        == 2
    )
    error = capsys.readouterr().err
    assert "the data of lab does not fit the run" in error
    assert cause in error
    assert not (tmp_path / "keys").exists()


def test_a_change_says_what_it_costs_and_must_leave_a_working_quorum(resting, capsys):
    assert resting.call("east", "members", "propose", "remove", "west") == 0
    assert "tolerated faulty validators from 1 to 0" in capsys.readouterr().out
    run = RunFolder(resting.root / "east" / "run")
    log(run, 1, Silent(1, (0, 2)))
    assert resting.call("east", "members", "propose", "remove", "west") == 2
    assert "no working quorum: 2 of 3 validators must agree" in capsys.readouterr().err
    assert resting.call("east", "members", "propose", "remove", "east") == 0
    assert "1 of 1 approvals" in capsys.readouterr().out


def test_proven_double_signing_is_a_ready_proposal_until_it_expires(resting, capsys, monkeypatch):
    run = RunFolder(resting.root / "south" / "run")
    liar = Signer(run.spec, KeyFolder(resting.root / "west" / "keys").key)
    votes = (encode(liar.sign(Kind.COMMIT, 1, bytes([each] * 32))).hex() for each in range(2))
    log(run, 2, Evidence(1, 0, "commit", tuple(votes := list(votes))))
    assert fedquorum.proposals(run.path) == []
    log(run, 2, Evidence(1, 3, "commit", tuple(votes)))
    assert resting.call("south", "members", "list", "--format", "json") == 0
    (ready,) = json.loads(capsys.readouterr().out)["proposals"]
    assert (ready["change"], ready["approved_by"]) == ("west leaves", [])
    assert "proven to have signed two conflicting" in ready["notes"][0]
    assert resting.call("south", "members", "approve", f" {ready['id'].upper()}") == 0
    assert re.search(r"1 of 3 approvals \(south\)", capsys.readouterr().out)

    (amendment,) = KeyFolder(resting.root / "south" / "keys").approved(run.spec.hash)
    log(north := RunFolder(resting.root / "north" / "run"), 0, Approved(1, 2, amendment))
    assert [each.approved_by for each in fedquorum.proposals(north.path)] == [["south"]]
    monkeypatch.setattr(time, "time", lambda: amendment.expires)
    assert fedquorum.proposals(north.path) == []
    assert resting.call("north", "members", "approve", ready["id"]) == 2
    assert "it has expired" in capsys.readouterr().err
