"""Models and updates, stored under their SHA-256 hashes."""

from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from fedquorum.errors import RunError
from fedquorum.files import write_durably
from fedquorum.protocol.encoding import hash_of


class Blobs(Protocol):
    def __contains__(self, blob_hash: str) -> bool: ...

    def put(self, blob: bytes, blob_hash: str | None = None) -> str:
        """Store durably, and return the hash, which a caller that has computed it may pass."""

    def get(self, blob_hash: str) -> bytes: ...

    def read_part(self, blob_hash: str, offset: int, length: int) -> bytes: ...

    def keep_only(self, hashes: Collection[str | None]) -> None: ...


class BlobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __contains__(self, blob_hash: str) -> bool:
        return self.file(blob_hash).is_file()

    def file(self, blob_hash: str) -> Path:
        return self.path / f"{blob_hash}.safetensors"

    def hashes(self) -> list[str]:
        return sorted(file.stem for file in self.path.glob("*.safetensors"))

    def put(self, blob: bytes, blob_hash: str | None = None) -> str:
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

    def read_part(self, blob_hash: str, offset: int, length: int) -> bytes:
        with self.file(blob_hash).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def keep_only(self, hashes: Collection[str | None]) -> None:
        for blob_hash in self.hashes():
            if blob_hash not in hashes:
                self.file(blob_hash).unlink()
