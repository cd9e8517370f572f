"""Real processes, brokers and EVMs, when all goes well."""

import json
import re
import signal
import socket
import stat
from pathlib import Path

import pytest
import safetensors.torch
import torch
from platformdirs import user_state_path
from web3 import Web3

from fedquorum.chain.store import Store
from fedquorum.cli.main import main
from fedquorum.config.loading import load_config
from fedquorum.deploy.local.keyring import Keyring
from fedquorum.learning.task import load_task
from fedquorum.node.events import Evaluated, Span, Started
from fedquorum.node.folder import RunFolder
from tests.support.commands import (
    all_gone,
    events_of,
    fedquorum,
    finish,
    model_hashes,
    read_until,
    started,
)

DEMO = Path(__file__).parents[2] / "examples" / "demo.toml"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "run"
    return path, fedquorum("run", DEMO, "--out", path)


def test_the_demo_learns_and_prints_plain_lines(demo):
    path, output = demo
    pattern = (
        r"^round +\d+/10  leader (node-\d)  accuracy +([\d.]+)%  updates 4 in, 0 missing  "
        r"training [\d.]+ s  consensus [\d.]+ s"
    )
    rounds = re.findall(pattern, output, re.MULTILINE)
    assert len(rounds) == 10, output
    assert len({leader for leader, _ in rounds}) == 4
    assert float(rounds[-1][1]) >= 90
    assert f"fedquorum history {path}" in output
    assert not re.search("[\x1b\r]", output)


def test_nodes_are_processes_that_end_on_one_block_and_keep_to_their_shares(demo):
    path, _ = demo
    assert len({events_of(path, node, Started)[0].process for node in range(4)}) == 4
    heads = set()
    for folder in RunFolder(path).nodes():
        with Store(folder.chain, read_only=True) as store:
            heads.add((store.height, store.block(store.height).block.state_root))
    assert [height for height, _ in heads] == [20]
    throttled = {span.phase for span in events_of(path, 0, Span) if span.throttled}
    assert throttled == {"train", "upload"}


def test_keys_are_encrypted_with_one_private_secret(demo):
    path, _ = demo
    keyring = Keyring.of(RunFolder(path))
    stored = b"".join(file.read_bytes() for file in path.rglob("*") if file.is_file())
    for index in range(4):
        secret = keyring.key(index).secret
        assert secret not in stored
        assert secret.hex().encode() not in stored
    [secret] = (file for file in user_state_path("fedquorum").glob("secrets/*"))
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert secret.read_bytes() not in stored


def test_the_exported_model_loads_and_has_the_reported_accuracy(demo, tmp_path, capsys):
    path, _ = demo
    file = tmp_path / "model.safetensors"
    assert main(["export", str(path), "--to", str(file)]) == 0
    task = load_task(load_config(DEMO))
    model = task.build_model()
    model.load_state_dict(safetensors.torch.load_file(file), strict=True)
    inputs, targets = task.test().batch(torch.arange(len(task.test())))
    accuracy = (model(inputs).argmax(1) == targets).float().mean().item()
    assert accuracy == pytest.approx(events_of(path, 0, Evaluated)[-1].metrics["accuracy"])
    assert main(["export", str(path), "--to", str(file)]) == 2
    assert main(["export", str(path), "--to", str(tmp_path / "other"), "--round", "11"]) == 2
    assert "no round 11" in capsys.readouterr().err


def test_two_runs_at_once_and_a_simulation_give_the_same_models(tmp_path):
    attacks = '[{kind="copy",devices=[1]},{kind="little-is-enough",devices=[6]}]'
    words = [
        "--nodes=7",
        "--rounds=3",
        "--set=data.partition=dirichlet",
        f"--set=attacks={attacks}",
    ]
    with (
        started("run", *words, "--out", tmp_path / "a") as first,
        started(
            "run",
            *words,
            "--set=network.loss=0.03",
            "--set=network.delay=0.01",
            "--set=network.view_timeout=1",
            "--out",
            tmp_path / "b",
        ) as second,
    ):
        finish(first), finish(second)
    fedquorum("simulate", *words, "--out", tmp_path / "c")
    hashes = model_hashes(tmp_path / "a")
    assert len(set(hashes)) == 3
    assert hashes == model_hashes(tmp_path / "b") == model_hashes(tmp_path / "c")


def test_devices_that_keep_a_model_of_their_own_resume_alike_live_and_simulated(tmp_path):
    words = ["--nodes=2", "--set=strategy=shapfed", "--set=training.steps=5"]
    for command in ("run", "simulate"):
        output = fedquorum(command, *words, "--rounds=2", "--out", tmp_path / command)
        assert ("no faulty one is tolerated" in output) == (command == "run")
        fedquorum(command, "--resume", "--rounds=4", "--out", tmp_path / command)
    assert len(set(model_hashes(tmp_path / "run"))) == 4
    assert model_hashes(tmp_path / "run") == model_hashes(tmp_path / "simulate")


def test_a_going_run_can_be_read_but_not_entered_and_ctrl_c_leaves_nothing(tmp_path, capsys):
    with started("run", DEMO, "--rounds=1000", "--out", tmp_path) as process:
        output = read_until(process, "round    2/")
        explorer, *validators = re.findall(r"http://[\d.:]+", output)
        assert len(validators) == 4
        blocks = {
            Web3(Web3.HTTPProvider(url)).eth.get_block(2).hash for url in (explorer, *validators)
        }
        assert len(blocks) == 1
        assert main(["history", str(tmp_path), "--format", "json", "--round", "1"]) == 0
        assert sum(row["weight"] for row in json.loads(capsys.readouterr().out)) == pytest.approx(1)
        assert "still going" in fedquorum("run", "--resume", "--out", tmp_path, status=2)
        children = process.children(recursive=True)
        listening = {c.laddr.ip for child in children for c in child.net_connections()}
        assert listening == {"127.0.0.1"}
        for each in (process, *children):
            each.send_signal(signal.SIGINT)
        assert "Traceback" not in finish(process, status=130)
        assert not any(child.is_running() for child in children)


def test_nodes_do_not_outlive_a_killed_launcher(tmp_path):
    with started("run", DEMO, "--rounds=1000", "--out", tmp_path) as process:
        read_until(process, "round    1/")
        children = process.children(recursive=True)
        process.kill()
        assert all_gone(children)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--set", "data.nmae=mnist"], "did you mean data.name"),
        (["--nodes", "0"], "nodes cannot be '0'"),
        (["--set", "strategy=best"], "choose from"),
        (["missing.toml"], "missing.toml"),
        (["--set", "data.name=mnist", "--set", "data.path=nowhere"], "nowhere"),
        (["--set", "task=nothing.py"], "nothing.py"),
        (["--set", "network.validators=5"], "only 4 nodes"),
        (["--resume"], "no run to resume"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(tmp_path, capsys, words, cause):
    assert main(["run", *words, "--out", str(tmp_path / "run")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_port_in_use_is_named(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        words = ["--nodes=1", f"--set=network.ports=[{port}]", f"--out={tmp_path}"]
        assert main(["run", *words]) == 2
    assert f"port {port}: Address already in use" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "already holds a run"),
        (["--resume", "--seed=1"], "seed is 1, but the run"),
        (["--resume", "--rounds=2"], "cannot get fewer"),
    ],
)
def test_an_existing_run_is_never_overwritten(demo, capsys, words, cause):
    path, _ = demo

    def contents():
        return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}

    before = contents()
    assert main(["run", *words, "--out", str(path)]) == 2
    assert cause in capsys.readouterr().err
    assert contents() == before
