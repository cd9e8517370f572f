"""From a config to a run folder that is ready to go, whether new or resumed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from fedquorum.chain.keys import Key
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import ChainSpec, Signer, genesis_document
from fedquorum.chain.store import Store
from fedquorum.config.loading import flat, to_table, to_toml
from fedquorum.config.settings import Config
from fedquorum.contracts.bindings import CODE_HASH
from fedquorum.deploy.declarations import local_genesis, parts_file, strategy_of
from fedquorum.deploy.local.keyring import FILE, Keyring
from fedquorum.deploy.repair import check_complete, repair
from fedquorum.deploy.same_data import changed_data, changed_description, fingerprints_of, narrowed
from fedquorum.errors import InputError
from fedquorum.files import write_durably
from fedquorum.learning.description import read_description
from fedquorum.learning.learner import TorchLearner, check_learning
from fedquorum.learning.task import Task, load_task
from fedquorum.node.context import Options
from fedquorum.node.folder import RunFolder, check_unused, locked
from fedquorum.node.privacy_budget import PrivacyBudget
from fedquorum.protocol.encoding import Hash
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.strategy import Strategy, load_strategy

Mode = Literal["live", "simulated"]
GenesisOf = Callable[[Config, Task, Sequence[str], Hash], tuple[Genesis, dict[Hash, bytes]]]

CHANGEABLE_ON_RESUME = ("rounds", "faults", "tracking", "network.", "training.device")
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

    def signer_of(self, member: int, key: Key) -> Signer:
        """For the epoch that its own chain has reached or, if it has left, for its last one."""
        with Store(self.run.node(member).chain) as store:
            epoch = store.epoch(self.run.spec)
        return Signer(epoch.last_with(key.address) or epoch, key)

    def open_chain(self) -> Store:
        return self.run.longest_chain()

    def head(self) -> Ledger:
        """Where the chain stands; its store is closed."""
        with self.open_chain() as store:
            return Ledger(self.run.spec, store)

    @property
    def rounds(self) -> int:
        """Those that the chain has agreed on, or the config's if it asks for more."""
        return max(self.config.rounds, self.head().chain_state.planned_rounds)

    @property
    def is_over(self) -> bool:
        return self.head().is_complete_for(self.config.rounds)

    def budget(self, member: int, file: Path) -> PrivacyBudget | None:
        if not (epsilon := self.config.privacy.epsilon):
            return None
        return PrivacyBudget(file, epsilon, self.run.spec.genesis.members[member])

    def options(self, budget: PrivacyBudget | None, *, standalone: bool = False) -> Options:
        network, pruned = self.config.network, self.run.manifest.pruned_through
        return Options(
            network, self.config.rounds, standalone, pruned, self.task.has_own_tests, budget=budget
        )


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
            if run.spec.genesis.protocol == 1:
                task = _as_described(run, config, task)
            keyring = _take_up(run, config, task, mode, genesis_of)
            strategy = load_strategy(run.spec.genesis, parts_file(config))
            yield Setup(config, task, strategy, run, keyring)
        return
    keys = [Key() for _ in range(config.nodes)]
    genesis, blobs = genesis_of(config, task, [key.address for key in keys], CODE_HASH)
    spec = ChainSpec([genesis_document(genesis)])
    fingerprints = fingerprints_of(task, dict(enumerate(config.node_names)))
    keyring = Keyring(spec.hash, [key.secret for key in keys], to_toml(config), fingerprints)
    files = {FILE: keyring.encrypted()}
    with locked(path):
        voters = config.all_validators if mode == "live" else [0]
        run = RunFolder.create(
            path, mode, config, spec, blobs.values(), task.description, voters, files
        )
        del blobs
        yield Setup(config, task, strategy, run, keyring)


def _as_described(run: RunFolder, config: Config, task: Task) -> Task:
    """Format 1 also described rare categories and nearly empty columns."""
    before, now = map(read_description, (run.description(), task.description))
    if changed_description(before, now) and not changed_description(narrowed(before, now), now):
        return load_task(config, run.description())
    return task


def _take_up(
    run: RunFolder, config: Config, task: Task, mode: Mode, genesis_of: GenesisOf
) -> Keyring:
    """Raise `InputError` unless the config and its data are those that the run began with."""
    if run.manifest.mode != mode:
        command = COMMANDS[run.manifest.mode]
        raise InputError(f"{run.path} was made by `fedquorum {command}`; resume it with that")
    keyring, first = Keyring.of(run), run.spec.at(1).genesis
    before, now = flat(to_table(keyring.config())), flat(to_table(config))
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key) and not key.startswith(CHANGEABLE_ON_RESUME):
            raise InputError(
                f"{key} is {now.get(key)!r}, but the run in {run.path} has {before.get(key)!r}"
            )
    if config.validators != len(first.validators):
        raise InputError(f"the run in {run.path} has {len(first.validators)} validators")
    again, blobs = genesis_of(config, task, [member.address for member in first.members], CODE_HASH)
    fingerprints = fingerprints_of(task, dict(enumerate(config.node_names)))
    if change := (
        changed_description(*map(read_description, (run.description(), task.description)))
        or _changed_genesis(first, again)
        or changed_data(keyring.fingerprints, fingerprints)
    ):
        raise InputError(f"the data or the task no longer fits the run in {run.path}: {change}")
    repair(run, [blobs[name] for name in (first.start.model, first.frozen) if name in blobs])
    head = run.head()
    if config.rounds < (rounds := head.chain_state.planned_rounds):
        raise InputError(f"the run in {run.path} has {rounds} rounds; it cannot get fewer")
    if config.rounds > rounds or not head.finished:
        check_complete(run)
    keyring = replace(keyring, settings=to_toml(config), fingerprints=fingerprints)
    write_durably(run.path / FILE, keyring.encrypted())
    run.save_config(config)
    run.upgrade()
    return keyring


def _changed_genesis(first: Genesis, again: Genesis) -> str | None:
    for old, new in zip(first.members, again.members, strict=True):
        if old.samples != new.samples:
            return f"{old.name} had {old.samples} samples, and now has {new.samples}"
    for old_tensor, new_tensor in zip_longest(first.layout.tensors, again.layout.tensors):
        if old_tensor != new_tensor:
            return f"the model's tensor {(old_tensor or new_tensor).names[0]} changed"
    if first.frozen != again.frozen:
        return "the model's frozen tensors changed"
    return "the grades of the data changed" if first.members != again.members else None
