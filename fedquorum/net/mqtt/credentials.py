"""How a member logs in to an embedded broker: by signing the run's hash and the broker's number.

A password thus opens one broker of one run, and a broker cannot use what it sees on another.
"""

import hashlib

from fedquorum.chain.keys import signer_of
from fedquorum.chain.spec import ChainSpec, Signer


def log_in(signer: Signer, broker: int) -> tuple[str, str]:
    """The user name and password."""
    return signer.key.address, signer.key.sign(_challenge(signer.spec, broker)).hex()


def is_member(spec: ChainSpec, broker: int, username: str, password: str) -> bool:
    if not any(member.address == username for member in spec.genesis.members):
        return False
    try:
        signature = bytes.fromhex(password)
    except ValueError:
        return False
    return signer_of(_challenge(spec, broker), signature) == username


def _challenge(spec: ChainSpec, broker: int) -> bytes:
    return hashlib.sha256(f"broker login/{spec.hash}/{broker}".encode()).digest()
