"""How a member logs in to a validator: by signing the run's hash and the validator's id.

A password thus opens one validator of one run, which cannot use what it sees on another. A
newcomer does not know the validator's id yet, and signs the TLS certificate that it is shown.
"""

import hashlib

from fedquorum.chain.keys import Key, signer_of
from fedquorum.chain.spec import ChainSpec, Signer


def log_in(signer: Signer, validator: int) -> tuple[str, str]:
    """The user name and password."""
    return log_in_with(signer.key, signer.spec, validator)


def log_in_with(key: Key, spec: ChainSpec, validator: int | str) -> tuple[str, str]:
    return key.address, key.sign(_challenge(spec, validator)).hex()


def certificate_of(spec: ChainSpec, validator: int) -> str:
    """On one machine there is none."""
    return spec.genesis.hosts.certificates[validator] if spec.genesis.hosts else ""


def member_of(spec: ChainSpec, validator: int | str, username: str, password: str) -> int | None:
    if username not in spec.ids:
        return None
    try:
        signature = bytes.fromhex(password)
    except ValueError:
        return None
    is_valid = signer_of(_challenge(spec, validator), signature) == username
    return spec.ids[username] if is_valid else None


def _challenge(spec: ChainSpec, validator: int | str) -> bytes:
    return hashlib.sha256(f"broker login/{spec.hash}/{validator}".encode()).digest()
