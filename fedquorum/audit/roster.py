"""Who is or was a member, and in which rounds."""

from msgspec import Struct

from fedquorum.chain.spec import ChainSpec
from fedquorum.protocol.amendments import entry_of


class Entry(Struct, frozen=True):
    name: str
    id: int
    role: str
    """`validator`, `device` or `left`."""
    first_round: int
    last_round: int | None
    samples: int
    address: str
    broker: str | None


def roster(spec: ChainSpec) -> list[Entry]:
    entries = []
    for each in spec.genesis.members:
        if each.first_round:
            now = entry_of(spec.genesis, each.id)
            role, rounds = (
                now.role.name.lower() if now.role else "left",
                (each.first_round, each.last_round),
            )
            entries.append(
                Entry(
                    each.name,
                    each.id,
                    role,
                    *rounds,
                    each.samples,
                    each.address,
                    now.broker or None,
                )
            )
    return entries
