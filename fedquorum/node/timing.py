"""The intervals that follow from the network settings."""

from collections.abc import Callable

from fedquorum.config.network import Network
from fedquorum.net.throttle import rate_of
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import RoundState

HEARTBEATS_PER_SILENCE = 4
LONGEST_BACKOFF = 8
MOST_DOUBLINGS = 16


class Timing:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.heartbeat = network.silence / HEARTBEATS_PER_SILENCE
        self.retry = network.view_timeout / 5 + 2 * network.delay
        # Long enough for a header to be relayed after a heartbeat, and its blob to be fetched.
        self.grace = min(2 * self.heartbeat, network.deadline / 2)

    def backoff(self, attempt: int) -> float:
        return self.retry * min(1 << min(attempt, MOST_DOUBLINGS), LONGEST_BACKOFF)

    def view_timeout(self, view: int) -> float:
        return self.network.view_timeout * (1 << min(view, MOST_DOUBLINGS))

    def deadline(
        self, genesis: Genesis, state: RoundState, planned: Callable[[int], int], blob_size: int
    ) -> float:
        """Seconds to wait for updates. It allows for pacing, or a low share would fall further."""
        pools = genesis.resources
        # A declared size is capped, so that a lie cannot hold a round up without end.
        sizes = sorted(member.samples for member in genesis.members)
        cap = 1000 * max(1, sizes[(len(sizes) - 1) // 2])
        return self.network.deadline + max(
            (
                planned(min(genesis.members[device].samples, cap))
                / rate_of(pools.compute_pool, state.compute_shares[device])
                + blob_size / rate_of(pools.bandwidth_pool, state.bandwidth_shares[device])
                for device in state.invited
            ),
            default=0.0,
        )
