"""From a config to a run folder that is ready to go, whether new or resumed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedquorum.chain.keys import Key
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import ChainSpec, genesis_document
from fedquorum.chain.store import Store
from fedquorum.config.loading import flat, to_table
from fedquorum.config.settings import Config
from fedquorum.contracts.bindings import CODE_HASH
from fedquorum.deploy.declarations import local_genesis, parts_file, strategy_of
from fedquorum.deploy.local.keyring import Keyring
from fedquorum.errors import InputError
from fedquorum.learning.learner import TorchLearner, check_learning
from fedquorum.learning.task import Task, load_task
from fedquorum.node.context import Options
from fedquorum.node.folder import RunFolder, check_unused, locked
from fedquorum.protocol.encoding import Hash
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.strategy import Strategy, load_strategy

Mode = Literal["live", "simulated"]
GenesisOf = Callable[[Config, Task, Sequence[str], Hash], tuple[Genesis, dict[Hash, bytes]]]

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
        genesis = self.run.spec.genesis
        frozen = self.run.blobs.get(genesis.frozen) if genesis.frozen else None
        return TorchLearner(self.config, self.task, genesis, self.strategy, device, frozen)

    def open_chain(self) -> Store:
        return self.run.longest_chain()

    def head(self) -> Ledger:
        """Where the chain stands; its store is closed."""
        with self.open_chain() as store:
            return Ledger(self.run.spec, store)

    @property
    def rounds(self) -> int:
        """Those that the chain has agreed on, or the config's if it asks for more."""
        return max(self.config.rounds, self.head().last_round)

    def options(self, *, standalone: bool = False) -> Options:
        network, pruned = self.config.network, self.run.manifest.pruned_through
        return Options(network, self.config.rounds, standalone, pruned)


@dataclass(frozen=True)
class Setup(Ready):
    """All members run on this machine."""

    keyring: Keyring


@contextmanager
def prepared(
    config: Config, path: Path, mode: Mode, resume: bool, genesis_of: GenesisOf = local_genesis
) -> Iterator[Setup]:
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
            keyring = _take_up(run, config, task, mode, genesis_of)
            strategy = load_strategy(run.spec.genesis, parts_file(config))
            yield Setup(config, task, strategy, run, keyring)
        return
    keys = [Key() for _ in range(config.nodes)]
    genesis, blobs = genesis_of(config, task, [key.address for key in keys], CODE_HASH)
    spec = ChainSpec([genesis_document(genesis)])
    with locked(path):
        keyring = Keyring(spec)
        keyring.create(keys, config)
        voters = range(config.validators if mode == "live" else 1)
        run = RunFolder.create(path, mode, config, spec, blobs.values(), task.description, voters)
        yield Setup(config, task, strategy, run, keyring)


def _take_up(
    run: RunFolder, config: Config, task: Task, mode: Mode, genesis_of: GenesisOf
) -> Keyring:
    """Raise `InputError` unless the config and its data are those that the run began with."""
    if run.manifest.mode != mode:
        command = COMMANDS[run.manifest.mode]
        raise InputError(f"{run.path} was made by `fedquorum {command}`; resume it with that")
    keyring, first = Keyring(run.spec), run.spec.genesis
    before, now = flat(to_table(keyring.config())), flat(to_table(config))
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key) and not key.startswith(CHANGEABLE_ON_RESUME):
            raise InputError(
                f"{key} is {now.get(key)!r}, but the run in {run.path} has {before.get(key)!r}"
            )
    if config.validators != len(first.validators):
        raise InputError(f"the run in {run.path} has {len(first.validators)} validators")
    if config.rounds < (rounds := run.head().last_round):
        raise InputError(f"the run in {run.path} has {rounds} rounds; it cannot get fewer")
    again, _ = genesis_of(config, task, [member.address for member in first.members], CODE_HASH)
    if (again.members, again.layout, again.frozen) != (first.members, first.layout, first.frozen):
        raise InputError(f"the data or the model has changed since the run in {run.path} began")
    keyring.save_config(config)
    run.save_config(config)
    run.upgrade()
    return keyring
