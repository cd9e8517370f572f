"""`[[changes]]` in a config, simulated and live."""

import pytest
from web3 import Web3

import fedquorum
from fedquorum.config.loading import build_config
from fedquorum.contracts.bindings import MEMBERSHIP
from fedquorum.errors import InputError
from fedquorum.node.folder import RunFolder
from tests.support import commands
from tests.support.runs import served, simulate

CHANGES = [
    {"kind": "join", "node": 5, "round": 2, "validator": True},
    {"kind": "leave", "node": 0, "round": 3},
    {"kind": "join", "node": 2, "round": 3},
    {"kind": "leave", "node": 6, "round": 4},
]
SETTINGS = {"nodes": 7, "rounds": 4, "changes": CHANGES}
ROUNDS = {0: [1, 2], 2: [3, 4], 5: [2, 3, 4], 6: [1, 2, 3]} | {n: [1, 2, 3, 4] for n in (1, 3, 4)}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("changes") / "run", SETTINGS)


def test_every_reader_follows_the_changes(simulated):
    rounds = fedquorum.history(simulated).groupby("device")["round"].agg(list)
    assert rounds.to_dict() == {f"node-{node}": each for node, each in ROUNDS.items()}
    findings = fedquorum.verify(simulated)
    assert findings.verdict == "verified"
    assert "From round 3, node-0 leaves." in findings.notes
    earned = fedquorum.contributions(simulated).set_index("device").contribution
    assert earned.to_dict() == findings.contributions
    assert 0 < earned["node-0"] < earned["node-1"]
    assert fedquorum.report(simulated).exists()


def test_stock_web3_reads_who_was_a_member_when(simulated):
    with served(RunFolder(simulated)) as url:
        assert fedquorum.history(url).equals(fedquorum.history(simulated))
        assert fedquorum.members(url).equals(fedquorum.members(simulated))
        contract = Web3(Web3.HTTPProvider(url)).eth.contract(MEMBERSHIP.address, abi=MEMBERSHIP.abi)
        for node, rounds in ROUNDS.items():
            assert [r for r in range(5) if contract.functions.is_member(node, r).call()] == rounds
        events = contract.events.MemberChanged.get_logs(from_block=0)
        assert contract.functions.validator_count().call() == 4
    found = [(each.args.round, each.args.device, each.args.role) for each in events]
    assert found == [(2, 5, 2), (3, 0, 0), (3, 2, 1), (4, 6, 0)]


def test_a_run_that_is_resumed_at_a_change_commits_the_same_models(simulated, tmp_path):
    for rounds in (1, 2, 4):
        simulate(tmp_path / "run", SETTINGS | {"rounds": rounds}, resume=True)
    assert commands.model_hashes(tmp_path / "run") == commands.model_hashes(simulated)


@pytest.mark.long
def test_a_live_run_commits_the_same_models(simulated, tmp_path):
    changes = ", ".join(
        "{"
        + ", ".join(f"{k} = {str(v).lower() if k != 'kind' else repr(v)}" for k, v in each.items())
        + "}"
        for each in CHANGES
    )
    words = (
        "run",
        "--nodes=7",
        "--set=model.hidden=16",
        f"--set=changes=[{changes}]",
        f"--out={tmp_path}/run",
    )
    commands.fedquorum(*words, "--rounds=2")
    assert "from round 4, node-6 leaves" in commands.fedquorum(*words, "--rounds=4", "--resume")
    assert commands.model_hashes(tmp_path / "run") == commands.model_hashes(simulated)
    assert fedquorum.verify(tmp_path / "run").verdict == "verified"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([("join", 4, 2), ("join", 4, 3)], "joins twice"),
        ([("leave", 4, 2), ("join", 4, 3)], "leaves in round 2, as no member"),
        ([("leave", node, 2) for node in range(4)], "leave 0 validators"),
        ([("leave", 9, 2)], "names node 9"),
        ([("join", 4, 1)], "round cannot be 1"),
    ],
)
def test_changes_that_cannot_happen_are_refused(changes, cause):
    tables = [dict(zip(("kind", "node", "round"), each, strict=True)) for each in changes]
    with pytest.raises(InputError, match=cause):
        build_config({"nodes": 5, "changes": tables})
