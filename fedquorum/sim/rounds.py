"""Play a run's rounds by the protocol's rules, without nodes, network, chain or disk."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fedquorum.config.settings import Config
from fedquorum.learning.task import Task
from fedquorum.protocol.aggregation import aggregate
from fedquorum.protocol.encoding import Hash, hash_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Figures, RoundState, Settlement, UpdateHeader
from fedquorum.protocol.settlement import settle, with_model
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Metrics, Sealed
from fedquorum.sim.attacks import Informed, replays, victims_of
from fedquorum.sim.learners import Delivery, Learners, StartTraining, training_by
from fedquorum.sim.workers import Workers


@dataclass(frozen=True)
class Position:
    """All that a round starts from."""

    state: RoundState
    model: Weights
    previous_model: Weights | None = None
    kept: Mapping[int, Weights] = field(default_factory=dict)
    """What each device's last training asked to keep."""


@dataclass(frozen=True)
class PlayedRound:
    state: RoundState
    deliveries: Mapping[int, Delivery]
    """What every invited device sent, with its seconds of training, in member order."""
    rejected: Mapping[int, str]
    """The devices whose updates were malformed, each with the reason."""
    attestations: Sequence[Figures]
    """One for each validator."""
    settlement: Settlement
    following: Position
    """The next round's start, with the new model."""
    metrics: Metrics
    """The new model on the test data; empty if this round was not evaluated."""
    measuring_seconds: Sequence[float]
    """One for each validator; those who share a validation set share one measurement."""
    aggregating_seconds: float

    @property
    def headers(self) -> dict[int, UpdateHeader]:
        """Those of the sealed updates, in member order."""
        return {
            device: delivery.header
            for device, delivery in self.deliveries.items()
            if device not in self.rejected
        }

    def blobs(self) -> Iterator[tuple[Hash, bytes]]:
        """The sealed updates and the new model, one at a time."""
        for device, header in self.headers.items():
            yield header.update, self.deliveries[device].trained.update.to_blob()
        yield self.settlement.following.model, self.following.model.to_blob()


def play(
    config: Config,
    task: Task,
    genesis: Genesis,
    blobs: Mapping[Hash, bytes],
    *,
    start: Position | None = None,
    workers: Workers | None = None,
    evaluates: Callable[[int], bool] = lambda round_number: True,
) -> Generator[PlayedRound, None, None]:
    """Every round from `start`, or from the genesis, to the genesis's last.

    `blobs` holds the frozen tensors and, without `start`, the genesis's models. Devices train on
    all local cores unless `workers` says otherwise; the results are the same anywhere. Close the
    generator to stop early. A round holds all its updates, so keep none longer than needed.
    """
    learners = Learners(config, task, genesis, blobs[genesis.frozen] if genesis.frozen else None)
    position = start or _first_position(genesis, blobs)
    workers = workers or Workers.local()
    # A process that has opened CUDA cannot fork, and one GPU gains little from several.
    most = 1 if config.training.device == "cuda" else len(position.state.invited)
    if position.state.round > genesis.rounds:
        return
    with training_by(learners, replace(workers, processes=min(workers.processes, most))) as train:
        arriving = _train_round(learners, train, position)
        for round_number in range(position.state.round, genesis.rounds + 1):
            played = _settle_round(genesis, task, learners, position, list(arriving))
            position = played.following
            if round_number < genesis.rounds:
                # The workers go on while this round is evaluated and recorded.
                arriving = _train_round(learners, train, position)
            if evaluates(round_number):
                played = replace(played, metrics=learners.by_device[0].evaluate(position.model))
            yield played
            del played


def _first_position(genesis: Genesis, blobs: Mapping[Hash, bytes]) -> Position:
    state = genesis.start
    previous = Weights.from_blob(blobs[state.previous_model]) if state.previous_model else None
    return Position(state, Weights.from_blob(blobs[state.model]), previous)


def _train_round(
    learners: Learners, train: StartTraining, position: Position
) -> Iterator[Delivery]:
    """Start the training, and return the deliveries as they arrive: eavesdroppers' last."""
    state = position.state
    heard = {device: victims_of(learners.config, device, state) for device in state.invited}

    def job(device: int, overheard: Mapping[int, Weights]) -> tuple[int, Assignment]:
        previous = position.previous_model if replays(learners.config, device) else None
        kept = position.kept.get(device)
        return device, Informed(state, position.model, kept, previous, overheard)

    first = train([job(device, {}) for device, victims in heard.items() if not victims])

    def arrivals() -> Iterator[Delivery]:
        updates = {}
        for delivery in first:
            if not delivery.fault:
                updates[delivery.device] = delivery.trained.update
            yield delivery
        yield from train(
            [
                job(device, {victim: updates[victim] for victim in victims if victim in updates})
                for device, victims in heard.items()
                if victims
            ]
        )

    return arrivals()


def _settle_round(
    genesis: Genesis,
    task: Task,
    learners: Learners,
    position: Position,
    arrived: Sequence[Delivery],
) -> PlayedRound:
    state = position.state
    deliveries = {each.device: each for each in sorted(arrived, key=lambda each: each.device)}
    rejected = {each.device: each.fault for each in deliveries.values() if each.fault}
    updates = {d: each.trained.update for d, each in deliveries.items() if not each.fault}
    arrival = [each.device for each in arrived if not each.fault]
    sealed = Sealed(state, position.model, position.previous_model, updates, arrival)
    attestations, measuring = zip(*_attest(genesis, task, learners, sealed), strict=True)

    began = time.perf_counter()
    headers = {device: deliveries[device].header for device in updates}
    settlement = settle(genesis, learners.strategy, state, headers, attestations)
    model = aggregate(
        genesis, learners.strategy, position.model, settlement.outcomes, updates.__getitem__
    )
    model_hash = hash_of(model.to_blob()) if model else state.model
    settlement = with_model(settlement, state, model_hash)
    aggregating = time.perf_counter() - began

    kept = {d: each.trained.kept for d, each in deliveries.items() if each.trained.kept}
    following = replace(position, state=settlement.following, kept={**position.kept, **kept})
    if model and model_hash != state.model:
        following = replace(following, model=model, previous_model=position.model)
    return PlayedRound(
        state, deliveries, rejected, attestations, settlement, following, {}, measuring, aggregating
    )


def _attest(
    genesis: Genesis, task: Task, learners: Learners, sealed: Sealed
) -> list[tuple[Figures, float]]:
    """Each validator's figures, and the seconds that they took."""
    sets = [task.validation(validator) for validator in range(genesis.validators)]
    measured = {}
    for learner, samples in zip(learners.by_device, sets, strict=False):
        if samples not in measured:
            began = time.perf_counter()
            measured[samples] = (learner.measure(sealed), time.perf_counter() - began)
    return [measured[samples] for samples in sets]
