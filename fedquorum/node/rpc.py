"""JSON-RPC over a run folder."""

from fedquorum.chain.rpc.dispatch import Rpc
from fedquorum.chain.store import Store
from fedquorum.node.folder import RunFolder


def rpc_over(run: RunFolder, store: Store) -> Rpc:
    # The folder is opened anew, because it may be pruned while it is being served.
    return Rpc(run.spec, store, run.find_blob, lambda: RunFolder(run.path).manifest.pruned_through)
