"""Reading the chain before a node starts, for a member that its own copy does not lead to."""

import time
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

from fedquorum.chain.keys import Key
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.net.http.chain_client import fetch_chain

PAUSE_SECONDS = 0.2


def enter(
    chain: Path,
    spec: ChainSpec,
    key: Key,
    services: Sequence[tuple[str, int]],
    identity: Path | None,
    notice: Callable[[str], None] = lambda _: None,
) -> int:
    """Ask the blob services in turn until one has given all its blocks. Returns the member's id."""
    told: set[str] = set()
    with Store(chain) as store:
        ledger, peers = Ledger(spec, store), cycle(services)
        while (
            problem := fetch_chain(ledger, key, *next(peers), identity)
        ) or key.address not in ledger.spec.ids:
            if problem and problem not in told:
                told.add(problem)
                notice(problem)
            time.sleep(PAUSE_SECONDS)
        return ledger.spec.ids[key.address]
