"""Putting a node together from its folder, and running it to the end."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache

from fedquorum.chain.evm import Evm
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.spec import Signer
from fedquorum.chain.store import Store
from fedquorum.errors import DISK_ERRORS, RunError
from fedquorum.node.context import Context, Options
from fedquorum.node.events import Event, EventWriter, Started
from fedquorum.node.folder import RunFolder
from fedquorum.node.node import Node
from fedquorum.node.process import ProcessHost, Wiring
from fedquorum.node.rpc import rpc_over, rpc_without_updates
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.work import Learner


@dataclass(frozen=True)
class NodeSetup:
    """All that one member's process is made of."""

    run: RunFolder
    signer: Signer
    strategy: Strategy
    learner: Learner
    options: Options
    wiring: Wiring
    node_type: type[Node] = Node
    host_type: type[ProcessHost] = ProcessHost
    observe: Callable[[Event], None] = lambda _: None
    """Sees each event once it is logged."""
    is_successor: bool = False
    """Whether it takes over from the member's node of the epoch before."""


def run_member(setup: NodeSetup) -> bool:
    """Run one member through the signer's epoch. Returns whether it goes on in another."""
    run, signer, options = setup.run, setup.signer, setup.options
    spec, folder = signer.spec, run.node(signer.index)
    try:
        folder.path.mkdir(exist_ok=True)
        with Store(folder.chain) as store, closing(EventWriter(folder.events)) as log:

            def record(event: Event) -> None:
                log.write(event)
                setup.observe(event)

            machine = Evm(spec, store) if signer.index in spec.validators else None
            ledger = Ledger(spec, store, machine)
            folder.blobs.drop_partial()
            if (first := spec.genesis.start.model) not in folder.blobs:
                folder.blobs.put(run.blobs.get(first), first)
            host = setup.host_type(signer, options.network, setup.wiring, folder.blobs, record)
            rpc = rpc_without_updates if options.standalone else rpc_over
            host.connect(cache(lambda: rpc(run, Store(folder.chain, read_only=True))))
            if not setup.is_successor:
                record(Started(ledger.state.round, host.now(), os.getpid()))
            context = Context(
                host, signer, ledger, folder.blobs, setup.strategy, setup.learner, options
            )
            host.run(node := setup.node_type(context))
            return node.goes_on
    except OSError as error:
        if error.errno in DISK_ERRORS:
            raise RunError(f"cannot write to {folder.path}: {error.strerror}") from None
        raise
