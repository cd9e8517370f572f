"""What leaves a party, and what must not."""

import json
import urllib.request

import pytest

import fedquorum
from fedquorum.chain.spec import Signer
from fedquorum.deploy.cards import read_card
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.net.credentials import log_in
from fedquorum.node.folder import RunFolder
from fedquorum.node.privacy_budget import PrivacyBudget
from tests.support.commands import blocks_of
from tests.support.hosts import Parties, free_ports
from tests.support.runs import simulate


def table(path, shift=0):
    rows = [
        f"{40 + row % 30 + shift * (row % 7 == 0)},{7777 + row if row < 9 else ''},"
        f"{'Okonkwo' if row < 9 else 'ward'},{'plague' if row < 9 else 'ab'[row % 2]}"
        for row in range(300)
    ]
    path.write_text("\n".join(["age,marker,doctor,label", *rows]))
    return f'[data]\nname = "csv"\npath = "{path}"'


def test_a_card_holds_nothing_that_rests_on_few_records_and_says_what_it_holds(tmp_path, capsys):
    parties = Parties(tmp_path, ("a",), 1, table(tmp_path / "patients.csv"))
    assert parties.keygen("a") == 0
    card, said = (tmp_path / "cards" / "a.card").read_text().lower(), capsys.readouterr()
    assert not any(secret in card for secret in ("okonkwo", "plague", " 778", " 777"))
    assert "Column age: mean 54" in said.out
    assert "Column marker: no figure" in said.out
    assert "Column doctor: the categories ward." in said.out
    assert "list all labels in data.classes" in said.err
    assert parties.keygen("a", '--set=data.classes=["a", "b", "Plague"]') == 0
    assert read_card(tmp_path / "cards" / "a.card").description.targets.classes == (
        "a",
        "b",
        "plague",
    )


def test_under_a_budget_no_training_record_reaches_the_card(tmp_path):
    from fedquorum.config.loading import load_config
    from fedquorum.learning.task import load_task

    parties = Parties(
        tmp_path, ("a",), 1, table(file := tmp_path / "t.csv") + "\n[privacy]\nepsilon = 3"
    )
    parties.keygen("a")
    before, lines = read_card(tmp_path / "cards" / "a.card"), file.read_text().split("\n")
    for row in load_task(load_config(parties.config), None, 0).shard(0).rows:
        lines[row + 1] = "1" + lines[row + 1]
    file.write_text("\n".join(lines))
    parties.keygen("a")
    assert read_card(tmp_path / "cards" / "a.card") == before


def test_a_run_folder_names_no_folder_of_its_user(tmp_path):
    (home := tmp_path / "doctor-okonkwo").mkdir()
    table(home / "patients.csv")
    path = simulate(
        tmp_path / "run", {"data.name": "csv", "data.path": str(home / "patients.csv"), "rounds": 1}
    )
    fedquorum.report(path)
    for file in path.rglob("*"):
        assert file.is_dir() or b"okonkwo" not in file.read_bytes().lower(), file
    assert len(fedquorum.predict(path, home / "patients.csv")) == 300


def test_a_lost_key_is_charged_for_every_round_that_it_had(tmp_path):
    from fedquorum.protocol.genesis import Member

    member = Member(0, "a", "0x" + "1" * 40, 100, 0, 3, None, 8, ("0x" + "2" * 40,))
    assert PrivacyBudget(tmp_path / "spent", 3, member).charged.trainings == 5


def test_a_lost_record_is_charged_for_every_invitation(tmp_path):
    settings = {"rules.invited": 3, "attacks": [{"kind": "nan", "devices": [4]}]}
    run = RunFolder(simulate(tmp_path / "run", settings))
    standings = fedquorum.history(run.path).groupby("device").standing
    assert "missing" in set(standings.get_group("node-4"))
    with run.longest_chain() as store:
        for member in run.spec.genesis.members:
            budget = PrivacyBudget(tmp_path / member.name, 3, member)
            budget.catch_up(store, run.spec.genesis.start.invited)
            invitations = (standings.get_group(member.name) != "uninvited").sum()
            assert budget.charged.trainings == invitations


@pytest.mark.long
def test_a_device_can_fetch_no_update_and_may_be_stricter(tmp_path, start):
    import ssl
    from http.client import HTTPSConnection

    settings = "rounds = 3\n[privacy]\nepsilon = 4\n[resources]\ncompute_pool = 2000"
    parties = Parties(tmp_path, ("validator", "device"), 1, settings).make_genesis()
    (port,) = free_ports(1)
    assert "but the genesis has 4" in start(
        tmp_path / "device", "node", "--set=privacy.epsilon=5"
    ).finish(2)
    nodes = [
        start(tmp_path / "validator", "node", "--rpc-port", port),
        start(tmp_path / "device", "node", "--set=privacy.epsilon=1"),
    ]
    nodes[0].wait_for("round 1/3")
    run = RunFolder(tmp_path / "validator" / "run")
    seal, settle, *_ = (each.block for each in blocks_of(run.path))
    update, model = seal.headers()[0].update, settle.settlement.following.model
    device = Signer(run.spec, KeyFolder(tmp_path / "device" / "keys").key)

    def by_blob_service(blob):
        connection = HTTPSConnection(
            "127.0.0.1", parties.brokers["validator"] + 1, context=ssl._create_unverified_context()
        )
        connection.request(
            "GET", f"/{blob}", headers={"Authorization": " ".join(log_in(device, 0))}
        )
        return connection.getresponse().status < 300

    def by_json_rpc(blob):
        ask = {"jsonrpc": "2.0", "id": 1, "method": "fedquorum_getBlob", "params": [blob]}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}", json.dumps(ask).encode()) as answer:
            return json.load(answer)["result"] is not None

    assert [way(blob) for way in (by_blob_service, by_json_rpc) for blob in (model, update)] == [
        True,
        False,
    ] * 2
    assert fedquorum.verify(f"http://127.0.0.1:{port}").fault is None
    for node in nodes:
        node.finish()
    spent = fedquorum.verify(run.path).epsilons
    assert (0.9 < spent["device"] <= 1, 3.9 < spent["validator"] <= 4) == (True, True)
    assert "began with 1" in start(tmp_path / "device", "node").finish(2)
