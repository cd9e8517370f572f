"""One real run for the report's tests, and a way to watch it grow again."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache

import msgspec

from fedquorum.chain.evm import Evm
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.store import Store
from fedquorum.node.events import EventReader
from fedquorum.node.folder import RunFolder

NAMES = [
    "<img src=x onerror=alert(1)>",
    '<a href="/x">b</a>',
    "=1+1 $a^$ %{x}",
    "</script><b>&amp;",
    "_plain",
]
ROUNDS = 4
FIRST_STRETCH = 2
_STOPPED_AND_EXTENDED = f"""
import sys, time
from fedquorum.cli.main import main
assert main(["run", *sys.argv[1:], "--rounds", "{FIRST_STRETCH}"]) == 0
time.sleep(0.5)
assert main(["run", *sys.argv[1:], "--rounds", "{ROUNDS}", "--resume"]) == 0
"""


def live_run(tmp_path_factory):
    """Five nodes with hostile names, stopped after two rounds and then extended to four."""
    return _run_once(tmp_path_factory.getbasetemp() / "reported-run")


@cache
def _run_once(path):
    settings = ["training.steps=5", "model.hidden=8", "data.own_validation=true"]
    settings.append(f"names={json.dumps(NAMES)}")
    words = ["--nodes", "5", "--out", path, *(f"--set={each}" for each in settings)]
    subprocess.run([sys.executable, "-c", _STOPPED_AND_EXTENDED, *words], check=True)
    return RunFolder(path)


class Replay:
    """A copy of a run that starts without a block, and grows by a round at each `advance`."""

    def __init__(self, run, path):
        self._original, self.path, self.rounds = run, path, 0
        shutil.copytree(run.path, path, ignore=shutil.ignore_patterns("nodes"))

    def advance(self):
        original, self.rounds = self._original, self.rounds + 1
        copy = RunFolder(self.path)
        with original.longest_chain() as source, Store(copy.node(0).chain) as store:
            ledger = Ledger(copy.spec, store, Evm(copy.spec, store))
            for height in (2 * self.rounds - 1, 2 * self.rounds):
                certified = source.block(height)
                ledger.append(certified, ledger.execute(certified.block))
        for node in original.nodes():
            events = [e for e in EventReader(node.events).read() if e.round == self.rounds]
            append_events(copy, node.index, events)


def append_events(run, node, events):
    run.node(node).path.mkdir(exist_ok=True)
    with run.node(node).events.open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(events))


@contextmanager
def served(path):
    """The address at which `fedquorum serve` says that it answers."""
    command = [sys.executable, "-m", "fedquorum", "serve", path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stdout if "http://" in line)
            yield next(word for word in line.split() if word.startswith("http://"))
        finally:
            server.terminate()
