"""Stored run folders give the answers that the release which wrote them gave."""

import csv
import tarfile
from pathlib import Path

import pytest
import safetensors.numpy

from tests.stored import questions
from tests.stored.archive import ANSWERS, RECORDED, assert_as_recorded
from tests.stored.tampering import TAMPERS

REASONS = {
    "It was not invited.",
    "No valid update of its own came in time.",
    "Its update is empty, noise, or a copy of an earlier one.",
    "Its update's value is far below zero.",
    "Its update pulls hard towards wrong answers.",
    "It is on probation after several harmful updates.",
    "Its credit is below zero.",
    "Devices ranked ahead of it took every seat (4).",
    "Multi-Krum keeps the 4 updates that lie closest to others.",
    "The weighting reputation gave it no weight.",
    "The selection drop-worst left it out.",
}


def recorded(question):
    return pytest.mark.parametrize(
        ("form", "name"), [(form, name) for form in RECORDED for name in RECORDED[form][question]]
    )


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_archive_holds_every_preset_and_reason_and_a_cheat():
    readings = ANSWERS["reading"]
    assert sum(name.startswith("preset-") for name in readings) == 26
    assert {row["reason"] for each in readings.values() for row in each["explanations"]} > REASONS
    cheated = readings["live-double-signing/run"]
    assert cheated["audit"]["offences"] and cheated["report"]["totals"]["view_changes"]


@recorded("reading")
def test_history_audit_report_export_and_prune(stored, form, name):
    run, answers = stored(name, form), RECORDED[form]
    before = contents(run)
    assert_as_recorded(questions.reading(run, run.with_name("parts.py")), answers["reading"][name])
    # Whoever reads the log that a killed node left rebuilds SQLite's index of it.
    changed = {file for file, _ in before.items() ^ contents(run).items()}
    assert {file.name for file in changed} <= {"chain.sqlite-shm"}
    assert_as_recorded(questions.pruning(run), answers["pruning"][name])


@recorded("serving")
def test_serve(stored, form, name):
    assert_as_recorded(questions.serving(stored(name, form)), RECORDED[form]["serving"][name])


@pytest.mark.parametrize("tamper", TAMPERS)
@recorded("tampered")
def test_a_tampered_folder_fails(stored, form, name, tamper):
    TAMPERS[tamper](run := stored(name, form))
    findings = questions.audit(run)
    assert findings["status"] == 1
    assert_as_recorded(findings, RECORDED[form]["tampered"][name][tamper])


@recorded("forged")
def test_a_wrong_block_that_a_quorum_signed_fails(stored, form, name):
    findings, field = questions.audit(stored(name, form)), name[len("forged-") : -len("/run")]
    assert findings["fault"] == {"field": field, "round": 2, "device": "node-4"}
    assert_as_recorded(findings, RECORDED[form]["forged"][name])


@pytest.mark.parametrize("name", ["live", "tv-fedavg", "graded-shapley", "fedtsv"])
def test_the_first_archive(tmp_path, name):
    """Beside each folder is what `history --format csv` printed for it at the time."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    run = tmp_path / name
    then = list(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()))
    assert_as_recorded(questions.history(run), then)
    findings = questions.audit(run)
    assert (findings["verdict"], findings["rounds"]) == ("verified", 3)
    rounds = questions.report(run)["rounds"]
    assert [row["model_hash"] for row in rounds] == [row["model_hash"] for row in then[::5]]
    assert all(row["wall_seconds"] > 0 and row["test_accuracy"] > 0 for row in rounds)
    questions.output_of("export", run, "--to", tmp_path / "model.safetensors")
    assert len(safetensors.numpy.load_file(tmp_path / "model.safetensors")) == 4
    with questions.served(run) as url:
        assert questions.rpc(url, "eth_blockNumber") == "0x6"
