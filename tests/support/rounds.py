"""Learners and whole rounds on the digits, without a chain."""

from dataclasses import dataclass

from fedquorum.config.loading import build_config
from fedquorum.config.settings import Config
from fedquorum.learning.local_training import unpaced
from fedquorum.learning.task import Task, load_task
from fedquorum.protocol.constants import NEW_RUN
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.round import BlobSource, Round, submission
from fedquorum.protocol.strategy import load_strategy
from fedquorum.protocol.updates import Update
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Trained
from fedquorum.sim.attacks import Informed, keyless_genesis
from fedquorum.sim.learners import Learners
from fedquorum.sim.rounds import play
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
        task = load_task(config)
        return cls(config, task, *keyless_genesis(config, task))

    @property
    def start(self):
        return Weights.from_blob(self.blobs[self.genesis.start.model])

    def learner(self, device):
        return Learners(self.config, self.task, self.genesis, None).by_device[device]

    def train(self, device, state=None, previous=None, kept=None, overheard=None):
        state = state or self.genesis.start
        heard = {d: Update(self.start, each, NEW_RUN) for d, each in (overheard or {}).items()}
        assignment = Informed(state, self.start, kept, previous, heard)
        learners = Learners(self.config, self.task, self.genesis, None)
        return learners.staged(device).train(assignment, unpaced)

    def sealed(self, updates, arrival=None):
        """These updates in the first round, as a validator gets them."""
        genesis, given = self.genesis, Assignment(self.genesis.start, self.start, None)
        sent = {d: submission(genesis, given, Trained(each, 0.0)) for d, each in updates.items()}
        headers = {device: header for device, (header, _) in sent.items()}
        held = self.blobs | {header.update: blob for header, blob in sent.values()}
        this = Round(genesis, genesis.start, load_strategy(genesis, None), BlobSource(held.get))
        return this.sealed(headers, arrival or list(updates))

    def rounds(self):
        return list(play(self.config, self.task, self.genesis, self.blobs, workers=Workers(1)))


def updates_in(played):
    return [each.weights() for each in played.round.updates(played.headers).values()]
