"""Learners and whole rounds on the digits, without a chain."""

from dataclasses import dataclass

from fedquorum.config.loading import build_config
from fedquorum.config.settings import Config
from fedquorum.learning.task import Task, load_task
from fedquorum.learning.training import unpaced
from fedquorum.protocol.encoding import hash_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment
from fedquorum.sim.founding import found_run
from fedquorum.sim.rounds import play
from fedquorum.sim.trainers import Crew
from fedquorum.sim.workers import Workers


@dataclass
class Federation:
    config: Config
    task: Task
    genesis: Genesis
    blobs: dict

    @classmethod
    def of(cls, settings):
        config = build_config({}, settings)
        task, addresses = load_task(config), [f"0x{each:040x}" for each in range(config.nodes)]
        return cls(config, task, *found_run(config, task, addresses, hash_of(b"")))

    @property
    def start(self):
        return Weights.from_blob(self.blobs[self.genesis.start.model])

    def learner(self, device):
        return Crew(self.config, self.task, self.genesis, None).learners[device]

    def train(self, device, state=None, previous=None, kept=None, overheard=None):
        state = state or self.genesis.start
        assignment = Assignment(state, self.start, previous, kept, overheard or {})
        return self.learner(device).train(assignment, unpaced)

    def rounds(self):
        return list(play(self.config, self.task, self.genesis, self.blobs, workers=Workers(1)))
