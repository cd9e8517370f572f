"""Parties that each run `fedquorum node`, over TLS on loopback."""

import json
import re
import shutil
import signal
import urllib.request
from contextlib import ExitStack

import numpy as np
import pytest

from fedquorum.cli.main import main
from fedquorum.node.folder import RunFolder
from tests.support.hosts import Parties, free_ports, height_of, last_block, mosquitto, wait_for

pytestmark = pytest.mark.long

VALIDATORS = ("north", "east", "south", "west")
PACED = "[resources]\ncompute_pool = 30000"


def same_end(parties, height):
    blocks = [last_block(parties.root / name / "run") for name in parties.names]
    assert {(block.height, block.digest) for block in blocks} == {(height, blocks[0].digest)}
    return blocks[0]


def test_parties_end_on_the_local_runs_model_and_extend_it(tmp_path, start):
    parties = Parties(tmp_path, ("a", "b", "c"), 2, "rounds = 2\nseed = 5").make_genesis()
    # No config at all: what is agreed comes from the genesis.
    nodes = [start(tmp_path / name, "node") for name in parties.names]
    for node in nodes:
        assert len(re.findall(r"^round \d/2  leader", node.finish(), re.MULTILINE)) == 2
    assert len(re.findall(r"accuracy \d\d", nodes[0].output())) == 2
    same_end(parties, 4)

    # The device has lost its folder, and learns of the new last round from the chain.
    shutil.rmtree(tmp_path / "c" / "run")
    nodes = [start(tmp_path / name, "node", parties.config, "--rounds", 3) for name in "ab"]
    nodes.append(start(tmp_path / "c", "node", "--rounds", 3))
    for node in nodes:
        assert "round 3/3" in node.finish()
    model = same_end(parties, 6).settlement.following.model

    start(tmp_path, "simulate", parties.config, "--rounds", 3, "--out", "local").finish()
    with RunFolder(tmp_path / "local").longest_chain() as store:
        assert store.block(6).block.settlement.following.model == model
    for command in ("history", "audit", "report"):
        start(tmp_path / "a", command, "run").finish()
    secret = (tmp_path / "a" / "keys" / "member.key").read_bytes().strip()
    for path in (tmp_path / "a" / "run").rglob("*"):
        assert path.is_dir() or not re.search(b"PRIVATE KEY|" + secret, path.read_bytes())


def test_own_tables_kills_and_a_lost_store(tmp_path, start):
    settings = f'rounds = 8\n[data]\nname = "csv"\n[training]\nsteps = 50\n{PACED}'
    parties = Parties(tmp_path, VALIDATORS, 4, settings)
    for index, name in enumerate(VALIDATORS):
        # Each party sees two of the three kinds, in its own part of the range.
        random = np.random.default_rng(index)
        kinds = (index + random.integers(0, 2, 300)) % 3
        rows = [
            f"{1000 + 50 * kind + random.normal(0, 5):.2f},{name},kind-{kind}" for kind in kinds
        ]
        (tmp_path / name / "own.csv").write_text("\n".join(["size,site,label", *rows]))
    own = ("--set", "data.path=own.csv")
    parties.make_genesis(*own)
    (port,) = free_ports(1)

    def node(name, *more):
        return start(tmp_path / name, "node", parties.config, *own, *more)

    nodes = {"north": node("north", "--rpc-port", port)}
    unreachable = f"broker of east at 127.0.0.1:{parties.brokers['east']}: Connection refused"
    nodes["north"].wait_for(unreachable)
    assert "run is in use" in node("north").finish(2)
    assert nodes["north"].output().count(unreachable) == 1
    nodes["north"].wait_for("s for east, south, west to start")
    nodes |= {name: node(name) for name in VALIDATORS[1:]}
    nodes["west"].wait_for("round 1/8")
    ask = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "eth_blockNumber"}).encode()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}", ask
    ) as answer:
        assert int(json.load(answer)["result"], 16) >= 1

    nodes["east"].kill()
    nodes["west"].process.terminate()
    assert "the same command resumes" in nodes["west"].finish(128 + signal.SIGINT)
    shutil.rmtree(tmp_path / "west" / "run")
    nodes |= {name: node(name) for name in ("east", "west")}
    for each in nodes.values():
        assert "conflicting" not in each.finish()
    digest = same_end(parties, 16).digest
    assert all(f"Last block: 16, {digest}" in each.output() for each in nodes.values())
    assert "connected to the broker of east" in nodes["north"].output()
    assert float(re.findall(r"accuracy +([\d.]+)%", nodes["north"].output())[-1]) > 80
    start(tmp_path / "west", "audit", "run").finish()

    table = tmp_path / "north" / "own.csv"
    table.write_text(table.read_text().replace("kind-0", "kind-1", 20))
    assert "no longer fits the run" in node("north", "--rounds", 9).finish(2)


def test_mosquitto_from_the_genesis_folder_is_killed_and_restarted(tmp_path, start):
    parties = Parties(tmp_path, ("alone", "device"), 1, f"rounds = 6\n{PACED}").make_genesis()
    folder, port = tmp_path / "alone", parties.brokers["alone"]
    configuration = (folder / "genesis" / "mosquitto" / "validator-0.conf").read_text()
    with mosquitto(folder, configuration, port):
        assert "add --external-broker" in start(folder, "node").finish(2)
        nodes = [start(folder, "node", "--external-broker"), start(tmp_path / "device", "node")]
        wait_for(lambda: height_of(folder / "run") >= 2, nodes[0].output)
    # It is the only broker, so nothing can end without it.
    for node in nodes:
        node.wait_for(f"cannot use the broker of alone at 127.0.0.1:{port}")
    with mosquitto(folder, configuration, port):
        for node in nodes:
            node.finish()
    same_end(parties, 12)


def test_a_local_run_on_mosquitto_goes_on_when_two_of_four_killed_brokers_return(tmp_path, start):
    ports = free_ports(4)
    (tmp_path / "network.toml").write_text(
        f"rounds = 5\n{PACED}\n[network]\nview_timeout = 1\n"
        f"brokers = {[f'127.0.0.1:{port}' for port in ports]}"
    )

    def brokers(stack, ports):
        for port in ports:
            settings = f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
            stack.enter_context(mosquitto(tmp_path, settings, port))

    with ExitStack() as first:
        brokers(first, ports)
        run = start(tmp_path, "run", "network.toml", "--out", "run")
        wait_for(lambda: height_of(tmp_path / "run") >= 2, run.output)
    run.wait_for(f"cannot use the broker of node-3 at 127.0.0.1:{ports[3]}: Connection refused")
    assert height_of(tmp_path / "run") < 10
    with ExitStack() as second:
        brokers(second, ports[:2])
        assert "round 5/5" in run.finish()


@pytest.mark.parametrize(
    ("brokers", "message"),
    [('["broker.invalid:1883"]', "not on loopback"), ('["localhost"]', "is not HOST:PORT")],
)
def test_a_local_run_refuses_brokers_that_it_cannot_use_safely(brokers, message, capsys):
    assert main(["run", "--nodes", "1", "--set", f"network.brokers={brokers}"]) == 2
    assert message in capsys.readouterr().err
