"""JSON-RPC over a run folder."""

from fedquorum.chain.blocks import round_of
from fedquorum.chain.rpc.dispatch import Rpc
from fedquorum.chain.store import Store
from fedquorum.node.folder import RunFolder


def rpc_over(run: RunFolder, store: Store) -> Rpc:
    # The folder is opened anew, because it may be pruned while it is being served.
    return Rpc(run.spec, store, run.find_blob, lambda: RunFolder(run.path).manifest.pruned_through)


def rpc_without_updates(run: RunFolder, store: Store) -> Rpc:
    """A party's node may offer its address to devices, which must never get an update."""
    first = run.spec.genesis
    models, read = {first.start.model, first.frozen}, 0

    def model(blob: str) -> bytes | None:
        nonlocal read
        for certified in store.blocks(read + 1):
            read = certified.block.height
            if settlement := certified.block.settlement:
                models.update(settlement.following.blobs)
        return run.find_blob(blob) if blob in models else None

    return Rpc(run.spec, store, model, lambda: round_of(store.height))
