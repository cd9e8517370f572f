import io
import json
import socket
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from fedquorum.audit import client, source
from fedquorum.audit.explain import explain
from fedquorum.audit.history import history
from fedquorum.chain.rpc import methods as rpc_methods
from fedquorum.chain.rpc.dispatch import Rpc
from fedquorum.cli.main import main
from fedquorum.errors import InputError
from fedquorum.node.events import Rejected
from fedquorum.node.folder import RunFolder
from fedquorum.scoring.fixed import ONE
from tests.support import runs
from tests.support.chain import LedgerChain, make_settlement, serving
from tests.support.runs import open_source


@pytest.fixture
def folder(tmp_path_factory):
    return runs.simulated_run(tmp_path_factory)


def printed(capsys, *words):
    assert main(["history", *map(str, words)]) == 0
    return capsys.readouterr().out


def test_rows_hold_what_the_blocks_decided(folder):
    with open_source(folder) as chain:
        rows = history(chain)
        assert [(row.round, row.device) for row in rows] == [
            (number, name) for number in (1, 2, 3) for name in runs.NAMES
        ]
        for row in rows:
            block, device = chain.block(2 * row.round).block, runs.NAMES.index(row.device)
            outcome, following = block.settlement.outcomes[device], block.settlement.following
            assert (row.score, row.shapley, row.weight, row.compute_share) == (
                outcome.score / ONE,
                outcome.shapley / ONE,
                outcome.weight / ONE,
                following.compute_shares[device] / ONE,
            )
            assert (row.model_hash, row.leader) == (following.model, runs.NAMES[block.proposer])
            assert row.selected == (outcome.weight > 0)


@pytest.mark.parametrize(("wanted", "name"), [("e", "e"), ("4", "e"), ("3", "3"), (3, "\u202ed")])
def test_a_text_is_a_name_before_it_is_an_index(folder, wanted, name):
    with open_source(folder) as chain:
        assert history(chain, wanted) == [row for row in history(chain) if row.device == name]
        assert [row.round for row in history(chain, wanted, 2)] == [2]


def test_pandas_reads_csv_and_json_alike(folder, capsys):
    from_json = pd.read_json(io.StringIO(printed(capsys, folder, "--format", "json")))
    from_csv = pd.read_csv(io.StringIO(printed(capsys, folder, "--format", "csv")))
    assert list(from_csv.device[:5]) == ["'=1+1", *runs.NAMES[1:]]
    names = ["device", "leader"]
    pd.testing.assert_frame_equal(from_json.drop(columns=names), from_csv.drop(columns=names))
    sums = from_json.groupby("round")[["weight", "compute_share", "bandwidth_share"]].sum()
    assert sums.to_numpy() == pytest.approx(1)


def test_a_name_cannot_reorder_a_terminal_line(folder, capsys):
    table = printed(capsys, folder)
    assert len(table.splitlines()) == 16
    assert "\\u202ed" in table
    assert "\u202e" not in table + printed(capsys, folder, "--explain")


def test_an_explanation_leads_from_attestations_to_blocks(folder):
    with open_source(folder) as chain:
        (explanation,) = explain(chain, 1, 2)
        settle = chain.block(4)
    assert list(explanation.attested) == runs.NAMES[:4]
    assert explanation.medians == explanation.attested["3"]
    assert explanation.medians["path"] == explanation.row.shapley
    assert explanation.criteria["samples"] == chain.spec.genesis.members[1].samples
    assert (explanation.seal.height, explanation.settle.digest) == (3, settle.block.digest)
    assert explanation.settle.signers == tuple(runs.NAMES[:3])


def test_an_explanation_names_why_an_update_was_rejected(folder, tmp_path, capsys):
    run = runs.copy_of(folder, tmp_path)
    runs.log(run, 0, Rejected(3, 4, "\x1b[2J"))
    text = printed(capsys, run.path, "--explain", "--device", "e")
    assert "missing. No valid update" in text
    assert "rejected the update: its parameters hold NaN" in text
    assert "\x1b" not in text
    (first, *_) = json.loads(printed(capsys, run.path, "--explain", "--device=e", "--format=json"))
    assert first["update"] is None
    assert "NaN" in first["rejections"]["=1+1"]


def test_a_url_gives_the_same_rows(folder):
    with (
        open_source(folder) as local,
        runs.served(RunFolder(folder)) as url,
        open_source(url) as remote,
    ):
        assert history(remote) == history(local)
        assert explain(remote, 0) == explain(local, 0)


def test_remote_logs_are_paged_and_follow_a_growing_chain(monkeypatch):
    assert source.LOGS_AT_ONCE <= rpc_methods.MOST_LOGS
    monkeypatch.setattr(rpc_methods, "MOST_LOGS", 12)
    monkeypatch.setattr(source, "LOGS_AT_ONCE", 12)
    chain = LedgerChain()
    with serving(Rpc(chain.spec, chain.store, {}.get)) as url, open_source(url) as remote:
        assert history(remote) == []
        chain.grow(15)
        assert [row.score for row in history(remote)] == [
            outcome.score / ONE
            for number in range(1, 8)
            for outcome in make_settlement(5, number).outcomes
        ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--device", "nobody"], "no device 'nobody'"),
        (["--device", "-1"], "an index from 0 to 4"),
        (["--round", "4"], "rounds 1 to 3 are settled"),
        (["--explain", "--format", "csv"], "does not fit in CSV"),
    ],
)
def test_bad_filters_are_named(folder, capsys, words, cause):
    assert main(["history", str(folder), *words]) == 2
    assert cause in capsys.readouterr().err


def test_a_lost_event_is_not_passed_over(folder, tmp_path):
    run = runs.copy_of(folder, tmp_path)
    runs.execute_sql(run, 0, "DELETE FROM logs WHERE height = 4 AND position = 1")
    with open_source(run.path) as chain, pytest.raises(InputError, match="event of round 2"):
        history(chain)


@pytest.mark.parametrize("command", ["history", "audit"])
def test_what_is_no_run_gets_a_clear_message(command, tmp_path, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        causes = {
            str(tmp_path): "holds no fedquorum run",
            str(tmp_path / "none"): "is no folder",
            f"http://127.0.0.1:{closed.getsockname()[1]}": "Connection refused",
            "ftp://127.0.0.1": "no usable URL",
        }
        for location, cause in causes.items():
            assert main([command, location]) == 2
            assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"<html>", "no fedquorum server"),
        (b'{"result": []}', "no fedquorum server"),
        (b'{"result": ["{}"]}', "serves a damaged run"),
        (b'{"error": {"code": -32601, "message": "\\u001b[2J"}}', r"refused .*\\x1b"),
        (b" " * (client.MOST_ANSWER_BYTES + 1), "more than the limit"),
    ],
    ids=["page", "empty", "genesis", "escape", "huge"],
)
def test_a_foreign_server_gets_a_clear_message(answer, cause):
    server = SimpleNamespace(handle=lambda _: answer)
    with serving(server) as url, pytest.raises(InputError, match=cause):
        open_source(url)


@pytest.mark.parametrize(
    ("words", "unwanted"), [(["history", "--explain"], {"torch", "eth"}), (["audit"], {"torch"})]
)
def test_heavy_libraries_stay_unloaded(folder, words, unwanted):
    code = (
        "import sys; from fedquorum.cli.main import main;"
        f"sys.exit(main({[*words, str(folder)]}) or len({unwanted} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_beyond_one_transaction_only_the_invited_have_events_and_all_have_rows(
    tmp_path, monkeypatch
):
    settings = {"nodes": 12, "rules.invited": 3, "training.steps": 2}
    with open_source(runs.simulate(tmp_path / "all", settings)) as source:
        expected = history(source)
    monkeypatch.setattr("fedquorum.contracts.bindings.MOST_INVITED", 11)
    with open_source(runs.simulate(tmp_path / "invited", settings)) as source:
        assert len(source.logs(2, 2)) == 3 + 1
        assert history(source) == expected
        assert history(source, device=7) == expected[7::12]
