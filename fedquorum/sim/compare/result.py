"""Play one run of a comparison, and keep what the table and the plots need of it."""

from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from itertools import groupby
from math import ceil, isfinite, nan

import msgspec
import numpy as np
from msgspec import Struct

from fedquorum.config.settings import Config
from fedquorum.learning.batches import Schedule
from fedquorum.learning.learner import TorchLearner
from fedquorum.learning.task import Task, load_task
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Standing
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Metrics
from fedquorum.scoring.fairness import fairness
from fedquorum.scoring.fixed import ONE
from fedquorum.scoring.sites import worst_site
from fedquorum.scoring.time_model import round_time
from fedquorum.sim.attacks import keyless_genesis
from fedquorum.sim.backdoors import Backdoor
from fedquorum.sim.compare.baselines import play_baseline
from fedquorum.sim.compare.grid import ALONE, NO_RULES_OR_ATTACKS, POOLED, Cell
from fedquorum.sim.learners import Learners
from fedquorum.sim.rounds import PlayedRound, Position, play
from fedquorum.sim.scenarios import attackers_of
from fedquorum.sim.workers import Workers

LAST_PART = 0.2
"""Weights and shares "at the end" are means over this part of the run."""


class Device(Struct, frozen=True):
    is_attacker: bool
    weight: float
    """At the end."""
    compute_share: float
    """At the end."""
    shapley: float
    """Summed over the run."""
    selection_rate: float
    contribution: float
    longest_out: int
    """The most of its updates in a row that were left out."""


class Result(Struct, frozen=True):
    model: str
    """The last model's hash."""
    curve: dict[int, Metrics]
    """The test metrics, by round."""
    figures: Metrics
    """The last test metrics, with fairness and time. Those that are not finite are left out."""
    devices: list[Device]
    """Empty without federation."""
    sites: dict[str, Metrics]
    """The last model on each device's own test data, by the device's name."""


def play_cell(cell: Cell) -> Result:
    config = cell.config
    # Nothing that only the strategy reads can change the data, so neighbouring cells share it.
    task = _task(msgspec.structs.replace(config, strategy="", **NO_RULES_OR_ATTACKS))
    genesis, blobs = keyless_genesis(config, task)

    def evaluates(round_number: int) -> bool:
        return round_number % cell.evaluate_every == 0

    if cell.strategy in (ALONE, POOLED):
        baseline = play_baseline(cell.strategy == POOLED, config, task, genesis, blobs, evaluates)
        curve = {number: _finite(metrics) for number, metrics in baseline.curve.items()}
        figures = curve[config.rounds] | {"training_seconds": baseline.seconds}
        return _result(config, "", curve, figures, [], baseline.sites)
    log = _Log(config, task, genesis)
    for played in play(config, task, genesis, blobs, workers=Workers(1), evaluates=evaluates):
        log.add(played)
        last = played.following
        del played
    return log.result(last, blobs[genesis.frozen] if genesis.frozen else None)


@lru_cache(maxsize=1)
def _task(config: Config) -> Task:
    return load_task(config)


class _Log:
    def __init__(self, config: Config, task: Task, genesis: Genesis) -> None:
        self._config, self._task, self._genesis = config, task, genesis
        self._sizes = [len(task.shard(device)) for device in range(config.nodes)]
        self._curve: dict[int, Metrics] = {}
        self._sites: Mapping[int, Metrics] = {}
        self._selections: list[list[bool]] = []
        self._ending: deque[list[tuple[int, int]]] = deque(maxlen=ceil(LAST_PART * config.rounds))
        self._shapley, self._weights = np.zeros((2, config.nodes))
        self._refusals: list[list[bool]] = [[] for _ in range(config.nodes)]
        self._personal: dict[int, float] = {}
        self._times = dict.fromkeys(("training_seconds", "settling_seconds", "modelled_time"), 0.0)

    def add(self, played: PlayedRound) -> None:
        state, outcomes = played.state, played.settlement.outcomes
        if played.metrics:
            self._curve[state.round] = _finite(played.metrics)
            self._sites = played.site_metrics
        selected = [outcome.standing == Standing.SELECTED for outcome in outcomes]
        self._selections.append(selected)
        weights = [outcome.weight for outcome in outcomes]
        self._ending.append(list(zip(weights, played.following.state.compute_shares, strict=True)))
        self._weights += weights
        for device in played.headers:
            self._refusals[device].append(not selected[device])
        self._shapley += [outcome.shapley / ONE for outcome in outcomes]
        for device, delivery in played.deliveries.items():
            self._times["training_seconds"] += delivery.seconds
            if "personal_accuracy" in delivery.metrics:
                self._personal[device] = delivery.metrics["personal_accuracy"]
        self._times["settling_seconds"] += played.measuring_seconds[0] + played.aggregating_seconds
        sizes = [self._sizes[device] for device in state.invited]
        self._times["modelled_time"] += round_time(
            sizes,
            [state.compute_shares[device] for device in state.invited],
            sum(selected),
            Schedule.of(max(sizes), self._genesis.training).steps,
        )

    def result(self, last: Position, frozen: bytes | None) -> Result:
        config, task = self._config, self._task
        learner = Learners(config, task, self._genesis, frozen).by_device[0]
        losses = [
            learner.evaluate_on(last.model, task.shard(device)).get("loss", 0.0)
            for device in range(config.nodes)
        ]
        with np.errstate(all="ignore"):
            fair = fairness(losses, self._sizes, self._selections)
        figures = self._curve.get(last.state.round - 1, {}) | self._times
        figures |= fair.of_losses
        if self._personal:
            figures["personal_accuracy"] = float(np.mean(list(self._personal.values())))
        figures |= self._harm(learner, last.model)
        attackers, ending = attackers_of(config), np.mean(self._ending, axis=0) / ONE
        honest = [each for device, each in enumerate(self._refusals) if device not in attackers]
        if updates := sum(map(len, honest)):
            figures["honest_left_out"] = sum(map(sum, honest)) / updates
        devices = [
            Device(
                device in attackers,
                weight,
                share,
                float(self._shapley[device]),
                rate,
                float(self._weights[device] / max(1, self._weights.sum())),
                max((sum(run) for _, run in groupby(self._refusals[device])), default=0),
            )
            for device, ((weight, share), rate) in enumerate(
                zip(ending.tolist(), fair.selection_rates, strict=True)
            )
        ]
        return _result(config, last.state.model, self._curve, figures, devices, self._sites)

    def _harm(self, learner: TorchLearner, model: Weights) -> Metrics:
        """What an attack that aims at one thing has achieved."""
        test, figures = self._task.test(), {}
        for attack in self._config.attacks:
            if attack.kind == "backdoor":
                marked = Backdoor(attack, self._task, self._config.seed).triggered(test)
                figures["trigger_success"] = learner.evaluate_on(model, marked).get("accuracy", nan)
            elif attack.kind == "flip-class" and test.targets.ndim == 1:
                ours = test.subset(test.targets == attack.source)
                figures["flipped_accuracy"] = learner.evaluate_on(model, ours).get("accuracy", nan)
        return figures


def _result(
    config: Config,
    model: str,
    curve: dict[int, Metrics],
    figures: Metrics,
    devices: list[Device],
    sites: Mapping[int, Metrics],
) -> Result:
    named = {name: _finite(sites[device]) for device, name in enumerate(config.node_names)}
    if worst := worst_site(named):
        figures = figures | {f"worst_site_{worst[1]}": worst[2]}
    return Result(model, curve, _finite(figures), devices, named)


def _finite(metrics: Metrics) -> Metrics:
    return {name: value for name, value in metrics.items() if isfinite(value)}
