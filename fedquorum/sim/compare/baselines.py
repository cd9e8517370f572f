"""Training without federation, from the same first model and with the same settings."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean

import msgspec
import torch

from fedquorum.config.settings import Config
from fedquorum.learning.local_training import unpaced
from fedquorum.learning.samples import Samples
from fedquorum.learning.task import Task
from fedquorum.protocol.encoding import Hash
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Metrics
from fedquorum.sim.learners import Learners


@dataclass(frozen=True)
class Baseline:
    curve: Mapping[int, Metrics]
    """On all test data, by round: the mean over the models."""
    sites: Mapping[int, Metrics]
    """Each site's last model on its own test data."""
    seconds: float


def play_baseline(
    is_pooled: bool,
    config: Config,
    task: Task,
    genesis: Genesis,
    blobs: Mapping[Hash, bytes],
    evaluates: Callable[[int], bool],
) -> Baseline:
    """One model on all training data, or else one for each site on its own."""
    learners = Learners(config, task, genesis, blobs.get(genesis.frozen or "")).by_device
    tests: dict[int, list[Metrics]] = defaultdict(list)
    sites, seconds = {}, 0.0
    for device, samples in ({0: _pooled(task)} if is_pooled else task.shards).items():
        learner, model = learners[device], Weights.from_blob(blobs[genesis.start.model])
        for number in range(1, config.rounds + 1):
            state, began = msgspec.structs.replace(genesis.start, round=number), time.perf_counter()
            model = learner.train_on(samples, Assignment(state, model, None), unpaced).update
            seconds += time.perf_counter() - began
            if evaluates(number) or number == config.rounds:
                tests[number].append(learner.evaluate(model))
        for site in task.shards if is_pooled else [device]:
            sites[site] = learners[site].evaluate_at_site(model)
    curve = {
        number: {name: fmean(each[name] for each in found if name in each) for name in found[0]}
        for number, found in tests.items()
    }
    return Baseline(curve, sites, seconds)


def _pooled(task: Task) -> Samples:
    """Shards are views into one source."""
    shards = list(task.shards.values())
    rows, targets = torch.cat([s.rows for s in shards]), torch.cat([s.targets for s in shards])
    return replace(shards[0], rows=rows, targets=targets)
