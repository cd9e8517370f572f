"""Cards, the genesis folder, and what a node refuses before it starts."""

import json
import shutil
import socket
import ssl

import numpy as np
import pytest

from fedquorum.chain.keys import Key
from fedquorum.chain.store import Store
from fedquorum.deploy import key_folder
from fedquorum.deploy.agreement import own_config
from fedquorum.deploy.genesis_folder import read_genesis
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.errors import InputError
from fedquorum.net import tls
from fedquorum.node.validator.recovery import JOURNAL_ENTRY
from tests.support.hosts import Parties, mosquitto
from tests.support.mqtt import ACCEPTED, connect

CSV = '[data]\nname = "csv"'
OWN = ("--set", "data.path=own.csv")


@pytest.fixture
def parties(tmp_path):
    return Parties(tmp_path, ("a", "b"), 1, "rounds = 2").make_genesis()


def rewrite(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def write_table(path, mean, labels, colour="red"):
    sizes = np.random.default_rng(mean).normal(mean, 1, 400)
    rows = [f"{size},{colour},{labels[row % len(labels)]}" for row, size in enumerate(sizes)]
    path.write_text("\n".join(["size,colour,label", *rows]))


def test_secrets_stay_private_and_repeating_a_step_changes_nothing(parties, tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before, keys = files(), tmp_path / "a" / "keys"
    assert [path.stat().st_mode & 0o077 for path in (keys, *keys.iterdir())] == [0, 0, 0]
    secret = before[keys / "member.key"].strip()
    public = b"".join(content for path, content in before.items() if path.parent.name != "keys")
    assert secret not in public and b"PRIVATE" not in public
    parties.make_genesis()
    assert files() == before


def test_a_card_survives_another_layout_but_no_change(parties, tmp_path, capsys):
    card = tmp_path / "cards" / "a.card"
    rewrite(card, lambda _: None)
    card.write_text(card.read_text() + "\r\n", encoding="utf-8-sig")
    assert parties.join() == 0
    card.write_text(card.read_text("utf-8-sig").replace('"samples": ', '"samples": 9'))
    assert parties.join() == 2
    assert "a.card was changed after it was signed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("keygen CONFIG --name c", "c is not among the config's names: a, b"),
        ("keygen CONFIG --name a", "a validates, so give its broker's address"),
        ("keygen CONFIG --name b --broker localhost:1", "b has no broker"),
        ("keygen CONFIG --name a --broker localhost", "is not HOST:PORT"),
        ("keygen CONFIG --name a --broker 0.0.0.0:1", "others cannot connect"),
        ("keygen CONFIG --name b --card ../cards/b.card", "is the card of another key"),
        ("genesis CONFIG", "there is no *.card file in cards"),
        ("genesis CONFIG --cards ../cards --seed 1", "a made its card with other names or"),
        ("genesis CONFIG --cards ../cards --rounds 3", "holds another genesis"),
        ("genesis CONFIG --cards ../cards --set names=['a','c']", "a card for b, who is not"),
        ("genesis CONFIG --cards ../cards --set network.validators=2", "b has no broker"),
        ("node --hash 00", "has the hash"),
        ("node --seed 1", "seed is 1 here, but the genesis has 0"),
        ("node --set training.steps=3", "training.steps is 3 here"),
        ("node --set strategy=fedavg", "strategy is 'fedavg' here"),
        ("node --set data.samples=100", "the data gives a 50 samples"),
        ("node --set faults=[{kind='crash',node=0}]", "faults is a setting of `fedquorum run`"),
        ("node --rounds 1", "it cannot get fewer"),
        ("node --keys nowhere", "holds no member.key"),
        ("node --out .", "the keys must not lie in"),
        ("node --out genesis", "is no empty folder"),
        ("node --genesis keys", "holds no genesis.json"),
        ("node --keys ../b/keys --rpc-port 1", "b is no validator"),
    ],
)
def test_mistakes_are_named(parties, capsys, words, message):
    assert parties.call("a", *words.replace("CONFIG", str(parties.config)).split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pattern", "old", "new", "message"),
    [
        ("task.json", b"0.375", b"0.5", "task.json is not the one that the genesis names"),
        ("task.json", b"{", b"[" * 100_000, "task.json is damaged"),
        ("blobs/*", b"\x00", b"\x01", "does not have its hash"),
        ("mosquitto/*.conf", b"persistence false", b"plugin x.so", "not what the genesis gives"),
        ("genesis.json", b"BEGIN CERT", b"BEGIN CURT", "no usable TLS certificate"),
    ],
    ids=["description", "nesting", "model", "mosquitto", "certificate"],
)
def test_the_hash_vouches_for_the_whole_folder(parties, tmp_path, pattern, old, new, message):
    (path,) = (tmp_path / "genesis").glob(pattern)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_genesis(tmp_path / "genesis")


def test_a_genesis_cannot_name_code(parties, tmp_path):
    rewrite(tmp_path / "genesis" / "genesis.json", lambda it: it["parts"].update(file="theirs.py"))
    genesis = read_genesis(tmp_path / "genesis").spec.genesis
    assert genesis.parts.file == "theirs.py"
    assert own_config(genesis, None, {}).parts.file is None


def test_a_task_file_is_each_partys_own_copy(tmp_path, capsys):
    (tmp_path / "task.py").write_text(
        "from torch import nn\n"
        "def model(outputs):\n    return nn.Sequential(nn.Flatten(), nn.LazyLinear(outputs))\n"
    )
    parties = Parties(tmp_path, ("a",), 1, 'task = "task.py"').make_genesis()
    assert parties.call("a", "node") == 2
    assert "set task to your copy" in capsys.readouterr().err


def test_tables_are_described_as_if_pooled(tmp_path):
    parties = Parties(tmp_path, ("a", "b"), 1, CSV)
    write_table(tmp_path / "a" / "own.csv", 10, (0, 1, 2), "red")
    write_table(tmp_path / "b" / "own.csv", 30, (2, 10), "blue")
    parties.make_genesis(*OWN)
    description = read_genesis(tmp_path / "genesis").description
    colour, size = description.inputs.columns
    assert description.targets.classes == ("0", "1", "2", "10")
    assert (colour.categories, description.inputs.shape) == (("blue", "red"), (3,))
    assert (*size.scaling.mean, *size.scaling.deviation) == pytest.approx((20, 101**0.5), rel=0.02)


def test_a_party_with_one_class_encodes_like_the_others(tmp_path):
    parties = Parties(tmp_path, ("a", "b"), 1, CSV)
    write_table(tmp_path / "a" / "own.csv", 10, ("ill", "well"))
    write_table(tmp_path / "b" / "own.csv", 11, ("well",))
    assert [parties.keygen(name, *OWN) for name in "ab"] == [0, 2]
    assert parties.keygen("b", *OWN, "--like", tmp_path / "cards") == parties.join() == 0
    assert read_genesis(tmp_path / "genesis").description.targets.classes == ("ill", "well")


def test_a_regressions_arrays_and_targets_are_scaled_as_if_pooled(tmp_path):
    parties = Parties(tmp_path, ("a", "b"), 1, '[data]\nname = "npz"')
    for name, mean in {"a": 0, "b": 8}.items():
        values = np.random.default_rng(mean).normal(mean, 3, (2000, 2))
        np.savez(tmp_path / name / "own.npz", x=values, y=10 * values[:, 0])
    parties.make_genesis("--set", "data.path=own.npz")
    description = read_genesis(tmp_path / "genesis").description
    assert description.inputs.scaling.deviation == pytest.approx((5, 5), rel=0.05)
    assert description.targets.scaling.mean == pytest.approx((40,), rel=0.05)


def test_tables_that_do_not_fit_are_named(tmp_path, capsys):
    parties = Parties(tmp_path, ("a", "b"), 1, CSV)
    write_table(tmp_path / "a" / "own.csv", 10, (0, 1), "red")
    write_table(tmp_path / "b" / "own.csv", 30, (0, 1), 7)
    assert [parties.keygen(name, *OWN) for name in "ab"] == [0, 0]
    assert parties.join() == 2
    assert "column 'colour', a has categories and b numbers" in capsys.readouterr().err


def test_own_tables_are_graded_in_one_encoding(tmp_path, capsys):
    parties = Parties(tmp_path, ("a", "b", "c"), 1, f'[parts]\nweighting = "grade"\n{CSV}')
    for name, mean in zip("abc", (10, 11, 30), strict=True):
        write_table(tmp_path / name / "own.csv", mean, (0, 1))
        assert parties.keygen(name, *OWN) == 0
    assert parties.join() == 2
    assert "hand all cards to a, b, c, to run keygen again" in capsys.readouterr().err
    parties.make_genesis(*OWN, "--like", tmp_path / "cards")
    a, b, c = read_genesis(tmp_path / "genesis").spec.genesis.members
    assert c.grade < 0.8 * min(a.grade, b.grade)


def test_mosquitto_admits_members_only_and_over_tls(parties, tmp_path):
    folder, port = tmp_path / "a", parties.brokers["a"]
    pinned = KeyFolder(folder / "keys").certificate
    member = KeyFolder(tmp_path / "b" / "keys")
    (tmp_path / "impostor.pem").write_bytes(tls.new_identity(member.key.address))
    nameless = ssl.create_default_context(cadata=pinned)
    nameless.check_hostname = False

    def admitted(context):
        with socket.create_connection(("127.0.0.1", port), timeout=20) as plain:
            try:
                with context.wrap_socket(plain) if context else plain as connection:
                    connection.sendall(connect(member.key.address, "any"))
                    return connection.recv(4) == ACCEPTED
            except ssl.SSLError, ConnectionError:
                return False

    with mosquitto(folder, (folder / "genesis/mosquitto/validator-0.conf").read_text(), port):
        assert admitted(tls.client_context(member.identity, pinned))
        assert not admitted(tls.client_context(tmp_path / "impostor.pem", pinned))
        assert not admitted(nameless)
        assert not admitted(None)


def test_a_certificate_counts_for_its_own_member_only():
    with pytest.raises(ValueError, match="not one for"):
        tls.certificate_in(tls.new_identity(Key().address), Key().address)


def may_vote_at_once(keys, store):
    keys.claim("genesis", store)
    return store.load(JOURNAL_ENTRY) is not None


def test_only_a_keys_first_store_votes_at_once(tmp_path):
    keys = KeyFolder.create(tmp_path / "keys")
    backup = KeyFolder(shutil.copytree(keys.path, tmp_path / "backup"))
    first, second = Store(None), Store(None)
    assert may_vote_at_once(keys, first) and may_vote_at_once(keys, first)
    assert not may_vote_at_once(keys, second) and not may_vote_at_once(keys, second)
    with pytest.raises(InputError, match="is out of date"):
        keys.claim("genesis", first)
    assert not may_vote_at_once(backup, second)


@pytest.mark.parametrize("same_store", [True, False])
@pytest.mark.parametrize("writes", range(4))
def test_a_crash_in_the_first_start_leaves_it_a_first_start(tmp_path, writes, same_store):
    keys, store = KeyFolder.create(tmp_path), Store(None)
    allowed = iter(range(writes))

    def crashing(write):
        def write_or_crash(*arguments):
            next(allowed)
            write(*arguments)

        return write_or_crash

    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(key_folder, "write_durably", crashing(key_folder.write_durably))
        patch.setattr(Store, "save", crashing(Store.save))
        keys.claim("genesis", store)
    assert may_vote_at_once(keys, store if same_store else Store(None))
    assert not may_vote_at_once(keys, Store(None))
