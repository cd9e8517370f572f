"""Play a run's rounds by the protocol's rules, without nodes, network, chain or disk."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.config.settings import Config
from fedquorum.learning.task import Task
from fedquorum.protocol.encoding import Hash
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Attestation, RoundState, Settlement, UpdateHeader
from fedquorum.protocol.round import BlobSource, Headers, Round
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Learner, Metrics
from fedquorum.sim.attacks import Informed, replays, victims_of
from fedquorum.sim.learners import Delivery, Learners, StartTraining, training_by
from fedquorum.sim.workers import Workers

Found = TypeVar("Found")


@dataclass(frozen=True)
class Position:
    """All that a round starts from."""

    state: RoundState
    held: Mapping[Hash, Weights]
    """The state's `blobs`."""
    kept: Mapping[int, Weights] = field(default_factory=dict)
    """What each device's last training asked to keep."""
    sealed: Mapping[int, Delivery] | None = None
    """The round's updates, if it is sealed already. Then nobody trains."""

    @property
    def model(self) -> Weights:
        return self.held[self.state.model]


@dataclass(frozen=True)
class PlayedRound:
    round: Round
    deliveries: Mapping[int, Delivery]
    """What every invited device sent, with its seconds of training, in member order."""
    rejected: Mapping[int, str]
    """The devices whose updates were malformed, each with the reason."""
    attestations: Sequence[Attestation]
    """One for each validator. They name no seal, as there is no block."""
    settlement: Settlement
    following: Position
    """The next round's start, with the new model."""
    metrics: Metrics
    """The new model on the test data; empty if this round was not evaluated."""
    measuring_seconds: Sequence[float]
    """One for each validator; those who share a validation set share one measurement."""
    aggregating_seconds: float
    site_metrics: Mapping[int, Metrics] = field(default_factory=dict)
    """The new model on devices' own test data, for those that would test it in a live run."""

    @property
    def state(self) -> RoundState:
        return self.round.state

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
        if made := self.round.aggregate(self.headers, self.settlement):
            yield from made.blobs.items()


def play(
    config: Config,
    task: Task,
    genesis: Genesis,
    blobs: Mapping[Hash, bytes],
    *,
    start: Position | None = None,
    last_round: int | None = None,
    workers: Workers | None = None,
    evaluates: Callable[[int], bool] = lambda round_number: True,
) -> Generator[PlayedRound, None, None]:
    """Every round from `start`, or from the genesis, to `last_round` or an early stop.

    `blobs` holds the frozen tensors and, without `start`, the genesis's models. Devices train on
    all local cores unless `workers` says otherwise; the results are the same anywhere. Close the
    generator to stop early. A round holds all its updates, so keep none longer than needed.
    """
    learners = Learners(config, task, genesis, blobs[genesis.frozen] if genesis.frozen else None)
    position = start or Position(
        genesis.start, {name: Weights.from_blob(blobs[name]) for name in genesis.start.blobs}
    )
    last_round = last_round or genesis.rounds
    blob_size = len(position.model.to_blob())
    workers = workers or Workers.local()
    # A process that has opened CUDA cannot fork, and one GPU gains little from several.
    most = 1 if config.training.device == "cuda" else len(position.state.invited)
    if position.state.round > last_round:
        return
    with training_by(learners, replace(workers, processes=min(workers.processes, most))) as train:
        this, arriving = _train_round(genesis, learners, train, position, blob_size)
        for round_number in range(position.state.round, last_round + 1):
            played = _settle_round(this, task, learners, position, list(arriving))
            position = played.following
            is_last = round_number == last_round or position.state.stopped
            if not is_last:
                # The workers go on while this round is evaluated and recorded.
                this, arriving = _train_round(genesis, learners, train, position, blob_size)
            if is_last or evaluates(round_number):
                played = _evaluated(played, task, learners, is_last)
            yield played
            del played
            if is_last:
                return


def _evaluated(played: PlayedRound, task: Task, learners: Learners, is_last: bool) -> PlayedRound:
    following, members = played.following, learners.by_device
    testing = following.state.invited if task.has_own_tests else ()
    sites = range(len(members)) if is_last else testing
    tested = {device: members[device].evaluate_at_site(following.model) for device in sites}
    return replace(played, metrics=members[0].evaluate(following.model), site_metrics=tested)


def _train_round(
    genesis: Genesis, learners: Learners, train: StartTraining, position: Position, blob_size: int
) -> tuple[Round, Iterator[Delivery]]:
    """Start the training. The deliveries come as they arrive: eavesdroppers' last."""
    state, config = position.state, learners.config
    held = dict(position.held)
    this = Round(genesis, state, learners.strategy, BlobSource(held.__getitem__, blob_size))
    heard = {device: victims_of(config, device, state) for device in state.invited}
    usable: dict[int, Weights] = {}

    def job(device: int) -> tuple[int, Assignment]:
        assignment = this.assignment(position.kept.get(device))
        previous = held.get(state.previous_model or "") if replays(config, device) else None
        overheard = {victim: usable[victim] for victim in heard[device] if victim in usable}
        return device, Informed(state, assignment.model, assignment.kept, previous, overheard)

    def taken(deliveries: Iterator[Delivery]) -> Iterator[Delivery]:
        for delivery in deliveries:
            held[delivery.header.update] = delivery.trained.update
            if not this.fault_of(delivery.header):
                usable[delivery.device] = delivery.trained.update
            yield delivery

    if (sealed := position.sealed) is not None:
        arrival = sorted(sealed, key=lambda device: bool(heard[device]))
        return this, taken(sealed[device] for device in arrival)
    first = train([job(device) for device, victims in heard.items() if not victims])

    def arrivals() -> Iterator[Delivery]:
        yield from taken(first)
        yield from taken(train([job(device) for device, victims in heard.items() if victims]))

    return this, arrivals()


def _settle_round(
    this: Round, task: Task, learners: Learners, position: Position, arrived: Sequence[Delivery]
) -> PlayedRound:
    deliveries = {each.device: each for each in sorted(arrived, key=lambda each: each.device)}
    rejected = {d: fault for d, each in deliveries.items() if (fault := this.fault_of(each.header))}
    headers = {d: each.header for d, each in deliveries.items() if d not in rejected}
    arrival = [each.device for each in arrived if each.device in headers]
    attestations, measuring = zip(
        *_by_validators(this, task, learners, lambda each: this.measure(each, headers, arrival)),
        strict=True,
    )
    began = time.perf_counter()
    settlement = this.settle(headers, attestations)
    held = {**position.held, **_new_weights(this, headers, settlement)}
    if (model := settlement.following.model) != this.state.model:
        tried = _by_validators(
            this, task, learners, lambda each: each.answers_finitely(held[model])
        )
        if sum(finite for finite, _ in tried) < ValidatorSet(this.genesis.validators).quorum:
            settlement = this.settle(headers, attestations, vetoed=True)
    state = settlement.following
    kept = {d: each.trained.kept for d, each in deliveries.items() if each.trained.kept}
    following = Position(
        state, {name: held[name] for name in state.blobs}, {**position.kept, **kept}
    )
    aggregating = time.perf_counter() - began
    return PlayedRound(
        this, deliveries, rejected, attestations, settlement, following, {}, measuring, aggregating
    )


def _new_weights(this: Round, headers: Headers, settlement: Settlement) -> dict[Hash, Weights]:
    made = this.aggregate(headers, settlement)
    return {name: Weights.from_blob(blob) for name, blob in made.blobs.items()} if made else {}


def _by_validators(
    this: Round, task: Task, learners: Learners, work: Callable[[Learner], Found]
) -> list[tuple[Found, float]]:
    """What each validator finds, and the seconds that it took. Equal data is worked on once."""
    sets = [task.validation(validator) for validator in this.genesis.validators]
    found = {}
    for validator, samples in zip(this.genesis.validators, sets, strict=True):
        if samples not in found:
            began = time.perf_counter()
            found[samples] = work(learners.by_device[validator]), time.perf_counter() - began
    return [found[samples] for samples in sets]
