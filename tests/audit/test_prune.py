from pathlib import Path

import pytest

from fedquorum.audit.prune import prune
from fedquorum.audit.verify import verify
from fedquorum.cli.main import main
from fedquorum.errors import InputError
from fedquorum.node import folder
from fedquorum.node.folder import RunFolder, locked
from tests.support import runs
from tests.support.commands import fedquorum


@pytest.fixture
def run(tmp_path_factory, tmp_path):
    return runs.copy_of(runs.live_run(tmp_path_factory), tmp_path)


def updates(run, number):
    headers = runs.block_of(run, 2 * number - 1).block.headers()
    return {header.update for header in headers.values()}


def stored(run):
    return {blob for node in run.nodes() for blob in node.blobs.hashes()}


def test_only_old_updates_go_and_the_audit_says_so(run, capsys):
    before = stored(run)
    assert main(["prune", str(run.path)]) == 0
    assert before - stored(run) == updates(run, 1) | updates(run, 2)
    assert main(["audit", str(run.path)]) == 0
    text = capsys.readouterr().out
    assert "The updates of rounds 1 to 2, and the models made of them: pruned" in text
    assert "The models of 1 of 3 rounds" in text
    assert "PARTLY VERIFIED" in text
    again = prune(run.path, keep=3)
    assert (again.through, again.files) == (2, 0)


def test_a_pruned_run_is_partial_over_a_url_too(run):
    prune(run.path, keep=1)
    with runs.served(run) as url:
        assert verify(url).verdict == "partial"


def test_pruning_excuses_no_model_and_no_later_update(run):
    prune(run.path, keep=1)
    for blob, expected in [
        (min(updates(run, 3)), (3, "update")),
        (runs.block_of(run, 2).block.settlement.following.model, (1, "model")),
    ]:
        for node in run.nodes():
            node.blobs.file(blob).unlink(missing_ok=True)
        fault = verify(run.path).fault
        assert (fault.round, fault.field) == expected


def test_a_pruned_live_run_can_be_extended(run):
    prune(run.path, keep=0)
    fedquorum("run", f"--out={run.path}", "--resume", "--rounds=4")
    findings = verify(run.path)
    assert (findings.verdict, findings.rounds) == ("partial", 4)


def test_an_update_that_is_also_a_model_stays(tmp_path):
    settings = {"nodes": 1, "strategy": "fedavg"}
    run = RunFolder(runs.simulate(tmp_path / "run", settings))
    assert runs.block_of(run, 2).block.settlement.following.model in updates(run, 1)
    prune(run.path, keep=0)
    runs.simulate(run.path, settings | {"rounds": 4}, resume=True)
    assert verify(run.path).passed


def test_a_round_that_is_only_sealed_keeps_its_updates(tmp_path):
    run = RunFolder(runs.simulate(tmp_path / "run"))
    runs.forge(run, 5, lambda block, _: (block.messages, None))
    assert prune(run.path, keep=0).through == 2
    assert updates(run, 3) <= stored(run)
    runs.simulate(run.path, resume=True)
    assert verify(run.path).verdict == "partial"


def test_a_pruning_that_is_cut_short_leaves_a_sound_run(run, monkeypatch):
    unlink, removed = Path.unlink, []

    def interrupted(file):
        if len(removed) == 3:
            raise KeyboardInterrupt
        removed.append(file)
        unlink(file)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", interrupted)
        prune(run.path, keep=0)
    assert verify(run.path).passed


def test_refusals_drop_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "LOCK_SECONDS", 0)
    before = stored(run)
    with locked(run.path), pytest.raises(InputError, match="still going"):
        prune(run.path, keep=0)
    with pytest.raises(InputError, match="cannot be -1"):
        prune(run.path, keep=-1)
    with pytest.raises(InputError, match="no folder"):
        prune(tmp_path / "none", keep=0)
    for node in range(4):
        runs.execute_sql(run, node, "UPDATE blocks SET certified = x'00' WHERE height = 6")
    with pytest.raises(InputError, match="damaged"):
        prune(run.path, keep=0)
    assert stored(run) == before
    assert RunFolder(run.path).manifest.pruned_through == 0
    assert not (tmp_path / "none").exists()
