"""Play a run's rounds by the protocol's rules, without nodes, network, chain or disk."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.config.settings import Config
from fedquorum.learning.task import Task
from fedquorum.protocol.amendments import amended
from fedquorum.protocol.blob_format import Blob
from fedquorum.protocol.encoding import Hash, hash_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Attestation, RoundState, Settlement, UpdateHeader
from fedquorum.protocol.round import BlobSource, Round
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Learner, Metrics
from fedquorum.sim.attacks import Informed, replays, victims_of
from fedquorum.sim.changes import staged_changes
from fedquorum.sim.learners import Delivery, Learners, StartTraining, training_by
from fedquorum.sim.workers import Workers


@dataclass(frozen=True)
class Position:
    """All that a round starts from."""

    state: RoundState
    held: Mapping[Hash, Blob]
    """The state's `blobs`."""
    kept: Mapping[int, Weights] = field(default_factory=dict)
    """What each device's last training asked to keep."""
    sealed: Mapping[int, Delivery] | None = None
    """The round's updates, if it is sealed already. Then nobody trains."""
    trainings: Mapping[int, int] = field(default_factory=dict)
    """How many each device has charged to its privacy budget, before this round."""

    @property
    def model(self) -> Weights:
        return Weights.from_blob(self.held[self.state.model])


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

    def blobs(self) -> dict[Hash, Blob]:
        """The sealed updates and the new model."""
        updates = {each.update: self.deliveries[d].blob for d, each in self.headers.items()}
        state = self.following.state
        made = (name for name in state.blobs if name not in self.state.blobs)
        return updates | {name: self.following.held[name] for name in made}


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
) -> Generator[PlayedRound]:
    """Every round from `start`, or from the genesis, to `last_round` or an early stop.

    `blobs` holds the frozen tensors and, without `start`, the genesis's models. Devices train on
    all local cores unless `workers` says otherwise; the results are the same anywhere. Close the
    generator to stop early. A round holds all its updates, so keep none longer than needed.
    """
    learners = Learners(config, task, genesis, blobs[genesis.frozen] if genesis.frozen else None)
    position = start or Position(genesis.start, {name: blobs[name] for name in genesis.start.blobs})
    last_round = last_round or genesis.rounds
    workers = workers or Workers.local()
    # A process that has opened CUDA cannot fork, and one GPU gains little from several.
    most = 1 if config.training.device == "cuda" else len(position.state.invited)
    if position.state.round > last_round:
        return
    with training_by(learners, replace(workers, processes=min(workers.processes, most))) as train:
        this, arriving = _train_round(genesis, learners, train, position)
        for round_number in range(position.state.round, last_round + 1):
            genesis = (
                amended(genesis, staged_changes(config, genesis, round_number), round_number)
                if config.changes
                else genesis
            )
            played = _settle_round(this, genesis, task, learners, position, list(arriving))
            position = played.following
            is_last = round_number == last_round or position.state.stopped
            if not is_last:
                # The workers go on while this round is evaluated and recorded.
                this, arriving = _train_round(genesis, learners, train, position)
            if is_last or evaluates(round_number):
                played = _evaluated(played, task, learners, is_last)
            yield played
            del played
            if is_last:
                return


def _evaluated(played: PlayedRound, task: Task, learners: Learners, is_last: bool) -> PlayedRound:
    model, members = played.following.model, learners.by_device
    testing = played.following.state.invited if task.has_own_tests else ()
    sites = played.round.genesis.present if is_last else testing
    tested = {device: members[device].evaluate_at_site(model) for device in sites}
    return replace(played, metrics=members[0].evaluate(model), site_metrics=tested)


def _train_round(
    genesis: Genesis, learners: Learners, train: StartTraining, position: Position
) -> tuple[Round, Iterator[Delivery]]:
    """Start the training. The deliveries come as they arrive: eavesdroppers' last."""
    state, config = position.state, learners.config
    held = dict(position.held)

    def put(blob: bytes) -> Hash:
        held[name := hash_of(blob)] = blob
        return name

    this = Round(genesis, state, learners.strategy, BlobSource(held.__getitem__, put))
    heard = {device: victims_of(config, device, state) for device in state.invited}
    usable: dict[int, UpdateHeader] = {}
    model = position.model

    def job(device: int) -> tuple[int, Assignment]:
        name = state.previous_model if replays(config, device) else None
        previous = Weights.from_blob(held[name]) if name else None
        victims = {victim: usable[victim] for victim in heard[device] if victim in usable}
        overheard = this.updates(victims) if victims else {}
        return device, Informed(
            state,
            model,
            position.kept.get(device),
            previous,
            overheard,
            trainings=position.trainings.get(device, 0),
        )

    def taken(deliveries: Iterator[Delivery]) -> Iterator[Delivery]:
        for delivery in deliveries:
            held[delivery.header.update] = delivery.blob
            if not this.fault_of(delivery.header):
                usable[delivery.device] = delivery.header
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
    this: Round,
    after: Genesis,
    task: Task,
    learners: Learners,
    position: Position,
    arrived: Sequence[Delivery],
) -> PlayedRound:
    settle = partial(this.settle, amended=None if after == this.genesis else after)
    deliveries = {each.device: each for each in sorted(arrived, key=lambda each: each.device)}
    rejected = {d: fault for d, each in deliveries.items() if (fault := this.fault_of(each.header))}
    headers = {d: each.header for d, each in deliveries.items() if d not in rejected}
    arrival = [each.device for each in arrived if each.device in headers]
    attestations, measuring = zip(
        *_by_validators(this, task, learners, lambda each: this.measure(each, headers, arrival)),
        strict=True,
    )
    began = time.perf_counter()
    settlement = settle(headers, attestations)
    assert this.blobs
    if settlement.following.model != this.state.model:
        model = Weights.from_blob(this.blobs.get(settlement.following.model))
        tried = _by_validators(this, task, learners, lambda each: each.answers_finitely(model))
        if sum(finite for finite, _ in tried) < ValidatorSet(this.genesis.validators).quorum:
            settlement = settle(headers, attestations, vetoed=True)
    state = settlement.following
    kept = {d: each.kept for d, each in deliveries.items() if each.kept}
    following = Position(
        state,
        {name: this.blobs.get(name) for name in state.blobs},
        {**position.kept, **kept},
        trainings=Counter(position.trainings) + Counter(d for d in headers if headers[d].spending),
    )
    aggregating = time.perf_counter() - began
    return PlayedRound(
        this, deliveries, rejected, attestations, settlement, following, {}, measuring, aggregating
    )


def _by_validators[Found](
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
