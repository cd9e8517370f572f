"""Putting a node together from its folder, and running it to the end."""

import os
from collections.abc import Callable
from contextlib import closing
from functools import cache

from fedquorum.chain.charter import Signer
from fedquorum.chain.evm import Evm
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.store import Store
from fedquorum.config.network import Network
from fedquorum.errors import DISK_ERRORS, RunError
from fedquorum.node.context import Context
from fedquorum.node.events import Event, EventWriter, Started
from fedquorum.node.folder import RunFolder
from fedquorum.node.node import Node
from fedquorum.node.process import ProcessHost, Wiring
from fedquorum.node.web import rpc_over
from fedquorum.protocol.strategy import Strategy
from fedquorum.protocol.work import Learner


def run_member(
    run: RunFolder,
    signer: Signer,
    strategy: Strategy,
    learner: Learner,
    network: Network,
    wiring: Wiring,
    *,
    node_type: type[Node] = Node,
    observe: Callable[[Event], None] = lambda _: None,
) -> None:
    """Run one member until the chain is complete. `observe` sees each event once it is logged."""
    charter, folder = run.charter, run.node(signer.index)
    try:
        folder.path.mkdir(exist_ok=True)
        with Store(folder.chain) as store, closing(EventWriter(folder.events)) as log:

            def record(event: Event) -> None:
                log.write(event)
                observe(event)

            machine = Evm(charter, store) if signer.index < charter.validators else None
            ledger = Ledger(charter, store, machine)
            initial_model = run.blobs.get(charter.geneses[0].start.model)
            host = ProcessHost(signer, network, wiring, record)
            host.connect(cache(lambda: rpc_over(run, Store(folder.chain, read_only=True))))
            record(Started(ledger.state.round, host.now(), os.getpid()))
            context = Context(
                host, signer, ledger, folder.blobs, strategy, learner, network, initial_model
            )
            host.run(node_type(context, run.manifest.pruned_through))
    except OSError as error:
        if error.errno in DISK_ERRORS:
            raise RunError(f"cannot write to {folder.path}: {error.strerror}") from None
        raise
