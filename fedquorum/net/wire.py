"""The bodies of the messages that keep nodes in step, and the limits on all messages."""

from fedquorum.chain.blocks import Certified
from fedquorum.protocol.encoding import Hash, Natural, Record

LARGEST_MESSAGE = 1 << 22
CHUNK_BYTES = 1 << 18
CHUNKS_PER_REQUEST = 16
BLOCK_BATCH_BYTES = 1 << 18
REQUESTS_PER_SECOND = 1000
HEIGHTS_AHEAD = 2


class Status(Record, frozen=True):
    """A heartbeat. Its envelope's height is the block that the sender is waiting for."""

    finished: bool
    busy: bool
    """Whether a validator is still collecting or measuring updates."""
    holding: tuple[bytes, ...] | None
    """Marks of the update headers that it has; None unless it wants the others."""
    heard: tuple[Natural, ...]
    """A validator's last stamp from each validator, which shows them that this status is new."""
    recovering: bool


class Blocks(Record, frozen=True):
    certified: tuple[Certified, ...]


class ChunksWanted(Record, frozen=True):
    blob: Hash
    indices: tuple[Natural, ...]


class Chunk(Record, frozen=True):
    blob: Hash
    index: Natural
    data: bytes
