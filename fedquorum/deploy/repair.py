"""Before a run goes on, what is damaged is set aside. Its node then fetches it from the others."""

import logging
import secrets
from collections.abc import Iterable
from pathlib import Path

from fedquorum.chain.store import Store
from fedquorum.errors import DamageError, RuleError, RunError
from fedquorum.net.blobs import BlobFolder
from fedquorum.node.folder import RunFolder


def repair(run: RunFolder, originals: Iterable[bytes]) -> None:
    """`originals` may hold the genesis's blobs, which no node serves."""
    spec, folders = run.spec, [folder for folder in run.nodes() if folder.chain.exists()]
    damage = {each.chain: error for each in folders if (error := _damage_of(run, each.chain))}
    here = [folder for folder in map(run.node, spec.validators) if folder.chain.exists()]
    whole = [folder for folder in here if folder.chain not in damage]
    # One that has lost its votes needs a quorum of the others, to learn when it may vote again.
    needed = 0 if spec.genesis.hosts else spec.validators.quorum
    if len(whole) < min(len(here), needed):
        raise DamageError(
            f"{next(iter(damage.values()))}, and too few validators' copies are whole to go on"
        )
    for chain, error in damage.items():
        _set_aside(error, *chain.parent.glob(f"{chain.name}*"))
    for blobs in (run.blobs, *(folder.blobs for folder in run.nodes())):
        _check_blobs(blobs)
    for blob in originals:
        run.blobs.put(blob)


def check_complete(run: RunFolder) -> None:
    """All members are here, so nobody else can supply what the next round needs."""
    head = run.head()
    needed = dict.fromkeys(head.state.blobs, "earlier model or optimiser's state")
    needed |= {head.state.model: "model"} | {
        header.update: f"update of {run.spec.name(device)}"
        for device, header in head.sealed.items()
    }
    for name, what in needed.items():
        if run.find_blob(name) is None:
            holders = [folder.blobs for folder in run.nodes() if name in folder.blobs]
            if not holders:
                raise RunError(
                    f"round {head.state.round} needs the {what} ({name}), "
                    f"and no node in {run.path} has it"
                )
            run.validators()[0].blobs.put(holders[0].get(name), name)


def _damage_of(run: RunFolder, chain: Path) -> Exception | None:
    try:
        with Store(chain, read_only=True) as store:
            store.check(run.spec.hash)
            if store.height:
                store.epoch(run.spec).check_certificate(store.block(store.height))
    except DamageError as error:
        return error
    except RuleError as error:
        return DamageError(f"the last block of {chain} is damaged: {error}")
    return None


def _check_blobs(blobs: BlobFolder) -> None:
    for name in blobs.hashes():
        try:
            blobs.get(name)
        except RunError as error:
            _set_aside(error, blobs.file(name))


def _set_aside(error: Exception, *files: Path) -> None:
    folder = files[0].parent / f"damaged-{secrets.token_hex(4)}"
    folder.mkdir()
    # A log that stayed would be replayed into the new file, so the file itself goes last.
    for file in sorted(files, reverse=True):
        file.rename(folder / file.name)
    logging.getLogger("fedquorum").warning("%s; moved to %s, to be fetched again", error, folder)
