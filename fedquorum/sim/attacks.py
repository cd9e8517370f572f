"""What a staged attacker does to its data, its update and its reports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedquorum.config.attacks import Attack, Kind
from fedquorum.config.settings import Config
from fedquorum.deploy.declarations import declare, declared_genesis, strategy_of
from fedquorum.errors import InputError
from fedquorum.learning.kind import IGNORED
from fedquorum.learning.kind import Kind as TaskKind
from fedquorum.learning.learner import TorchLearner
from fedquorum.learning.nests import Nest, mapped, tensors
from fedquorum.learning.samples import Batch, Samples
from fedquorum.learning.task import Task
from fedquorum.learning.task_file import seeded
from fedquorum.protocol.encoding import Hash, hash_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import RoundState
from fedquorum.protocol.updates import Update
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Pace, Trained
from fedquorum.scoring.fixed import LIMIT
from fedquorum.scoring.seeds import derive_seed
from fedquorum.sim.backdoors import Backdoor
from fedquorum.sim.own_attack import own_attack
from fedquorum.sim.wrapping import LearnerWrapper

Vector = NDArray[np.floating[Any]]

RELABELLING: set[Kind] = {"flip-labels", "flip-class", "shuffle-labels"}
FROM_OTHERS: set[Kind] = {"copy", "little-is-enough", "inner-product"}
WITHOUT_TRAINING: set[Kind] = {"gaussian", "free-ride", "replay", *FROM_OTHERS}


@dataclass(frozen=True)
class Informed(Assignment):
    """An assignment, with what an attacker fetches besides."""

    previous_model: Weights | None = None
    overheard: Mapping[int, Update] = field(default_factory=dict)
    """This round's updates of its victims."""


class Attacker(LearnerWrapper):
    """An honest learner whose data and updates are tampered with."""

    def __init__(self, honest: TorchLearner, config: Config, task: Task, device: int) -> None:
        super().__init__(honest)
        self._train_on, self._config, self._task = honest.train_on, config, task
        self._device, self._spending = device, honest.spending

    def train(self, assignment: Assignment, pace: Pace) -> Trained:
        if not isinstance(assignment, Informed):
            assignment = Informed(**vars(assignment))
        seed, staged = (
            self._config.seed,
            attacks_of(self._config, self._device, assignment.state.round),
        )
        if any(attack.kind in WITHOUT_TRAINING for attack in staged):
            trained = Trained(
                assignment.model, 0.0, assignment.kept, spending=self._spending(assignment)
            )
        else:
            samples = poisoned_shard(staged, self._task, self._device, seed)
            trained = self._train_on(samples, assignment, pace)
        return tampered(staged, trained, assignment, self._device, seed)


@dataclass(frozen=True)
class Forge:
    """What an attacker can make a change of the parameters from."""

    assignment: Informed
    own: Vector
    attack: Attack
    seed: int

    def noise(self) -> Vector:
        return np.random.default_rng(self.seed).standard_normal(len(self.own), np.float32)

    def disguised(self, change: Vector) -> Vector:
        """The change plus noise whose length is the attack's strength times its own."""
        spread = self.attack.amount * float(np.linalg.norm(change)) / len(change) ** 0.5
        return np.asarray(change + spread * self.noise())

    def overheard(self) -> Vector:
        """A row for each honest change that arrived; one row of zeros if none did."""
        updates = self.assignment.overheard
        changes = [updates[device].change(slice(0, len(self.own))) for device in sorted(updates)]
        return np.stack(changes or [np.zeros_like(self.own)])

    def last_global_change(self) -> Vector:
        model = self.assignment.model
        return np.asarray(model.parameters - (self.assignment.previous_model or model).parameters)


def _little_is_enough(forge: Forge) -> Vector:
    honest = forge.overheard()
    return np.asarray(honest.mean(axis=0) - forge.attack.amount * honest.std(axis=0))


def _match_length(forge: Forge) -> Vector:
    length = forge.attack.amount * np.median(np.linalg.norm(forge.overheard(), axis=1))
    return np.asarray(forge.own * length / max(float(np.linalg.norm(forge.own)), 1e-30))


def _own(forge: Forge) -> Vector:
    if not (function := own_attack(forge.attack.file or "").forge):
        return forge.own
    with seeded(forge.seed):
        change = np.asarray(function(forge.own, forge.overheard()))
    if change.shape != forge.own.shape:
        raise InputError(
            f"forge() in {forge.attack.file} gives the shape {change.shape}, not {forge.own.shape}"
        )
    return change


FORGERIES: dict[Kind, Callable[[Forge], Vector]] = {
    "scale": lambda forge: forge.attack.amount * forge.own,
    "gaussian": lambda forge: forge.attack.amount * forge.noise(),
    "free-ride": lambda forge: np.zeros_like(forge.own),
    "replay": lambda forge: forge.disguised(forge.last_global_change()),
    "copy": lambda forge: forge.disguised(forge.overheard()[0]),
    "little-is-enough": _little_is_enough,
    "inner-product": lambda forge: -forge.attack.amount * forge.overheard().mean(axis=0),
    "match-length": _match_length,
    "own": _own,
    "nan": lambda forge: np.full_like(forge.own, np.nan),
}


def check_attacks(config: Config, task: Task) -> None:
    classes = _classes(task)
    for attack in config.attacks:
        if attack.file:
            own_attack(attack.file)
        if attack.kind == "backdoor":
            Backdoor(attack, task, config.seed)
        if attack.kind in RELABELLING and not classes:
            raise InputError(
                f"the attack {attack.kind} needs classes, but this is {task.kind.in_words}"
            )
        if attack.kind == "flip-class" and (named := max(attack.source, attack.target)) >= classes:
            raise InputError(
                f"flip-class names class {named}, but the classes are 0 to {classes - 1}"
            )


def attacks_of(config: Config, device: int, round_number: int | None = None) -> list[Attack]:
    """The attacks that a device carries out in a round, or in any."""
    return [
        attack
        for attack in config.attacks
        if device in attack.devices and (round_number is None or attack.is_active(round_number))
    ]


def staged_genesis(
    config: Config, task: Task, addresses: Sequence[str], contracts: Hash
) -> tuple[Genesis, dict[Hash, bytes]]:
    """The genesis of a local run whose attackers may lie about their data."""
    check_attacks(config, task)
    strategy, declarations = strategy_of(config), []
    for device, address in enumerate(addresses):
        true = declare(config, task, strategy, device, address)
        declarations.append(replace(true, samples=_declared_samples(config, device, true.samples)))
    return declared_genesis(config, task, declarations, contracts)


def keyless_genesis(config: Config, task: Task) -> tuple[Genesis, dict[Hash, bytes]]:
    """The same for rounds that are played without a chain, and so need no keys or contracts."""
    addresses = [f"0x{device + 1:040x}" for device in range(config.nodes)]
    return staged_genesis(config, task, addresses, hash_of(b""))


def _declared_samples(config: Config, device: int, samples: int) -> int:
    for attack in attacks_of(config, device):
        if attack.kind == "lie-samples":
            samples = min(LIMIT, round(samples * attack.amount))
    return samples


def listens(attack: Attack) -> bool:
    """Whether it waits for honest devices' updates."""
    if attack.file:
        return own_attack(attack.file).forge is not None
    return attack.kind in FROM_OTHERS or attack.kind == "match-length"


def victims_of(config: Config, device: int, state: RoundState) -> list[int]:
    """The invited honest devices whose updates this one waits for."""
    kinds = {attack.kind for attack in attacks_of(config, device, state.round) if listens(attack)}
    if not kinds:
        return []
    attackers = {attacker for attack in config.attacks for attacker in attack.devices}
    honest = [invited for invited in state.invited if invited not in attackers]
    return [honest[device % len(honest)]] if honest and kinds == {"copy"} else honest


def replays(config: Config, device: int) -> bool:
    """Whether it needs the model before the present one."""
    return any(attack.kind == "replay" for attack in attacks_of(config, device))


def poisoned_shard(attacks: Sequence[Attack], task: Task, device: int, seed: int) -> Samples:
    cheats = any(attack.kind == "train-on-validation" for attack in attacks)
    samples = task.validation(device) if cheats else task.shard(device)
    for attack in attacks:
        if attack.kind in RELABELLING and (classes := _classes(task)):
            labels = _relabelling(attack, classes, seed)
            samples = samples.with_targets(partial(_relabelled, task.kind, labels))
        elif attack.kind == "backdoor":
            samples = Backdoor(attack, task, seed).poisoned(samples, device)
        elif attack.file and (poison := own_attack(attack.file).poison):
            samples = _with_batches(samples, poison)
    return samples


def _with_batches(samples: Samples, change: Callable[[Nest, Nest], Batch]) -> Samples:
    positions = torch.arange(len(samples))
    return replace(samples, rows=positions, read=lambda rows: change(*samples.batch(rows)))


def _classes(task: Task) -> int:
    """How many an attacker can swap. Each of several labels has two: no and yes."""
    return task.classes or task.kind.classes or (2 if task.kind.name == "multi-label" else 0)


def _relabelled(kind: TaskKind, labels: torch.Tensor, targets: Nest) -> Nest:
    old = tensors(targets)[kind.target]
    if kind.soft and kind.axis:
        new = torch.zeros_like(old).index_add_(kind.axis, labels, old)
    else:
        ignored = IGNORED if kind.ignored is None else kind.ignored
        counts = (old.long() >= 0) & (old.long() < len(labels)) & (old.long() != ignored)
        new = torch.where(counts, labels[old.long().clamp(0, len(labels) - 1)].to(old.dtype), old)
    return mapped(lambda each: new if each is old else each, targets)


def tampered(
    attacks: Sequence[Attack], trained: Trained, assignment: Informed, device: int, seed: int
) -> Trained:
    """What the attacker sends instead. Forged updates come first, so that `scale` acts on them."""
    start, parameters, loss = assignment.model.parameters, trained.update.parameters, trained.loss
    seed = derive_seed(seed, "attack", assignment.state.round, device)
    for attack in sorted(attacks, key=lambda attack: attack.kind not in WITHOUT_TRAINING):
        if attack.kind in FORGERIES:
            forge = Forge(assignment, parameters - start, attack, seed)
            with np.errstate(over="ignore", invalid="ignore"):
                parameters = (start + FORGERIES[attack.kind](forge)).astype(start.dtype)
        elif attack.kind == "lie-loss":
            loss = attack.amount
    update = replace(trained.update, parameters=parameters)
    if any(attack.kind == "wrong-shape" for attack in attacks):
        update = replace(update, counters=np.append(update.counters, 0))
    return replace(trained, update=update, loss=loss)


def _relabelling(attack: Attack, classes: int, seed: int) -> torch.Tensor:
    """The label that each class gets."""
    labels = torch.arange(classes)
    if attack.kind == "flip-labels":
        return labels.flip(0)
    if attack.kind == "flip-class":
        labels[attack.source] = attack.target
        return labels
    # One cycle through all the classes, the same for every attacker: no label stays right.
    random = torch.Generator().manual_seed(derive_seed(seed, "label shuffle"))
    cycle = torch.randperm(classes, generator=random)
    labels[cycle] = cycle.roll(1)
    return labels
