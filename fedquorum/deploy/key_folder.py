"""A party's secrets, and the marker that tells a first start from a lost store.

member.key          signs all that the party sends
tls.pem             its TLS key and certificate
GENESIS.started     for each run: the one store in which the key votes
GENESIS.data        for each run: fingerprints of the data with which it began
GENESIS.approved    for each run: the changes of its members that the operator has approved
GENESIS.spent       for each run with a privacy budget: how much of it is gone
"""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from fedquorum.chain.keys import Key, write_private
from fedquorum.chain.store import Store
from fedquorum.deploy.documents import read_document
from fedquorum.deploy.same_data import Fingerprints, changed_data
from fedquorum.errors import InputError
from fedquorum.files import write_durably
from fedquorum.net.tls import certificate_in, new_identity
from fedquorum.node.validator.recovery import mark_first_start
from fedquorum.protocol.amendments import Amendment

MEMBER_KEY = "member.key"
TLS_IDENTITY = "tls.pem"
JOURNAL_ENTRY = "store name"


class _Marker(msgspec.Struct, frozen=True):
    store: str
    may_have_voted: bool


class KeyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity = path / TLS_IDENTITY
        if not (path / MEMBER_KEY).exists():
            raise InputError(f"{path} holds no {MEMBER_KEY}; run `fedquorum keygen`, or set --keys")
        self.key = Key.load(path / MEMBER_KEY)
        try:
            if self.identity.stat().st_mode & 0o077:
                raise ValueError(f"others can read it; run: chmod 600 {self.identity}")
            self.certificate = certificate_in(self.identity.read_bytes(), self.key.address)
        except OSError as error:
            raise InputError(f"cannot read {self.identity}: {error.strerror}") from None
        except ValueError as error:
            raise InputError(f"{self.identity}: {error}") from None

    @classmethod
    def create(cls, path: Path) -> KeyFolder:
        """Make the keys that are not there yet. None is ever replaced."""
        try:
            with suppress(FileExistsError):
                Key().save(path / MEMBER_KEY)
            with suppress(FileExistsError):
                address = Key.load(path / MEMBER_KEY).address
                write_private(path / TLS_IDENTITY, new_identity(address))
        except OSError as error:
            raise InputError(f"cannot keep the keys in {path}: {error.strerror}") from None
        return cls(path)

    def check_data(self, genesis_hash: str, now: Fingerprints) -> None:
        path = self.path / f"{genesis_hash}.data"
        if not path.exists():
            _write(path, now)
        elif change := changed_data(read_document(path, Fingerprints), now):
            raise InputError(
                f"the data or the task no longer fits the run: {change}. "
                f"If that is meant, and labels keep their meaning, delete {path}"
            )

    def approved(self, genesis_hash: str) -> list[Amendment]:
        path = self.path / f"{genesis_hash}.approved"
        return read_document(path, list[Amendment]) if path.exists() else []

    def approve(self, genesis_hash: str, amendments: Sequence[Amendment]) -> None:
        _write(self.path / f"{genesis_hash}.approved", amendments)

    def claim(self, genesis_hash: str, store: Store) -> None:
        """Make `store` the one that this key votes from. A crash at any step is safe.

        Only the first store of a run may vote at once. A later one has to recover, and from then
        on the earlier ones are refused: they do not know of its votes.
        """
        path = self.path / f"{genesis_hash}.started"
        marker = read_document(path, _Marker) if path.exists() else None

        def mark(name: str, may_have_voted: bool) -> _Marker:
            _write(path, new := _Marker(name, may_have_voted))
            return new

        if (saved := store.load(JOURNAL_ENTRY)) is None:
            marker = mark(secrets.token_hex(16), bool(marker and marker.may_have_voted))
            store.save(JOURNAL_ENTRY, marker.store.encode())
        elif marker is None:
            marker = mark(saved.decode(), may_have_voted=True)
        elif marker.store.encode() != saved:
            raise InputError(
                f"{store.name} is out of date: the key in {self.path} has run in another folder "
                "since. Go on in that one, or in an empty --out"
            )
        if not marker.may_have_voted:
            mark_first_start(store)
            mark(marker.store, may_have_voted=True)


def _write(path: Path, document: object) -> None:
    try:
        write_durably(path, msgspec.json.encode(document))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
