"""How a member logs in to an embedded broker: by signing the run's hash and the broker's number.

A password thus opens one broker of one run, and a broker cannot use what it sees on another.
"""

import hashlib

from fedquorum.chain.charter import Charter, Signer
from fedquorum.chain.keys import signer_of


def log_in(signer: Signer, broker: int) -> tuple[str, str]:
    """The user name and password."""
    return signer.key.address, signer.key.sign(_challenge(signer.charter, broker)).hex()


def is_member(charter: Charter, broker: int, username: str | None, password: str | None) -> bool:
    if not any(member.address == username for member in charter.genesis.members):
        return False
    try:
        signature = bytes.fromhex(password or "")
    except ValueError:
        return False
    return signer_of(_challenge(charter, broker), signature) == username


def _challenge(charter: Charter, broker: int) -> bytes:
    return hashlib.sha256(f"broker login/{charter.hash}/{broker}".encode()).digest()
