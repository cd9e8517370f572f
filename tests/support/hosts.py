"""Parties in folders of their own, whose commands are real processes."""

import multiprocessing
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

import pytest

from fedquorum.chain.store import Store
from fedquorum.cli.main import main
from fedquorum.errors import FedquorumError
from fedquorum.node.folder import RunFolder

PATIENCE = 90
QUICK_NETWORK = "silence = 2\nview_timeout = 1\nlinger = 10\n"

# One clean process imports PyTorch, and every command is forked from it.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    ["fedquorum.deploy.party", "fedquorum.sim.faults", "fedquorum.sim.simulation", "pytest"]
)


def wait_for(condition, describe=str, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain\n{describe()}"
        time.sleep(0.02)


def free_ports(count):
    """The one after each is free too. All lie below those that connections take at random."""
    ports = []
    with ExitStack() as stack:
        while len(ports) < count:
            port = random.SystemRandom().randrange(20_000, 32_000, 2)
            with suppress(OSError):
                for each in (port, port + 1):
                    stack.enter_context(socket.create_server(("127.0.0.1", each)))
                ports.append(port)
    return ports


def _run_command(folder, words, log, variables):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.exit(main(words))


class Command:
    """`fedquorum WORDS`, running in the background."""

    def __init__(self, folder, *words):
        self._logs = tempfile.TemporaryDirectory()
        self._log = Path(self._logs.name, "output")
        self._log.touch()
        given = folder, [*map(str, words)], self._log, dict(os.environ)
        self.process = _forks.Process(target=_run_command, args=given)
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._logs.cleanup()

    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_for(lambda: not self.process.is_alive() or text in self.output(), self.output)
        assert text in self.output()

    def finish(self, status=0, seconds=PATIENCE):
        self.process.join(seconds)
        assert self.process.exitcode == status, self.output()
        assert "Traceback" not in self.output()
        return self.output()

    def kill(self):
        self.process.kill()
        self.process.join()


class Parties:
    """Each party works in root/NAME; cards and genesis are handed over by copying."""

    def __init__(self, root, names, validators, settings="", network=""):
        self.root, self.names = root, names
        self.brokers = dict(zip(names, free_ports(validators), strict=False))
        self.config = root / "network.toml"
        self.config.write_text(
            f"nodes = {len(names)}\nnames = {list(names)}\n{settings}\n"
            f"[network]\nvalidators = {validators}\n{QUICK_NETWORK}{network}"
        )
        for name in names:
            (root / name).mkdir()

    def call(self, name, *words):
        with chdir(self.root / name):
            return main([str(word) for word in words])

    def keygen(self, name, *more):
        broker = ["--broker", f"127.0.0.1:{self.brokers[name]}"] if name in self.brokers else []
        card = self.root / "cards" / f"{name}.card"
        return self.call(
            name, "keygen", self.config, "--name", name, "--card", card, *broker, *more
        )

    def join(self, *more):
        status = self.call(".", "genesis", self.config, *more)
        for name in self.names if status == 0 else ():
            shutil.copytree(self.root / "genesis", self.root / name / "genesis", dirs_exist_ok=True)
        return status

    def make_genesis(self, *more):
        assert [self.keygen(name, *more) for name in self.names] == [0] * len(self.names)
        assert self.join() == 0
        return self


def height_of(path):
    """Of the chain in a party's run folder, which may not be there yet."""
    try:
        with RunFolder(path).longest_chain() as store:
            return store.height
    except FedquorumError:
        return 0


def last_block(path):
    (folder,) = RunFolder(path).nodes()
    with Store(folder.chain, read_only=True) as store:
        return store.block(store.height).block


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def mosquitto(folder, configuration, port):
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("Mosquitto is not installed")
    # Started by root, it would become a user that cannot read the key.
    path = folder / f"mosquitto-{port}.conf"
    path.write_text(configuration + ("user root\n" if os.geteuid() == 0 else ""))
    with subprocess.Popen([program, "-c", path], cwd=folder, stderr=subprocess.DEVNULL) as broker:
        try:
            wait_for(lambda: broker.poll() is not None or answers(port))
            assert broker.poll() is None, "Mosquitto did not start"
            yield broker
        finally:
            broker.kill()
