"""From a config to a run folder that is ready to go, whether new or resumed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedquorum.chain.charter import Charter, genesis_document
from fedquorum.chain.keys import Key
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.store import Store
from fedquorum.config.loading import flat, to_table
from fedquorum.config.settings import Config
from fedquorum.contracts.bindings import CODE_HASH
from fedquorum.errors import InputError
from fedquorum.learning.learner import TorchLearner, check_learning
from fedquorum.learning.task import Task, load_task
from fedquorum.node.folder import RunFolder, check_unused, locked
from fedquorum.protocol.strategy import Strategy, load_strategy
from fedquorum.sim.founding import found_run, parts_file, strategy_of
from fedquorum.sim.keyring import Keyring

Mode = Literal["live", "simulated"]

CHANGEABLE_ON_RESUME = ("rounds", "faults", "network.", "training.device")
COMMANDS: dict[Mode, str] = {"live": "run", "simulated": "simulate"}


@dataclass(frozen=True)
class Ready:
    """A run that can begin or go on, on one machine or across hosts."""

    config: Config
    task: Task
    strategy: Strategy
    run: RunFolder

    def learner(self, device: int) -> TorchLearner:
        genesis = self.run.charter.genesis
        frozen = self.run.blobs.get(genesis.frozen) if genesis.frozen else None
        return TorchLearner(self.config, self.task, genesis, self.strategy, device, frozen)

    def open_chain(self) -> Store:
        return self.run.longest_chain()

    def head(self) -> Ledger:
        """Where the chain stands; its store is closed."""
        with self.open_chain() as store:
            return Ledger(self.run.charter, store)

    def stretches(self) -> Iterator[None]:
        """Yield for each genesis to run. All parties derive one extension from the last block."""
        if self.config.rounds <= self.run.charter.genesis.rounds or not self.head().finished:
            yield
        if self.config.rounds > self.run.charter.genesis.rounds:
            head = self.head()
            self.run.extend(self.run.charter.extended(head.parent, head.state, self.config.rounds))
            yield


@dataclass(frozen=True)
class Setup(Ready):
    """All members run on this machine."""

    keyring: Keyring


@contextmanager
def prepared(config: Config, path: Path, mode: Mode, resume: bool) -> Iterator[Setup]:
    """Check all that can be checked before anything is written, and hold the folder."""
    resume = resume and (path / "run.json").exists()
    if not resume:
        check_unused(path)
    strategy = strategy_of(config)
    task = load_task(config)
    check_learning(config, task, strategy)
    if resume:
        with locked(path):
            run = RunFolder(path)
            keyring = _take_up(run, config, task, mode)
            strategy = load_strategy(run.charter.genesis, parts_file(config))
            yield Setup(config, task, strategy, run, keyring)
        return
    keys = [Key() for _ in range(config.nodes)]
    genesis, blobs = found_run(config, task, [key.address for key in keys], CODE_HASH)
    charter = Charter([genesis_document(genesis)])
    with locked(path):
        keyring = Keyring(charter)
        keyring.create(keys, config)
        voters = range(config.validators if mode == "live" else 1)
        run = RunFolder.create(
            path, mode, config, charter, blobs.values(), task.description, voters
        )
        yield Setup(config, task, strategy, run, keyring)


def _take_up(run: RunFolder, config: Config, task: Task, mode: Mode) -> Keyring:
    """Raise `InputError` unless the config and its data are those that the run began with."""
    if run.manifest.mode != mode:
        command = COMMANDS[run.manifest.mode]
        raise InputError(f"{run.path} was made by `fedquorum {command}`; resume it with that")
    keyring, first = Keyring(run.charter), run.charter.geneses[0]
    before, now = flat(to_table(keyring.config())), flat(to_table(config))
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key) and not key.startswith(CHANGEABLE_ON_RESUME):
            raise InputError(
                f"{key} is {now.get(key)!r}, but the run in {run.path} has {before.get(key)!r}"
            )
    if config.validators != first.validators:
        raise InputError(f"the run in {run.path} has {first.validators} validators")
    if config.rounds < (rounds := run.charter.genesis.rounds):
        raise InputError(f"the run in {run.path} has {rounds} rounds; it cannot get fewer")
    again, _ = found_run(config, task, [member.address for member in first.members], CODE_HASH)
    if (again.members, again.layout, again.frozen) != (first.members, first.layout, first.frozen):
        raise InputError(f"the data or the model has changed since the run in {run.path} began")
    keyring.save_config(config)
    run.save_config(config)
    return keyring
