"""A member's secp256k1 key. It signs both protocol messages and EVM transactions."""

import os
from functools import lru_cache
from pathlib import Path

from btclib_secp256k1 import keys, recovery
from Crypto.Hash import keccak

from fedquorum.errors import InputError


class Key:
    def __init__(self, secret: bytes | None = None) -> None:
        """Wrap 32 secret bytes, or make a new key."""
        self.secret = os.urandom(32) if secret is None else secret
        self.address = _address(keys.pubkey_from_prvkey(self.secret, compressed=False))

    def sign(self, digest: bytes) -> bytes:
        """A deterministic 65-byte signature (r, s, recovery id) of a 32-byte digest."""
        signature, recovery_id = recovery.sign(digest, self.secret, verify=False)
        return signature + bytes([recovery_id])

    def save(self, path: Path) -> None:
        write_private(path, self.secret.hex().encode() + b"\n")

    @classmethod
    def load(cls, path: Path) -> Key:
        try:
            if path.stat().st_mode & 0o077:
                raise InputError(f"others can read the key {path}; run: chmod 600 {path}")
            return cls(bytes.fromhex(path.read_text()))
        except OSError as error:
            raise InputError(f"cannot read the key {path}: {error.strerror}") from None
        except ValueError:
            raise InputError(f"{path} holds no key: expected 64 hexadecimal digits") from None


def write_private(path: Path, content: bytes) -> None:
    """Create a file that only its owner can ever read. An existing one is never replaced."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


# Votes and attestations are seen several times: alone, resent, and inside certificates.
@lru_cache(maxsize=4096)
def signer_of(digest: bytes, signature: bytes) -> str | None:
    """The address that made the signature, or None if it is no signature."""
    try:
        (recovery_id,) = signature[64:]
        return _address(recovery.recover(digest, signature[:64], recovery_id, compressed=False))
    except ValueError:
        return None


@lru_cache(maxsize=2048)
def _address(point: bytes) -> str:
    return "0x" + keccak.new(data=point[1:], digest_bits=256).hexdigest()[-40:]
