"""Free disk space by dropping old rounds' updates. Blocks and models always stay."""

from pathlib import Path

from msgspec import Struct, structs

from fedquorum.chain.blocks import round_of
from fedquorum.chain.spec import ChainSpec
from fedquorum.chain.store import Store
from fedquorum.errors import InputError, RuleError
from fedquorum.node.folder import RunFolder, locked

KEPT_ROUNDS = 1


class Pruned(Struct, frozen=True):
    through: int
    """The rounds up to this one no longer have their updates."""
    files: int
    bytes: int


def prune(path: Path, keep: int) -> Pruned:
    """Drop the updates of all settled rounds but the last `keep`, from every copy in the folder."""
    if keep < 0:
        raise InputError(f"keep cannot be {keep}: it is a number of rounds")
    RunFolder(path)  # Locking would create a folder that is not there.
    with locked(path):
        run = RunFolder(path)
        with run.longest_chain() as store:
            through = max(run.manifest.pruned_through, store.height // 2 - keep)
            dropped = _old_updates(run.spec, store, through)
        # First, so that no crash leaves an update missing that the manifest still promises.
        if through != run.manifest.pruned_through:
            run.save_manifest(structs.replace(run.manifest, pruned_through=through))
        files = size = 0
        for folder in run.nodes():
            for file in map(folder.blobs.file, dropped.intersection(folder.blobs.hashes())):
                files, size = files + 1, size + file.stat().st_size
                file.unlink()
        return Pruned(through, files, size)


def _old_updates(spec: ChainSpec, store: Store, through: int) -> set[str]:
    """An update can have the bytes of a model, or of a later update, and then it stays."""
    old, needed = set(), {spec.genesis.start.model, spec.genesis.frozen}
    for height, certified in enumerate(store.blocks(), 1):
        block = certified.block
        try:
            spec.check_certificate(certified)
            if block.height != height:
                raise RuleError("it is out of place")
            headers = {} if block.settlement else block.headers()
        except RuleError as error:
            raise InputError(f"block {height} of {store.name} is damaged: {error}") from None
        updates = {header.update for header in headers.values()}
        if block.settlement:
            needed.update(block.settlement.following.blobs)
        elif round_of(height) <= through:
            old |= updates
        else:
            needed |= updates
    return old - needed
