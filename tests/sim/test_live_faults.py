"""Real processes that are killed, lie, or run into trouble."""

import os
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from fedquorum.cli.main import main
from fedquorum.node.events import Evidence, Silent, Started
from tests.support import runs
from tests.support.commands import (
    IMPATIENT,
    all_gone,
    blocks_of,
    events_of,
    fedquorum,
    finish,
    model_hashes,
    read_until,
    started,
)

pytestmark = pytest.mark.long

PACED = "--set=resources.compute_pool=40000"


def faults(*staged):
    tables = (
        f'{{kind="{kind}",node={node},round={number},seconds={seconds}}}'
        for kind, node, number, seconds in staged
    )
    return f"--set=faults=[{','.join(tables)}]"


def node_process(path, node):
    return psutil.Process(events_of(path, node, Started)[-1].process)


def test_rounds_go_on_without_the_leader_its_broker_and_a_device(tmp_path):
    # Node 1 leads the seal of round 2, and device 5 uploads through its broker.
    staged = faults(("crash", 1, 2, 0), ("crash", 4, 3, 0))
    output = fedquorum("run", "--nodes=6", "--rounds=4", staged, *IMPATIENT, "--out", tmp_path)
    blocks = blocks_of(tmp_path)
    assert blocks[2].commits[0].view >= 1
    assert set(blocks[6].block.headers()) == {0, 2, 3, 5}
    assert "updates 4 in, 2 missing" in output
    assert "node-1 was killed by SIGKILL" in output
    assert main(["audit", str(tmp_path)]) == 0


def test_restarted_and_wiped_nodes_catch_up_and_change_no_model(tmp_path):
    staged = faults(("wipe", 2, 3, 0.3), ("wipe", 4, 2, 0), ("restart", 0, 7, 0.3))
    words = ["--nodes=5", "--rounds=8", staged, "--set=network.view_timeout=1"]
    fedquorum("run", *words, "--out", tmp_path / "run")
    unbroken = runs.simulate(tmp_path / "unbroken", {"rounds": 8, "model.hidden": 128})
    assert model_hashes(tmp_path / "run") == model_hashes(unbroken)
    # It votes again. If it missed two turns while it only watched, it does not lead yet.
    assert 2 in {vote.sender for each in blocks_of(tmp_path / "run")[8:] for vote in each.commits}
    # The wiped validator's folder is whole again: it passes an audit on its own.
    for other in (0, 1, 3, 4):
        shutil.rmtree(tmp_path / "run" / "nodes" / str(other))
    assert main(["audit", str(tmp_path / "run")]) == 0


def test_killing_everything_loses_no_round_and_a_finished_run_can_be_extended(tmp_path):
    path, draw, committed = tmp_path / "run", random.Random(0), []
    words = ["run", "--nodes=5", "--rounds=12", PACED, "--resume", "--out", path]
    for cue in ("Genesis", "accuracy", "accuracy"):
        with started(*words) as process:
            read_until(process, cue)
            time.sleep(draw.uniform(0, 0.3))
            everyone = [process, *process.children()]
            os.killpg(process.pid, signal.SIGKILL)
            assert all_gone(everyone)
        before, committed = committed, model_hashes(path)
        assert committed[: len(before)] == before
    assert 2 <= len(committed) < 12
    fedquorum("run", "--resume", "--rounds=14", "--out", path)
    unbroken = runs.simulate(tmp_path / "unbroken", {"rounds": 14, "model.hidden": 128})
    assert model_hashes(path) == model_hashes(unbroken)
    assert main(["audit", str(path)]) == 0


def test_more_than_f_down_are_named_and_the_run_heals_or_fails(tmp_path):
    with started("run", "--rounds=1000", PACED, *IMPATIENT, "--out", tmp_path) as process:
        read_until(process, "round    1/")
        victims = [node_process(tmp_path, node) for node in (1, 2)]
        for victim in victims:
            victim.suspend()
        read_until(process, "nothing is heard from node-1, node-2; no block can commit")
        height = len(blocks_of(tmp_path))
        time.sleep(1)
        assert len(blocks_of(tmp_path)) == height
        for victim in victims:
            victim.resume()
        read_until(process, f"{height // 2 + 2}/1000")
        for victim in victims:
            victim.kill()
        assert "node-1, node-2 died, and 3 of 4" in finish(process, status=1)


def test_liars_and_a_malformed_update_are_reported_and_change_nothing(tmp_path):
    staged = faults(("equivocate", 0, 1, 0), ("wrong-scores", 3, 1, 0))
    attack = '--set=attacks=[{kind="nan",devices=[6]}]'
    words = ["--nodes=7", "--rounds=1", "--set=network.validators=7", staged, attack]
    output = fedquorum("run", *words, *IMPATIENT, "--out", tmp_path)
    assert "node-0 signed two conflicting" in output
    assert "refused node-3's block: the score of node-0" in output
    assert "left out node-6's update: its parameters hold NaN" in output
    evidence = [each for node in range(7) for each in events_of(tmp_path, node, Evidence)]
    assert {each.offender for each in evidence} == {0}
    assert main(["audit", str(tmp_path)]) == 0


BUSY_TASK = """
import time
import torch

def model():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))

def step(model, optimizer, inputs, targets):
    until = time.monotonic() + 4
    while time.monotonic() < until:
        pass
    torch.nn.functional.cross_entropy(model(inputs), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    return 1.0
"""


def test_training_that_outlasts_the_keep_alive_loses_no_connection(tmp_path):
    (tmp_path / "task.py").write_text(BUSY_TASK)
    prelude = (
        "import asyncio, fedquorum.net.mqtt.client as client\n"
        "client.KEEP_ALIVE_SECONDS = 2\n"
        "connect = asyncio.open_connection\n"
        "asyncio.open_connection = lambda **o: print('<connect>', flush=True) or connect(**o)"
    )
    words = ["--nodes=2", "--rounds=1", f"--set=task={tmp_path}/task.py", "--set=training.steps=1"]
    words += ["--set=network.silence=3", "--set=strategy=fedavg", "--out", tmp_path / "run"]
    with started("run", *words, prelude=prelude) as process:
        output = finish(process)
    assert "updates 2 in, 0 missing" in output
    assert output.count("<connect>") == 4
    assert not events_of(tmp_path / "run", 0, Silent)


def test_a_straggler_is_left_behind_at_the_deadline(tmp_path):
    words = ["--nodes=5", "--rounds=2", faults(("slow", 4, 2, 1000)), "--set=network.deadline=3"]
    assert "1 missing" in fedquorum("run", *words, "--out", tmp_path)
    assert set(blocks_of(tmp_path)[2].block.headers()) == {0, 1, 2, 3}


def test_an_error_in_the_users_code_is_shown_once_with_its_node(tmp_path):
    (tmp_path / "task.py").write_text(BUSY_TASK.replace("until = time", "until = 1 / 0 + time"))
    words = [f"--set=task={tmp_path}/task.py", "--out", tmp_path / "run"]
    output = fedquorum("run", *words, status=1)
    assert output.count("Traceback") == output.count("1 / 0") == output.count("error: node-") == 1


def test_validators_are_told_when_a_part_gives_each_another_result(tmp_path):
    (tmp_path / "parts.py").write_text(
        "import os\nfrom fedquorum.protocol.parts.own import part\n"
        "@part('weighting')\ndef by_chance(this):\n"
        "    return [os.getpid() + place for place, _ in enumerate(this.devices)]\n"
    )
    words = [f"--set=parts.file={tmp_path}/parts.py", "--set=parts.weighting=by-chance"]
    output = fedquorum("run", *words, "--out", tmp_path / "run", status=1)
    assert "settles round 1 differently from node-" in output
    assert "the weight of node-" in output


def test_a_run_in_which_no_update_counts_fails(tmp_path):
    words = ["--rounds=2", "--set=training.learning_rate=1e9", "--out", tmp_path]
    assert "no update earned any weight for 2 rounds" in fedquorum("run", *words, status=1)


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(tmp_path):
    mount = ["mount", "-t", "tmpfs", "tmpfs", tmp_path, "-o"]
    if subprocess.run([*mount, "size=5m"], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        words = ["run", "--nodes=5", "--rounds=8", "--resume", "--out", tmp_path / "run"]
        output = fedquorum(*words, status=1)
        assert "No space left on device" in output or "disk is full" in output, output
        assert "Traceback" not in output
        subprocess.run([*mount, "remount,size=100m"], check=True)
        fedquorum(*words)
        unbroken = runs.simulate(tmp_path / "unbroken", {"rounds": 8, "model.hidden": 128})
        assert model_hashes(tmp_path / "run") == model_hashes(unbroken)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
