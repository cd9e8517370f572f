"""Randomness as a pure function of the run's seed, the same on every platform."""

import hashlib


def derive_seed(seed: int, purpose: str, round_number: int = 0, device: int = 0) -> int:
    """A 63-bit number that is independent for each purpose, round and device."""
    digest = hashlib.sha256(f"{seed}/{purpose}/{round_number}/{device}".encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1
