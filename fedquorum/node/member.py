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
from fedquorum.node.rpc import rpc_over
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


def run_member(setup: NodeSetup) -> None:
    """Run one member until the chain is complete."""
    run, signer, options = setup.run, setup.signer, setup.options
    spec, folder = run.spec, run.node(signer.index)
    try:
        folder.path.mkdir(exist_ok=True)
        with Store(folder.chain) as store, closing(EventWriter(folder.events)) as log:

            def record(event: Event) -> None:
                log.write(event)
                setup.observe(event)

            machine = Evm(spec, store) if signer.index in spec.validators else None
            ledger = Ledger(spec, store, machine)
            initial_model = run.blobs.get(spec.genesis.start.model)
            host = setup.host_type(signer, options.network, setup.wiring, record)
            host.connect(cache(lambda: rpc_over(run, Store(folder.chain, read_only=True))))
            record(Started(ledger.state.round, host.now(), os.getpid()))
            context = Context(
                host,
                signer,
                ledger,
                folder.blobs,
                setup.strategy,
                setup.learner,
                options,
                initial_model,
            )
            host.run(setup.node_type(context))
    except OSError as error:
        if error.errno in DISK_ERRORS:
            raise RunError(f"cannot write to {folder.path}: {error.strerror}") from None
        raise
