"""Train a round's devices in this process, in forked workers or on a Dask cluster."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import ceil

import msgspec

from fedquorum.config.settings import Config
from fedquorum.deploy.declarations import parts_file
from fedquorum.learning.learner import TorchLearner
from fedquorum.learning.local_training import unpaced
from fedquorum.learning.task import Task, load_task
from fedquorum.protocol.blob_format import Blob
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import UpdateHeader
from fedquorum.protocol.round import abstention, is_spent, submission
from fedquorum.protocol.strategy import load_strategy
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Learner, Metrics
from fedquorum.sim.attacks import Attacker, attacks_of
from fedquorum.sim.workers import Workers, dask_pool, fork_pool

# Devices travel in groups beyond this many, so that few copies of the model are under way.
MOST_GROUPS = 64

Job = tuple[int, Assignment]


@dataclass(frozen=True)
class Delivery:
    device: int
    header: UpdateHeader
    blob: Blob
    seconds: float = 0.0
    kept: Weights | None = None
    metrics: Metrics = field(default_factory=dict)
    """For the log, with the training loss."""


StartTraining = Callable[[Sequence[Job]], Iterator[Delivery]]
"""Sets the jobs going; the iterator then waits for each result, in order."""


class Learners:
    """A learner for every member, all on one PyTorch model."""

    def __init__(self, config: Config, task: Task, genesis: Genesis, frozen: bytes | None) -> None:
        self.recipe = (msgspec.json.encode(config), msgspec.json.encode(genesis), frozen)
        self.config, self._task, self._genesis = config, task, genesis
        self.strategy = load_strategy(genesis, parts_file(config))
        make = partial(TorchLearner, config, task, genesis, self.strategy)
        first = make(0, frozen)
        self.by_device = [first, *(make(d, frozen, first) for d in range(1, len(genesis.members)))]

    def staged(self, device: int) -> Learner:
        honest, config = self.by_device[device], self.config
        return (
            Attacker(honest, config, self._task, device) if attacks_of(config, device) else honest
        )

    def train(self, job: Job) -> Delivery:
        device, assignment = job
        if is_spent(self._genesis, assignment.trainings):
            return Delivery(device, abstention(assignment.state), b"")
        began = time.perf_counter()
        trained = self.staged(device).train(assignment, unpaced)
        seconds = time.perf_counter() - began
        header, blob = submission(self._genesis, assignment, trained)
        return Delivery(device, header, blob, seconds, trained.kept, trained.logged)


@contextmanager
def training_by(learners: Learners, workers: Workers) -> Iterator[StartTraining]:
    work: Callable[[Sequence[Job]], list[Delivery]]
    if workers.scheduler:
        pool, work = dask_pool(workers.scheduler), partial(_train_afar, learners.recipe)
    elif workers.processes > 1:
        pool, work = fork_pool(workers.processes, partial(_inherited.append, learners)), _train_here
    else:
        yield lambda jobs: map(learners.train, jobs)
        return
    with pool as executor:

        def start(jobs: Sequence[Job]) -> Iterator[Delivery]:
            size = max(1, ceil(len(jobs) / MOST_GROUPS))
            groups = [jobs[first : first + size] for first in range(0, len(jobs), size)]
            futures = [executor.submit(work, group) for group in groups]
            return (delivery for future in futures for delivery in future.result())

        yield start


_inherited: list[Learners] = []


def _train_here(jobs: Sequence[Job]) -> list[Delivery]:
    return list(map(_inherited[0].train, jobs))


def _train_afar(recipe: tuple[bytes, bytes, bytes | None], jobs: Sequence[Job]) -> list[Delivery]:
    return list(map(_rebuilt(*recipe).train, jobs))


@lru_cache(maxsize=1)
def _rebuilt(settings: bytes, genesis: bytes, frozen: bytes | None) -> Learners:
    """A worker of a cluster reads the data itself, from the paths in the config."""
    config = msgspec.json.decode(settings, type=Config)
    return Learners(config, load_task(config), msgspec.json.decode(genesis, type=Genesis), frozen)
