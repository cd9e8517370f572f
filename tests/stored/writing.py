"""The run folders that record.py has a release write.

Commands write them. The release's internals, here those of format 2, serve only to spare imports,
to stop a node at a chosen block and to forge blocks.
"""

import multiprocessing
import os
import shutil
import signal
import sqlite3
import sys
import time
from contextlib import closing, contextmanager

import torch
from msgspec.structs import replace
from sklearn.datasets import load_wine

from fedquorum.chain.store import Store
from fedquorum.cli.main import main
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.parts.presets import PRESETS
from tests.support.runs import forge

PATIENCE = 90
TINY = {
    "nodes": 5,
    "rounds": 3,
    "model.hidden": 2,
    "training.steps": 8,
    "training.learning_rate": 0.1,
    "data.validation": 100,
}
QUICK = {"network.view_timeout": 2, "network.silence": 5, "network.linger": 10}
PARTIES = ["north", "east", "south", "west", "clinic"]
FIRST_PORT = 21100

# Between them, these give every reason for which a built-in part leaves a device out.
PRESET_SETTINGS = {
    "gated": {
        "nodes": 10,
        "model.hidden": 4,
        "rules.seats": 0.5,
        "attacks": '[{kind="free-ride", devices=[0]}, {kind="scale", devices=[1], stop=2},'
        '{kind="scale", devices=[2], stop=1}, {kind="nan", devices=[4], start=3}]',
    },
}
SKEWED = {"data.partition": '"uneven-dirichlet"', "attacks": '[{kind="scale", devices=[3]}]'}

SOME_PARTS = """from fedquorum.protocol.parts.own import part, preset


@part("selection", figures=["loss"])
def drop_worst(this):
    worst = max(this.devices, key=lambda device: device.figures["loss"])
    worst.memory["drops"] += 1
    return [device is not worst for device in this.devices]


@part("weighting")
def fewer_drops(this):
    return [device.samples / (1 + device.memory["drops"]) for device in this.devices]


mine = preset("fedavg", selection=drop_worst, weighting=fewer_drops)
"""
ALL_PARTS = (
    SOME_PARTS
    + """

@part("invitation")
def all_but_one(this):
    resting = this.random.randrange(len(this.devices))
    return [device.index != resting for device in this.devices]


@part("valuation", figures=["loss"])
def low_loss(this):
    return [3 - device.figures["loss"] for device in this.devices]


@part("reputation")
def halving(this):
    for device in this.devices:
        device.memory["standing"] = device.memory["standing"] / 2 + device.value
    return [device.memory["standing"] for device in this.devices]


@part("ranking", grades=True)
def by_grade(this):
    return [device.grade + abs(device.reputation) + device.age for device in this.devices]


@part("clipping", figures=["norm"])
def shortened(this):
    return [1 / (1 + device.figures["norm"]) for device in this.devices]


@part("combination")
def midrange(changes, weights):
    return (changes.min(axis=0) + changes.max(axis=0)) / 2


@part("allocation")
def by_merit(this):
    return [device.score + device.weight for device in this.devices]


all_mine = preset(
    "fedavg",
    invitation=all_but_one,
    valuation=low_loss,
    reputation=halving,
    ranking=by_grade,
    selection=drop_worst,
    weighting=fewer_drops,
    clipping=shortened,
    combination=midrange,
    allocation=by_merit,
)
"""
)
TASK = '''"""A regression with buffers, a frozen layer, an optimiser and a metric."""

import torch
from torch import nn


def model():
    frozen = nn.Linear(3, 4).requires_grad_(False)
    return nn.Sequential(frozen, nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))


def data(device, devices):
    points = torch.randn(80 + 10 * device, 3)
    return points, points.sum(dim=1)


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=0.01)


def metric(outputs, targets):
    return {"mean_error": (outputs.flatten() - targets).abs().mean()}
'''


def _become(folder, words, limits):
    os.setsid()
    os.chdir(folder)
    os.environ["XDG_STATE_HOME"] = str(folder / "state")
    os.dup2(os.open("command.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    append = Store.append

    def append_up_to_limit(store, certified, execution):
        node = int(store.name.split("/")[-2])
        if certified.block.height > limits[node]:
            signal.pause()
        append(store, certified, execution)

    if limits:
        Store.append = append_up_to_limit
    sys.exit(main(list(map(str, words))))


@contextmanager
def started(folders, words, limits=None):
    """The command in each folder. A node hangs before it stores a block above its limit."""
    fork = multiprocessing.get_context("fork").Process
    processes = [fork(target=_become, args=(folder, words, limits)) for folder in folders]
    for process in processes:
        process.start()
    try:
        yield processes
    finally:
        for process in processes:
            if process.is_alive():
                os.killpg(process.pid, signal.SIGKILL)
            process.join()


def call(folders, *words):
    with started(folders, words) as processes:
        for folder, process in zip(folders, processes, strict=True):
            process.join(PATIENCE)
            assert process.exitcode == 0, (folder, words)


def _heights(case):
    heights = {}
    for file in case.rglob("chain.sqlite"):
        with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as connection:
            (heights[int(file.parent.name)],) = connection.execute(
                "SELECT count(*) FROM blocks"
            ).fetchone()
    return [heights[node] for node in sorted(heights)]


def interrupt(case, folders, words, heights):
    """Kill everything, as a power cut would, once the copies of the chain have these heights."""
    deadline = time.monotonic() + PATIENCE
    with started(folders, words, heights):
        while _heights(case) != heights:
            assert time.monotonic() < deadline, (case, _heights(case))
            time.sleep(0.2)
        time.sleep(1.5)  # For the votes on the next block.


def write_config(file, settings):
    file.write_text("".join(f"{key} = {value}\n" for key, value in (TINY | settings).items()))


def local(case, verb, settings=(), files=(), heights=None):
    print(case.name, flush=True)
    case.mkdir()
    for name, text in dict(files).items():
        (case / name).write_text(text)
    write_config(case / "own.toml", (QUICK if verb == "run" else {}) | dict(settings))
    words = [verb, "own.toml", "--out=run"]
    if heights:
        interrupt(case, [case], words, heights)
    else:
        call([case], *words)
    return case


def hosts(case, port, settings=(), table=None):
    """Make keys, cards and the genesis, and return the parties' folders."""
    print(case.name, flush=True)
    folders = [case / name for name in PARTIES]
    settings = QUICK | {"names": PARTIES, "network.validators": 4} | dict(settings)
    for index, folder in enumerate(folders):
        folder.mkdir(parents=True)
        write_config(folder / "network.toml", settings)
        if table is not None:
            table[index :: len(folders)].to_csv(folder / "own.csv", index=False)
        broker = [f"--broker=127.0.0.1:{port + 2 * index}"] if index < 4 else []
        card = f"--card=../cards/{folder.name}.card"
        call([folder], "keygen", "network.toml", "--name", folder.name, card, *broker)
    call([case], "genesis", "north/network.toml")
    for folder in folders:
        shutil.copytree(case / "genesis", folder / "genesis")
    return folders


def forged(case, original, field, change):
    """A whole quorum signs round 2 with one field of the last device's outcome changed."""
    shutil.copytree(original / "run", case / "run")
    os.environ["XDG_STATE_HOME"] = str(original / "state")

    def settlement(block, _):
        *others, last = block.settlement.outcomes
        last = replace(last, **{field: change(getattr(last, field))})
        return block.messages, replace(block.settlement, outcomes=(*others, last))

    forge(RunFolder(case / "run"), 4, settlement)
    del os.environ["XDG_STATE_HOME"]


def wines():
    """scikit-learn's copy of UCI's Wine (Aeberhard and Forina, CC BY 4.0)."""
    frame = load_wine(as_frame=True).frame
    table = frame[["alcohol", "hue", "proline"]].copy()
    table["acid"] = (frame.malic_acid > 2).map({True: "high", False: "low"})
    table["label"] = frame.target.map(dict(enumerate(["first", "second", "third"])))
    return table


def write_local(cases):
    for preset in PRESETS:
        settings = {"strategy": f'"{preset}"'} | PRESET_SETTINGS.get(preset, SKEWED)
        local(cases / f"preset-{preset}", "simulate", settings)
    some = {"strategy": '"mine"', "parts.file": '"parts.py"'}, {"parts.py": SOME_PARTS}
    task = {"task": '"task.py"'}, {"task.py": TASK}
    for mode, verb in (("simulated", "simulate"), ("live", "run")):
        local(cases / mode, verb, {"attacks": '[{kind="free-ride", devices=[4]}]'})
        case = local(cases / f"{mode}-extended", verb, {"rounds": 2})
        call([case], verb, "--resume", "--out=run", "--rounds=3")
        call([local(cases / f"{mode}-pruned", verb)], "prune", "run")
        local(cases / f"{mode}-own-parts", verb, *some)
        local(cases / f"{mode}-task", verb, *task)

    every = {"strategy": '"all_mine"', "parts.file": '"parts.py"'}, {"parts.py": ALL_PARTS}
    local(cases / "simulated-all-own-parts", "simulate", *every)
    table = {"data.name": '"csv"', "data.path": '"own.csv"'}
    local(cases / "simulated-table", "simulate", table, {"own.csv": wines().to_csv(index=False)})
    barren = '[{kind="nan", devices=[0, 1, 2, 3, 4], start=2, stop=2}]'
    local(cases / "simulated-barren", "simulate", {"attacks": barren})
    disruptive = '[{kind="scale", devices=[4], strength=6}, {kind="flip-class", devices=[4]}]'
    local(cases / "simulated-disruptive", "simulate", {"attacks": disruptive})
    local(cases / "simulated-settled", "simulate", heights=[4])
    local(cases / "simulated-sealed", "simulate", heights=[3])

    local(cases / "live-double-signing", "run", {"faults": '[{kind="equivocate", node=1}]'})
    paced = {"resources.compute_pool": 50_000, "resources.bandwidth_pool": 100_000}
    local(cases / "live-pfedme", "run", {"strategy": '"pfedme"'} | paced)
    local(cases / "live-settled", "run", heights=[4, 4, 4, 4, 4])
    local(cases / "live-sealed", "run", heights=[3, 3, 3, 2, 2])
    local(cases / "live-one-ahead", "run", heights=[3, 4, 3, 3, 3])

    changes = '[{kind="join", node=4, round=2, validator=true}, {kind="leave", node=0, round=3}]'
    for mode, verb in (("simulated", "simulate"), ("live", "run")):
        local(cases / f"{mode}-changes", verb, {"changes": changes})
        local(cases / f"{mode}-private", verb, {"privacy.epsilon": 8, "privacy.rounds": 4})
    local(cases / "simulated-exact", "simulate", {"rules.compression": '"none"'})
    local(cases / "simulated-patient", "simulate", {"rules.patience": 1})

    original = cases / "simulated"
    forged(cases / "forged-score", original, "score", lambda score: score + 1)
    forged(cases / "forged-reason", original, "reason", lambda reason: type(reason)(reason + 1))


def write_hosts(cases):
    node = ["node", "network.toml"]
    folders = hosts(cases / "hosts-extended", FIRST_PORT, {"rounds": 2})
    call(folders, *node)
    call(folders, *node, "--rounds=3")
    table = {"data.name": '"csv"', "data.path": '"own.csv"'}
    table["data.classes"] = ["first", "second", "third"]
    call(hosts(cases / "hosts-tables", FIRST_PORT + 10, table, wines()), *node)
    case = cases / "hosts-sealed"
    interrupt(case, hosts(case, FIRST_PORT + 20), node, [3, 3, 3, 2, 2])
    case = cases / "hosts-one-ahead"
    interrupt(case, hosts(case, FIRST_PORT + 30), node, [3, 4, 3, 3, 3])
    hosts(cases / "hosts-unstarted", FIRST_PORT + 40)


def write_all(cases):
    torch.set_num_threads(1)
    write_local(cases)
    write_hosts(cases)
