"""Chains on which a whole quorum signed something wrong."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from fedquorum.audit.remeasure import measure_with
from fedquorum.audit.verify import verify
from fedquorum.cli.main import main
from fedquorum.config.loading import build_config
from fedquorum.errors import InputError
from fedquorum.protocol.amendments import Amendment
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Kind
from fedquorum.sim import rounds
from tests.support import runs

OWN_PARTS = Path(__file__).parents[2] / "examples" / "own_rule" / "parts.py"


@pytest.fixture
def run(tmp_path_factory, tmp_path):
    return runs.copy_of(runs.simulated_run(tmp_path_factory), tmp_path)


def place(location, **options):
    fault = verify(location, **options).fault
    return fault.round, fault.device, fault.field


def raising(field):
    def change(block, _):
        outcomes = list(block.settlement.outcomes)
        outcomes[2] = replace(outcomes[2], **{field: getattr(outcomes[2], field) + 1})
        return block.messages, replace(block.settlement, outcomes=tuple(outcomes))

    return change


def following(**fields):
    return lambda block, _: (
        block.messages,
        replace(block.settlement, following=replace(block.settlement.following, **fields)),
    )


@pytest.mark.parametrize("field", ["score", "shapley", "weight", "scale"])
def test_a_figure_that_is_off_by_one(run, field, capsys):
    runs.forge(run, 4, raising(field))
    assert main(["audit", str(run.path)]) == 1
    assert f"FAULT in round 2, device 3, field {field}: " in capsys.readouterr().out


def test_wrong_scores_behind_a_url(run):
    runs.forge(run, 6, raising("score"))
    with runs.served(run) as url:
        assert place(url) == (3, "3", "score")


def test_wrong_shares_and_models(run):
    runs.forge(run, 6, following(bandwidth_shares=(1,) * 5))
    assert place(run.path) == (3, "=1+1", "bandwidth_share")
    runs.forge(run, 4, following(model=run.spec.genesis.start.model))
    assert place(run.path) == (2, None, "model")


def test_too_few_attestations_and_a_forged_header(run):
    runs.forge(run, 4, lambda block, _: (block.messages[:2], block.settlement))
    assert place(run.path) == (2, None, "attestations")
    runs.forge(run, 3, lambda block, _: ([replace(block.messages[0], sender=1)], None))
    assert place(run.path) == (2, None, "seal")


def test_a_proposer_out_of_turn(run):
    runs.forge(run, 1, lambda block, _: (block.messages, None), proposer=3)
    assert place(run.path) == (1, None, "proposer")


def test_a_sealed_update_that_is_malformed(tmp_path, monkeypatch):
    attack = {"kind": "scale", "devices": [1], "strength": 1e9}
    with monkeypatch.context() as patch:
        patch.setattr("fedquorum.protocol.round.check_sent", lambda *_: None)
        path = runs.simulate(tmp_path / "run", {"rounds": 1, "attacks": [attack]})
    fault = verify(path).fault
    assert (fault.round, fault.device, fault.field) == (1, "node-1", "update")
    assert "beyond" in fault.message


@pytest.fixture
def amended(tmp_path):
    path = runs.simulate(tmp_path / "run", {"rounds": 1})
    return runs.copy_of(runs.simulate(path, {"rounds": 2}, resume=True), tmp_path)


def test_more_rounds_are_verified_from_the_first_genesis_and_missed_when_cut(amended):
    findings = verify(amended.path, amended.spec.hash)
    assert (findings.verdict, findings.rounds, findings.planned_rounds) == ("verified", 2, 2)
    cuts = (f"DELETE FROM {table} WHERE height > 2" for table in ("blocks", "logs", "headers"))
    runs.execute_sql(amended, 0, *cuts)
    assert verify(amended.path).verdict == "truncated"


@pytest.mark.parametrize(
    ("approvals", "field"),
    [
        ([], "link"),
        ([(0, 3, 2), (1, 3, 2)], "amendment"),
        ([(0, 3, 2), (1, 3, 2), (4, 3, 2)], "amendment"),
        ([(0, 3, 2), (1, 3, 2), (2, 3, 9)], "amendment"),
        ([(0, 1, 2), (1, 1, 2), (2, 1, 2)], "amendment"),
    ],
    ids=["none", "too few", "a device's", "of different amendments", "replayed"],
)
def test_more_rounds_need_a_quorums_approvals(amended, approvals, field):
    def change(block, signers):
        signed = [
            signers[signer].sign(Kind.APPROVAL, height, encode(Amendment(rounds)))
            for signer, height, rounds in approvals
        ]
        return block.messages, None, signed

    runs.forge(amended, 3, change)
    assert place(amended.path) == (2, None, field)


def test_a_chain_state_that_does_not_follow(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "fedquorum.chain.ledger.after_leaders",
            lambda state, *_, most: replace(state, last_round=9),
        )
        runs.forge(run, 1, lambda block, _: (block.messages, None))
    assert place(run.path) == (1, None, "chain state")


def test_own_parts_run_only_from_the_auditors_copy(tmp_path):
    parts = Path(shutil.copy(OWN_PARTS, tmp_path))
    path = runs.simulate(tmp_path / "run", {"strategy": "strict", "parts.file": parts, "rounds": 2})
    parts.write_text("raise SystemExit('the folder names this file')")
    findings = verify(path)
    assert findings.verdict == "partial"
    assert any("--parts FILE" in entry for entry in findings.unchecked)
    assert not any("scores" in entry for entry in findings.checked)
    assert verify(path, parts_file=OWN_PARTS).verdict == "verified"
    with pytest.raises(InputError, match="not this run's file of parts"):
        verify(path, parts_file=parts)
    run = runs.copy_of(path, tmp_path)
    runs.forge(run, 4, raising("weight"))
    assert place(run.path, parts_file=OWN_PARTS) == (2, "node-2", "weight")


def remeasured(path, capsys, settings=""):
    config = path.parent / "mine.toml"
    config.write_text(f"model.hidden = 16\n{settings}")
    status = main(["audit", str(path), "--remeasure", str(config), "--format", "json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(("liars", "verdict"), [([1], "verified"), ([0, 1, 3], "disputed")])
def test_remeasuring_names_those_who_lied(tmp_path, monkeypatch, capsys, liars, verdict):
    honest = rounds._by_validators

    def lying(*arguments):
        found = honest(*arguments)
        for liar in liars:
            attestation, seconds = found[liar]
            if not isinstance(attestation, bool):
                figures = attestation.figures | {"norm": (0, *attestation.figures["norm"][1:])}
                found[liar] = replace(attestation, figures=figures), seconds
        return found

    monkeypatch.setattr(rounds, "_by_validators", lying)
    path = runs.simulate(tmp_path / "run", {"rounds": 2, "seed": 5})
    assert verify(path).verdict == "verified"
    status, findings = remeasured(path, capsys)
    assert (status, findings["verdict"]) == (verdict == "disputed", verdict)
    named = [each for each in findings["far_off"] if each["validator"]]
    assert [each["validator"] for each in named] == [f"node-{liar}" for liar in liars]
    first = named[0]["first"]
    assert (named[0]["count"], first["device"], first["figure"]) == (2, "node-0", "norm")


def test_own_validation_sets_and_arrival_order_accuse_nobody(tmp_path, capsys):
    # The copier has the lowest index but arrives last, so member order would blame its victim.
    attack = {"kind": "copy", "devices": [0]}
    settings = {"data.own_validation": True, "data.validation": 60, "attacks": [attack]}
    path = runs.simulate(tmp_path / "run", settings)
    assert main(["history", str(path), "--explain", "--device=0", "--format=json"]) == 0
    assert any(each["medians"]["copy"] for each in json.loads(capsys.readouterr().out))
    status, findings = remeasured(path, capsys, "data = {own_validation = true, validation = 60}")
    assert (status, findings["far_off"]) == (0, [])
    assert any("`copy`" in entry for entry in findings["unchecked"])


def test_private_validation_data_cannot_be_remeasured():
    config = build_config({}, {"data.name": "csv", "data.path": "mine.csv"})
    with pytest.raises(InputError, match="data that only it holds"):
        measure_with(config, SimpleNamespace(hosts=True), None, None)


def test_remeasuring_refuses_another_model(run, tmp_path, capsys):
    (tmp_path / "mine.toml").touch()
    assert main(["audit", str(run.path), "--remeasure", str(tmp_path / "mine.toml")]) == 2
    assert "builds another model" in capsys.readouterr().err
