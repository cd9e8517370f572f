"""The bodies of the messages that keep nodes in step. `protocol.limits` has their sizes."""

from typing import Annotated

from msgspec import Meta

from fedquorum.protocol.encoding import Natural, Record
from fedquorum.protocol.limits import MARK_BYTES
from fedquorum.protocol.messages import Kind

Mark = Annotated[bytes, Meta(min_length=MARK_BYTES, max_length=MARK_BYTES)]


class Stamped(Record, frozen=True):
    """It asks for work or shows a sign of life, and a replay must do neither."""

    stamp: Natural
    """It rises with each message of its sender."""


class Status(Stamped, frozen=True):
    """A heartbeat. Its envelope's height is the block that the sender is waiting for."""

    finished: bool
    busy: bool
    """Whether a validator is still collecting or measuring updates."""
    holding: tuple[Mark, ...] | None
    """Marks of the update headers that it has; None unless it wants the others."""
    heard: tuple[Natural, ...]
    """A validator's last stamp from each validator, which shows them that this status is new."""
    recovering: bool


class BlocksWanted(Stamped, frozen=True):
    """Those from the envelope's height on."""


class Blocks(Record, frozen=True):
    certified: tuple[bytes, ...]
    """Each as its protocol encodes it."""


STAMPED: dict[Kind, type[Stamped]] = {
    Kind.STATUS: Status,
    Kind.BLOCKS_WANTED: BlocksWanted,
}
