"""That models and updates are where they belong, and have their hashes."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryFile

from fedquorum.audit.client import ServerError
from fedquorum.audit.findings import Fault, FaultError
from fedquorum.audit.source import Source
from fedquorum.audit.verify_chain import Copy
from fedquorum.errors import InputError, RunError
from fedquorum.net.blobs import mapped
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.blob_format import Blob

MOST_THREADS = 8
DAMAGED = "it does not have the hash that is its name"


class BlobCheck:
    """All the blobs of a run. Each file is hashed once at the start, so that threads can do it."""

    def __init__(self, source: Source, copies: Sequence[Copy]) -> None:
        self._source = source
        run = source.run
        self._damaged = _damaged_files(run) if run else {}
        self._folders = [run.blobs, *(each.blobs for each in run.validators())] if run else []
        # A validator fetches what it lacks before it ends, which a crashed one could not do.
        self._complete = [
            copy.folder.blobs
            for copy in copies
            if copy.folder
            and copy.executes
            and _is_complete(copy)
            and copy.folder.index in source.spec.validators
        ]

    def find(
        self, field: str, blob_hash: str, round_number: int | None, device: str | None = None
    ) -> Blob | None:
        """The blob from any copy, or None. No copy of it may be damaged."""
        if file := self._damaged.get(blob_hash):
            raise FaultError(Fault(field, DAMAGED, round_number, device, str(file)))
        try:
            for blobs in self._folders:
                if blob_hash in blobs:
                    return blobs.mapped(blob_hash)
            return None if self._folders else _spooled(self._source.blob(blob_hash))
        except ServerError:
            raise
        except (RunError, InputError) as error:
            raise FaultError(Fault(field, str(error), round_number, device)) from None

    def require(
        self, field: str, blob_hash: str, round_number: int | None, device: str | None = None
    ) -> Blob:
        """Like `find`, but it must be there. The genesis's blobs belong to no round."""
        blob, run = self.find(field, blob_hash, round_number, device), self._source.run
        if blob is None:
            cause = "was not pruned" if run else "a server cannot show that it was pruned"
            message = f"the {field} {blob_hash} is missing, and {cause}"
            raise FaultError(Fault(field, message, round_number, device))
        for blobs in [run.blobs] if run and round_number is None else self._complete:
            if blob_hash not in blobs:
                message = f"the {field} {blob_hash} is missing here, though another copy has it"
                raise FaultError(Fault(field, message, round_number, device, str(blobs.path)))
        return blob

    def check_rest(self) -> None:
        """Blobs that no block names, such as late updates."""
        for file in self._damaged.values():
            raise FaultError(Fault("blob", DAMAGED, copy=str(file)))


def _spooled(blob: bytes | None) -> Blob | None:
    """On disk, as all of a round's updates are held together."""
    if not blob:
        return blob
    with TemporaryFile() as file:
        file.write(blob)
        file.flush()
        return mapped(file)


def _is_complete(copy: Copy) -> bool:
    try:
        return copy.height == 2 * copy.source.last_round(copy.height)
    except InputError:
        return False  # The replay names the damaged block.


def _damaged_files(run: RunFolder) -> dict[str, Path]:
    damaged: dict[str, Path] = {}
    with ThreadPoolExecutor(min(MOST_THREADS, os.process_cpu_count() or 1)) as pool:
        for blobs in (run.blobs, *(folder.blobs for folder in run.nodes())):
            files = list(map(blobs.file, blobs.hashes()))
            for file, intact in zip(files, pool.map(_is_intact, files), strict=True):
                if not intact:
                    damaged.setdefault(file.stem, file)
    return damaged


def _is_intact(file: Path) -> bool:
    # A device that is still running drops old blobs, and a pipe would never end.
    if not file.is_file():
        return not file.exists()
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest() == file.stem
    except FileNotFoundError:
        return True
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
