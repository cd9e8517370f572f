"""What the devices of a simulated run keep from round to round, stored with its chain."""

import logging
from collections.abc import Mapping

from fedquorum.chain.blocks import is_seal
from fedquorum.chain.store import Store
from fedquorum.errors import RunError
from fedquorum.net.blobs import BlobFolder
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.encoding import Hash, Record, decode, encode
from fedquorum.protocol.weights import Weights

JOURNAL_ENTRY = "kept"
FORMAT_1_ENTRY = "personal"

Hashes = tuple[tuple[int, Hash], ...]


class _Entry(Record, frozen=True):
    """Written before the seal at `height`, so it holds for a crash on either side of it."""

    height: int
    before: Hashes
    after: Hashes


class KeptStates:
    def __init__(self, run: RunFolder, store: Store) -> None:
        self._store = store
        self._blobs = BlobFolder(run.node(0).path / "kept")
        self._hashes: dict[int, Hash] = {}
        if saved := store.load(JOURNAL_ENTRY):
            entry = decode(saved, _Entry)
            self._hashes = dict(entry.after if store.height >= entry.height else entry.before)
        elif store.load(FORMAT_1_ENTRY) is not None:
            self._take_last_updates(run)

    def load(self) -> dict[int, Weights]:
        """As of the last seal."""
        for blob_hash in self._hashes.values():
            if blob_hash not in self._blobs:
                raise RunError(f"{self._blobs.file(blob_hash)}, a device's own state, is missing")
        return {d: Weights.from_blob(self._blobs.get(each)) for d, each in self._hashes.items()}

    def save(self, changed: Mapping[int, Weights]) -> None:
        """Call it before the round's seal is stored, and `drop_old` after."""
        if changed:
            before = tuple(self._hashes.items())
            self._hashes |= {d: self._blobs.put(each.to_blob()) for d, each in changed.items()}
            entry = _Entry(self._store.height + 1, before, tuple(self._hashes.items()))
            self._store.save(JOURNAL_ENTRY, encode(entry))

    def drop_old(self) -> None:
        self._blobs.keep_only(set(self._hashes.values()))

    def _take_last_updates(self, run: RunFolder) -> None:
        """Format 1 stored no states. Only ShapFed had any: the device's last update."""
        last: dict[int, Hash] = {}
        for certified in self._store.blocks():
            if is_seal(certified.block.height):
                last |= {d: header.update for d, header in certified.block.headers().items()}
        for device, update in last.items():
            if blob := run.find_blob(update):
                self._hashes[device] = self._blobs.put(blob, update)
        if lost := last.keys() - self._hashes.keys():
            logging.getLogger("fedquorum").warning(
                "the last updates of %s are gone, so they go on from the global model alone",
                run.spec.names(lost),
            )
        hashes = tuple(self._hashes.items())
        self._store.save(JOURNAL_ENTRY, encode(_Entry(0, hashes, hashes)))
