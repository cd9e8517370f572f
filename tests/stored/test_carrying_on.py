"""Runs, keys, cards and geneses of earlier releases go on, and keep their past."""

import shutil
from contextlib import ExitStack, chdir
from itertools import pairwise

import pytest

from fedquorum.node.folder import RunFolder
from tests.stored import questions
from tests.stored.archive import ANSWERS, RECORDED, assert_as_recorded
from tests.support.commands import blocks_of
from tests.support.hosts import Command

PATIENCE = 150
VALIDATORS = ["north", "east", "south", "west"]
PARTIES = [*VALIDATORS, "clinic"]
PRESETS = [name.split("/")[0] for name in ANSWERS["reading"] if name.startswith("preset-")]


def call_in_each(folders, *words):
    """Run the command in all the folders at once, as real processes."""
    with ExitStack() as stack:
        commands = [stack.enter_context(Command(folder, *words)) for folder in folders]
        for command in commands:
            command.finish(seconds=PATIENCE)


def furthest(case):
    """The recorded answers of the case's folder that had settled most rounds."""
    answers = (each for name, each in ANSWERS["reading"].items() if name.startswith(f"{case}/"))
    return max(answers, key=lambda each: each["audit"]["rounds"])


def audited(run, case, rounds, parts=None):
    """One audit, which trusts only the first genesis, covers the old rounds and the new."""
    options = ["--parts", parts] if parts and parts.exists() else []
    findings = questions.audit(run, "--genesis", furthest(case)["audit"]["genesis"], *options)
    verdict = "partial" if case.endswith("-pruned") else "verified"
    assert (findings["verdict"], findings["fault"]) == (verdict, None)
    assert (findings["rounds"], findings["planned_rounds"]) == (rounds, rounds)
    if case != "live-double-signing":
        assert findings["offences"] == []
    return findings["last_block"]


def protocols(run):
    assert RunFolder(run).manifest.format == 2
    return [certified.block.protocol for certified in blocks_of(run)]


def check_folder(run, case, rounds):
    """Returns the last block's digest."""
    then = furthest(case)
    old_rounds, old_rows = then["audit"]["rounds"], len(then["history"])
    rows = questions.history(run)
    assert_as_recorded(rows[:old_rows], then["history"])
    assert len(rows) == rounds * old_rows // old_rounds
    # A validator's own log, which gives the rejections, may have been lost.
    explained = questions.explanations(run)[:old_rows]
    for now, before in zip(explained, then["explanations"], strict=True):
        assert (now["reason"], now["medians"]) == (before["reason"], before["medians"])
        assert now["settle"]["digest"] == before["settle"]["digest"]

    assert protocols(run)[: 2 * old_rounds] + protocols(run)[-1:] == [1] * 2 * old_rounds + [2]
    models = list({row["round"]: row["model_hash"] for row in rows}.values())
    assert len(set(models[old_rounds - 1 :])) == rounds - old_rounds + 1
    assert [row["model_hash"] for row in questions.report(run)["rounds"]] == models
    assert questions.export(run, f"--round={old_rounds}") == then["export"]
    assert questions.export(run) == questions.export(run, f"--round={rounds}") != then["export"]
    return audited(run, case, rounds, run.with_name("parts.py"))


def check_rpc(run, name, rounds):
    rows = questions.explanations(run)
    with questions.served(run) as url:
        chain = questions.chain(url, int(questions.rpc(url, "eth_blockNumber"), 16))
        blocks = chain["blocks"]
        assert all(block["parentHash"] == parent["hash"] for parent, block in pairwise(blocks))
        for row in rows:
            assert blocks[row["settle"]["height"]]["hash"] == f"0x{row['settle']['evm_hash']}"
            model = questions.ledger_view(url, "model_hash(uint256)", row["row"]["round"])
            assert model == f"0x{row['row']['model_hash']}"
        assert int(chain["latest_round"][-1], 16) == rounds
        assert chain["logs"] == [log for receipt in chain["receipts"] for log in receipt["logs"]]
        assert questions.history(url) == questions.history(run)
        audited(url, name.split("/")[0], rounds, run.with_name("parts.py"))
        if then := ANSWERS["serving"].get(name):
            assert_as_recorded(questions.chain(url, then["height"]), then["chain"])


def check_live(run, case, rounds):
    last_block = check_folder(run, case, rounds)
    check_rpc(run, f"{case}/run", rounds)
    for validator in map(str, range(4)):
        alone = shutil.copytree(run, run.with_name(f"only-{validator}"))
        for node in (alone / "nodes").iterdir():
            if node.name != validator:
                shutil.rmtree(node)
        assert audited(alone, case, rounds, run.with_name("parts.py")) == last_block


def check_hosts(folder, rounds):
    case = folder.name
    assert len({check_folder(folder / name / "run", case, rounds) for name in VALIDATORS}) == 1
    check_rpc(folder / "north" / "run", f"{case}/north/run", rounds)


def more(rounds):
    """Every stored run was planned, or extended, to have 3 rounds."""
    return [f"--rounds={rounds}"] if rounds > 3 else []


def run_nodes(folder, *options):
    call_in_each([folder / name for name in PARTIES], "node", "network.toml", *options)


@pytest.mark.parametrize(
    ("case", "rounds"),
    [
        ("simulated", 4),
        ("simulated-settled", 3),
        ("simulated-settled", 4),
        ("simulated-sealed", 3),
        ("simulated-sealed", 4),
        ("simulated-pruned", 4),
        ("simulated-own-parts", 4),
        ("simulated-all-own-parts", 4),
        ("simulated-task", 4),
        ("simulated-table", 4),
        ("simulated-barren", 4),
        *(pytest.param(case, 4, marks=pytest.mark.long) for case in PRESETS),
    ],
)
def test_simulate_goes_on(stored, case, rounds):
    run = stored(f"{case}/run")
    questions.output_of("simulate", "--resume", "--out", run, *more(rounds))
    check_folder(run, case, rounds)


def test_an_extended_run_is_extended_twice_more_served_and_pruned(stored):
    run = stored(name := "simulated-extended/run")
    for rounds in (4, 5):
        questions.output_of("simulate", "--resume", "--out", run, *more(rounds))
    check_folder(run, "simulated-extended", 5)
    check_rpc(run, name, 5)
    pruned = questions.pruning(run)
    assert (pruned["through"], pruned["files"], pruned["audit"]["verdict"]) == (4, 20, "partial")


@pytest.mark.long
@pytest.mark.parametrize(
    ("case", "rounds"),
    [
        ("live", 4),
        ("live-settled", 4),
        ("live-sealed", 3),
        ("live-sealed", 4),
        ("live-one-ahead", 4),
        ("live-extended", 4),
        ("live-pruned", 4),
        ("live-own-parts", 4),
        ("live-task", 4),
        ("live-pfedme", 4),
        ("live-double-signing", 4),
    ],
)
def test_run_goes_on(stored, case, rounds):
    run = stored(f"{case}/run")
    call_in_each([run.parent], "run", "--resume", "--out=run", *more(rounds))
    check_live(run, case, rounds)


@pytest.mark.long
def test_a_validator_that_lost_its_store_fetches_the_old_blocks(stored):
    run = stored("live-extended/run")
    shutil.rmtree(run / "nodes" / "2" / "blobs")
    for file in (run / "nodes" / "2").glob("chain.sqlite*"):
        file.unlink()
    call_in_each([run.parent], "run", "--resume", "--out=run", *more(5))
    check_live(run, "live-extended", 5)


@pytest.mark.long
@pytest.mark.parametrize(
    ("case", "rounds"),
    [("hosts-extended", 4), ("hosts-tables", 4), ("hosts-sealed", 3), ("hosts-one-ahead", 4)],
)
def test_nodes_go_on(stored, case, rounds):
    folder = stored(case)
    run_nodes(folder, "--hash", furthest(case)["audit"]["genesis"], *more(rounds))
    check_hosts(folder, rounds)


@pytest.mark.long
def test_a_party_that_lost_its_run_folder_fetches_the_old_blocks(stored):
    folder = stored("hosts-sealed")
    shutil.rmtree(folder / "south" / "run")
    run_nodes(folder, *more(4))
    check_hosts(folder, 4)


def join_again(folder):
    with chdir(folder):
        return questions.output_of("genesis", "north/network.toml", "--out=new-genesis")


@pytest.mark.parametrize("case", ["hosts-extended", "hosts-tables"])
def test_old_cards_give_a_genesis(stored, case):
    lines = join_again(stored(case)).splitlines()
    for member in furthest(case)["report"]["devices"]:
        (line,) = (line for line in lines if member["address"] in line)
        assert {member["device"], str(member["samples"])} < set(line.split())


@pytest.mark.long
@pytest.mark.parametrize("genesis", ["genesis", "new-genesis"])
def test_old_keys_start_a_run_from_an_old_or_a_new_genesis(stored, genesis):
    folder = stored("hosts-unstarted")
    join_again(folder)
    run_nodes(folder, "--genesis", folder / genesis)
    first, *others = (questions.audit(folder / name / "run") for name in VALIDATORS)
    assert (first["verdict"], first["rounds"]) == ("verified", 3)
    assert others == [first] * 3


@pytest.mark.parametrize(
    "case",
    [
        "simulated-sealed",
        "simulated-changes",
        "simulated-private",
        *(pytest.param(case, marks=pytest.mark.long) for case in ("live-sealed", "live-changes")),
    ],
)
def test_a_run_of_format_2_goes_on(stored, case):
    run, then = stored(f"{case}/run", 2), RECORDED[2]["reading"][f"{case}/run"]
    if case.startswith("live"):
        call_in_each([run.parent], "run", "--resume", "--out=run", *more(4))
    else:
        questions.output_of("simulate", "--resume", "--out", run, *more(4))
    assert_as_recorded(questions.history(run)[: len(then["history"])], then["history"])
    findings = questions.audit(run, "--genesis", then["audit"]["genesis"])
    assert (findings["verdict"], findings["rounds"]) == ("verified", 4)


@pytest.mark.long
def test_keys_and_a_genesis_of_format_2_go_on(stored):
    run_nodes(folder := stored("hosts-sealed", 2))
    findings = questions.audit(folder / "north" / "run")
    assert (findings["verdict"], findings["rounds"]) == ("verified", 3)
