"""Whole nodes under a virtual clock, for tests that read as scripts."""

import math

from msgspec.structs import replace

from fedquorum.node.events import Committed
from fedquorum.sim.liars import lying_node
from fedquorum.sim.schedules.referee import Referee
from fedquorum.sim.schedules.stand_ins import HashingMachine, toy_run
from fedquorum.sim.schedules.transfers import Passage
from fedquorum.sim.schedules.world import JOB_SECONDS, LATENCY, NETWORK, Conditions, World


class Script(Conditions):
    """A perfect network but for `drop`, with the fault simulator's referee watching."""

    def __init__(
        self, members=4, validators=4, liars=None, settings=None, machine=HashingMachine, **timing
    ):
        run = toy_run(members, validators, **(settings or {}))
        self.world = World(*run, self, replace(NETWORK, **timing), machine)
        self.hosts = self.world.hosts
        self.faulty = set(liars or ())
        self.referee = Referee(self.world, self.faulty)
        self.drop = lambda sender, receiver, message: False
        self.cut = lambda sender, receiver: False
        """The same for blobs."""
        self.slow = {}
        self.wire = []
        for index, lie in (liars or {}).items():
            self.hosts[index].node_type = lying_node({lie: 1})

    def delays(self, sender, receiver, message):
        return () if self.drop(sender.index, receiver.index, message) else (LATENCY,)

    def passage(self, sender, receiver, size):
        return Passage(math.inf if self.cut(sender.index, receiver.index) else 2 * LATENCY)

    def job_seconds(self, host):
        return self.slow.get(host.index, JOB_SECONDS)

    def sent(self, host, message, data):
        self.wire.append(message)
        self.referee.sent(host, message, len(data))
        return (data,)

    def logged(self, host, event):
        if isinstance(event, Committed):
            self.referee.committed(host, event.height)

    def start(self, without=()):
        for host in self.hosts:
            if host.index not in without:
                host.start()
        return self

    def reach(self, height, seconds=120):
        """Run until every honest node that is up has this block."""
        assert self.world.run(seconds, lambda: min(self.heights() or [0]) >= height), self.heights()
        return self

    def heights(self):
        hosts = [host for host in self.hosts if host.node and host.index not in self.faulty]
        return [host.node.context.ledger.height - 1 for host in hosts]

    def block(self, height):
        return self.referee.chain[height - 1]

    def sealed(self, height=1):
        return set(self.block(height).headers())

    def events(self, index, kind):
        return [event for event in self.hosts[index].events if isinstance(event, kind)]

    def said(self, sender, kind, height=None):
        return [
            message
            for message in self.wire
            if (message.sender, message.kind) == (sender, kind) and height in (None, message.height)
        ]

    def view_of(self, height, index):
        return self.hosts[index].store.block(height).commits[0].view
