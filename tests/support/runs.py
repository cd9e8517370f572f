"""Small run folders, each made once for all tests, and ways to read, serve and forge them."""

import asyncio
import shutil
import socket
import sqlite3
import threading
from contextlib import closing, contextmanager
from pathlib import Path

from fedquorum.audit.source import FolderSource, RemoteSource, is_url
from fedquorum.chain.blocks import Certified
from fedquorum.chain.evm import Evm
from fedquorum.chain.ledger import Content, Ledger
from fedquorum.chain.rpc import http
from fedquorum.chain.rpc.dispatch import Rpc
from fedquorum.chain.store import Store
from fedquorum.config.loading import build_config
from fedquorum.deploy.local.keyring import Keyring
from fedquorum.deploy.watcher import Watcher
from fedquorum.node.events import EventWriter
from fedquorum.node.folder import RunFolder
from fedquorum.node.rpc import rpc_over
from fedquorum.protocol.messages import Kind
from fedquorum.sim.simulation import run_simulated
from fedquorum.sim.workers import Workers
from fedquorum.sockets import LOOPBACK, url_of
from tests.support.commands import fedquorum

SMALL = {"nodes": 5, "rounds": 3, "model.hidden": 16}
NAMES = ["=1+1", 'b,"c"', "3", "\u202ed", "e"]

_made = {}


def simulate(path, settings=(), resume=False):
    config = build_config({}, SMALL | dict(settings))
    return run_simulated(config, path, Watcher(), resume, Workers(1)).path


def simulated_run(tmp_path_factory):
    """Five devices with awkward names, of which the last sends NaN. Do not change it."""
    if "simulated" not in _made:
        settings = {"names": NAMES, "attacks": [{"kind": "nan", "devices": [4]}]}
        _made["simulated"] = simulate(tmp_path_factory.mktemp("simulated") / "run", settings)
    return _made["simulated"]


def live_run(tmp_path_factory):
    """Four validators and a device, as processes. Do not change it."""
    if "live" not in _made:
        path = tmp_path_factory.mktemp("live") / "run"
        settings = (f"--set={key}={value}" for key, value in SMALL.items())
        fedquorum("run", f"--out={path}", *settings)
        _made["live"] = path
    return _made["live"]


def copy_of(path, tmp_path):
    return RunFolder(shutil.copytree(path, tmp_path / "copy"))


def execute_sql(run, node, *statements):
    with closing(sqlite3.connect(run.node(node).chain)) as connection, connection:
        for statement in statements:
            connection.execute(*([statement] if isinstance(statement, str) else statement))


def log(run, node, event):
    with closing(EventWriter(run.node(node).events)) as writer:
        writer.write(event)


def block_of(run, height, node=0):
    with Store(run.node(node).chain, read_only=True) as store:
        return store.block(height)


def signers_of(run):
    return Keyring.of(run).signers(run.spec)


def certify(signers, block, voters=(0, 1, 2), view=0):
    digest = bytes.fromhex(block.digest)
    commits = (signers[voter].sign(Kind.COMMIT, block.height, digest, view) for voter in voters)
    return Certified(block, tuple(commits))


def open_source(location):
    if is_url(location):
        return RemoteSource(location)
    return FolderSource(run := RunFolder(Path(location)), run.longest_chain())


def forge(run, height, change, node=0, proposer=None):
    """End a node's chain on a block that a whole quorum signed, and the EVM accepts.

    `change(block, signers)` gives that block's messages and settlement.
    """
    signers, path = signers_of(run), run.node(node).chain
    *earlier, target = (block_of(run, each, node) for each in range(1, height + 1))
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()
    with Store(path) as store:
        ledger = Ledger(run.spec, store, Evm(run.spec, store))
        for certified in earlier:
            ledger.append(certified, ledger.execute(certified.block))
        leader = signers[ledger.leaders[0] if proposer is None else proposer]
        block, execution = ledger.build(leader, Content(*change(target.block, signers)))
        ledger.append(certify(signers, block), execution)


@contextmanager
def served(run, blobs=None):
    """A validator's web application on a free loopback port; gives its URL."""
    with run.longest_chain() as store, socket.create_server((LOOPBACK, 0)) as listener:
        rpc = Rpc(run.spec, store, blobs) if blobs else rpc_over(run, store)
        loop = asyncio.new_event_loop()
        runner = loop.run_until_complete(http.start(http.application(lambda: rpc), listener))
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield url_of(listener)
        finally:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
