import json
from decimal import Decimal

import pytest

import fedquorum
from fedquorum.chain.evm import Evm
from fedquorum.cli.main import main
from fedquorum.contracts.bindings import LEDGER, word
from fedquorum.scoring.fixed import ONE
from tests.support import runs
from tests.support.chain import selector
from tests.support.runs import open_source


@pytest.fixture
def folder(tmp_path_factory):
    return runs.simulated_run(tmp_path_factory)


def printed(capsys, *words):
    assert main([*map(str, words)]) == 0
    return capsys.readouterr().out


def test_the_history_the_ledger_the_audit_and_the_report_agree(tmp_path, capsys):
    # More than the five devices of one storage word, of which one earns nothing.
    attacks = [{"kind": "free-ride", "devices": [5]}]
    folder = runs.simulate(
        tmp_path / "run", {"nodes": 7, "data.partition": "uneven", "attacks": attacks}
    )
    found = fedquorum.contributions(folder)
    assert list(found) == ["device", "samples", "contribution"]
    shares = list(found.contribution)
    assert (sum(shares), shares[5], len(set(shares)) > 3) == (pytest.approx(1, abs=1e-12), 0, True)
    same = pytest.approx(shares, abs=2 / ONE)
    assert list(fedquorum.history(folder).groupby("device").weight.mean()) == same
    assert list(fedquorum.verify(folder).contributions.values()) == same
    report = json.loads(printed(capsys, "report", folder, "--format", "json"))
    assert [each["contribution"] for each in report["devices"]] == same
    with open_source(folder) as source:
        evm, call = Evm(source.spec, source.store), selector("contribution(uint256)")
        answers = [evm.call(6, bytes(20), LEDGER.address, call + word(d), 10**6) for d in range(7)]
    assert [int.from_bytes(answer) / ONE for answer in answers] == same


@pytest.mark.parametrize("budget", ["0.01", "100", " 2500.5", "9999999999999.99", "0"])
def test_a_budget_is_divided_to_the_cent(folder, capsys, budget):
    text = printed(capsys, "contributions", folder, "--budget", budget, "--format", "json")
    rows = json.loads(text, parse_float=Decimal)
    assert sum(row["amount"] for row in rows) == Decimal(budget)
    for row in rows:
        due = Decimal(budget) * Decimal(row["contribution"])
        assert abs(row["amount"] - due) < Decimal("0.01") + Decimal(budget) / ONE
    assert rows[4]["amount"] == 0
    assert fedquorum.contributions(folder, budget=budget).amount.sum() == pytest.approx(
        float(budget)
    )


@pytest.mark.parametrize("budget", ["1,500", "1.500", "-5", "$5", "1e3", "nan", "", "9" * 10**5])
def test_a_budget_that_could_be_misread_is_refused(folder, capsys, budget):
    assert main(["contributions", str(folder), f"--budget={budget}"]) == 2
    assert "write it like 2500" in capsys.readouterr().err


def test_names_stay_text(folder, capsys):
    assert "\n'=1+1," in printed(capsys, "contributions", folder, "--format", "csv")
    assert "\\u202ed" in printed(capsys, "contributions", folder)


def test_an_explanation_says_why_and_what_would_change_it(tmp_path, capsys):
    attacks = [{"kind": "scale", "devices": [0]}, {"kind": "lie-samples", "devices": [1]}]
    folder = runs.simulate(tmp_path / "run", {"attacks": attacks, "training.steps": 50})
    first, second, third, *_ = printed(capsys, "history", folder, "--round=3", "--explain").split(
        "\n\n"
    )
    assert "times as long as usual" in first
    assert "It would count below 3 times, or 30%" in first
    assert "count 1.19 times, and more would add nothing" in second
    assert "count 1.00 times." in third
    assert "about as much as the others'" in third
