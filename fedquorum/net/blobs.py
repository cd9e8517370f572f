"""Models and updates, stored under their SHA-256 hashes."""

import hashlib
import mmap
import os
import secrets
import weakref
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import IO, Protocol

from fedquorum.errors import RunError
from fedquorum.files import move_durably, write_durably
from fedquorum.protocol.blob_format import Blob
from fedquorum.protocol.encoding import hash_of


class Blobs(Protocol):
    def __contains__(self, blob_hash: str) -> bool: ...

    def put(self, blob: bytes, blob_hash: str | None = None) -> str:
        """Store durably, and return the hash, which a caller that has computed it may pass."""

    def mapped(self, blob_hash: str) -> Blob:
        """Neither copied nor hashed again. It stays readable if the blob is dropped."""

    def drop(self, blob_hash: str) -> None: ...

    def keep_only(self, hashes: Collection[str | None]) -> None: ...


def mapped(file: IO[bytes]) -> Blob:
    """Writable, since PyTorch would copy it otherwise. No write reaches the file."""
    is_empty = not os.fstat(file.fileno()).st_size
    return b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


class BlobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __contains__(self, blob_hash: str) -> bool:
        # Nodes ask this very often, and a path object costs more than the call.
        return os.path.isfile(f"{self.path}/{blob_hash}.safetensors")  # noqa: PTH113

    def file(self, blob_hash: str) -> Path:
        return self.path / f"{blob_hash}.safetensors"

    def opened(self, blob_hash: str) -> IO[bytes] | None:
        """For threads other than the node's, which may drop a blob at any moment."""
        try:
            return self.file(blob_hash).open("rb")
        except FileNotFoundError:
            return None

    def hashes(self) -> list[str]:
        return sorted(file.stem for file in self.path.glob("*.safetensors"))

    def put(self, blob: Blob, blob_hash: str | None = None) -> str:
        blob_hash = blob_hash or hash_of(blob)
        if blob_hash not in self:
            self.path.mkdir(exist_ok=True)
            write_durably(self.file(blob_hash), blob)
        return blob_hash

    def get(self, blob_hash: str) -> bytes:
        blob = self.file(blob_hash).read_bytes()
        if hash_of(blob) != blob_hash:
            raise RunError(f"{self.file(blob_hash)} is damaged: it does not have its hash")
        return blob

    def mapped(self, blob_hash: str) -> Blob:
        with self.file(blob_hash).open("rb") as file:
            return mapped(file)

    def drop(self, blob_hash: str) -> None:
        self.file(blob_hash).unlink(missing_ok=True)

    def keep_only(self, hashes: Collection[str | None]) -> None:
        for blob_hash in set(self.hashes()).difference(hashes):
            self.drop(blob_hash)

    def drop_partial(self) -> None:
        """What a crash has left unfinished."""
        for file in self.path.glob(".*.partial"):
            file.unlink()


class PartialBlob:
    """A blob that is hashed and written as it arrives. Unless it is finished, it leaves no file."""

    def __init__(self, folder: BlobFolder, blob_hash: str, size: int) -> None:
        self._folder, self._blob_hash, self.size = folder, blob_hash, size
        self._digest, self._lock = hashlib.sha256(), Lock()
        self._file = (folder.path / f".{secrets.token_hex(8)}.partial").open("wb")
        self.discard = weakref.finalize(self, _discard, self._file)
        self.length = 0

    def write(self, piece: bytes) -> None:
        self._digest.update(piece)
        self._file.write(piece)
        self.length += len(piece)

    def finish(self) -> bool:
        """Whether it has its hash, and is stored. It may be called again, from any thread."""
        with self._lock:
            is_right = self._digest.hexdigest() == self._blob_hash
            if is_right and self._blob_hash not in self._folder and not self._file.closed:
                move_durably(self._file, self._folder.file(self._blob_hash))
            if is_right or self.length >= self.size:
                self.discard()
            return is_right and self._blob_hash in self._folder


def _discard(file: IO[bytes]) -> None:
    Path(file.name).unlink(missing_ok=True)
    with suppress(OSError):
        file.close()
