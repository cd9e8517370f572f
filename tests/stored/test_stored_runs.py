"""Run folders as each released format wrote them. Add an archive for a new format; change none.

Beside each folder is what `history --format csv` printed for it at the time.
"""

import io
import json
import tarfile
from pathlib import Path

import pandas
import pytest
import safetensors.numpy
from web3 import Web3

from fedquorum.audit.verify import verify
from fedquorum.cli.main import main
from fedquorum.node.folder import FORMAT, RunFolder
from tests.support import runs


@pytest.mark.parametrize("name", ["live", "tv-fedavg", "graded-shapley", "fedtsv"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_opens_whole(tmp_path, capsys, version, name):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    run, then = tmp_path / name, pandas.read_csv(tmp_path / f"{name}.csv")

    def output(command, *words):
        assert main([command, str(run), *map(str, words)]) == 0
        return capsys.readouterr().out

    findings = verify(run)
    assert (findings.verdict, findings.rounds) == ("verified", 3)
    now = pandas.read_csv(io.StringIO(output("history", "--format=csv")))
    assert now[then.columns].equals(then)
    rounds = json.loads(output("report", "--format=json"))["rounds"]
    assert [row["model_hash"] for row in rounds] == list(then.model_hash.unique())
    assert all(row["wall_seconds"] > 0 and row["test_accuracy"] > 0 for row in rounds)
    output("export", "--to", tmp_path / "model.safetensors")
    assert len(safetensors.numpy.load_file(tmp_path / "model.safetensors")) == 4
    assert RunFolder(run).config().nodes == 5
    with runs.served(RunFolder(run)) as url:
        assert Web3(Web3.HTTPProvider(url)).eth.block_number == 6
