"""A node's own log, one JSON object a line. It is self-reported, and no part of what is agreed.

Times are Unix seconds that advance with the node's monotonic clock. Members are given by index.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from fedquorum.chain.blocks import Block, round_of
from fedquorum.chain.spec import ChainSpec
from fedquorum.errors import InputError
from fedquorum.protocol.amendments import Amendment
from fedquorum.protocol.records import Standing
from fedquorum.protocol.settlement import far_off

LONGEST_LINE = 1 << 22

Phase = Literal[
    # A device's phases.
    "download",  # the round begins, until it has the model
    "train",
    "upload",  # the header leaves, until f+1 validators have signed a receipt
    # A validator's phases, which follow each other without a gap.
    "collect",  # the round begins, until it is ready for a seal
    "seal",  # consensus on the seal block
    "attest",  # measuring, until it holds a quorum of attestations
    "aggregate",  # the settlement and the new model
    "settle",  # consensus on the settle block
]


class Entry(msgspec.Struct, frozen=True, tag_field="event", tag=str.lower, omit_defaults=True):
    round: int


class Started(Entry, frozen=True):
    time: float
    process: int


class Span(Entry, frozen=True):
    phase: Phase
    start: float
    end: float
    throttled: float = 0.0
    """The seconds of it that were spent waiting for the device's share."""
    device: int | None = None
    """Whose it is, in a simulated run's one log for all members."""


class Submitted(Entry, frozen=True):
    """The device trained; `metrics` has its loss, and personal figures if its trainer has any."""

    metrics: dict[str, float | None]
    device: int | None = None


class Committed(Entry, frozen=True):
    height: int
    view: int
    """How many leaders were replaced before it committed."""
    time: float


class Settled(Entry, frozen=True):
    """A digest of the settle block, for whoever watches the run."""

    leader: int
    updates: int
    missing: tuple[int, ...]
    selected: int
    vetoed: bool = False
    passed_over: tuple[int, ...] = ()
    """The validators that lead only after all others."""
    unawaited: tuple[int, ...] = ()
    far_off: tuple[int, ...] = ()
    """The validators whose attestations are far from the others'."""
    changes: tuple[str, ...] = ()
    """Of the members, from the next round on, in words."""

    @classmethod
    def of(cls, block: Block, after: ChainSpec) -> Settled:
        assert block.settlement
        standings = [outcome.standing for outcome in block.settlement.outcomes]
        selected = standings.count(Standing.SELECTED)
        missing = tuple(d for d, standing in enumerate(standings) if standing == Standing.MISSING)
        updates = selected + standings.count(Standing.LEFT_OUT)
        state = block.chain_state
        return cls(
            round_of(block.height),
            block.proposer,
            updates,
            missing,
            selected,
            block.settlement.vetoed,
            tuple(state.passed_over),
            tuple(sorted(state.unawaited(after.genesis.constants))),
            tuple(far_off({v: each.figures for v, each in block.attestations().items()})),
            tuple(after.changes_in_words) if after.first_height > block.height else (),
        )


class Evaluated(Entry, frozen=True):
    """Test figures of the round's model. JSON has no NaN, so that reads back as None."""

    metrics: dict[str, float | None]


class Tested(Entry, frozen=True):
    """The same figures on one device's own test data, with the number of its `samples`."""

    metrics: dict[str, float | None]
    device: int


class Rejected(Entry, frozen=True):
    device: int
    reason: str


class Refused(Entry, frozen=True):
    leader: int
    reason: str


class Evidence(Entry, frozen=True):
    """Two conflicting messages of one signer, encoded, in hexadecimal."""

    offender: int
    kind: str
    messages: tuple[str, str]


class Approved(Entry, frozen=True):
    """A member has signed a change of the members for this round's seal."""

    member: int
    amendment: Amendment


class Silent(Entry, frozen=True):
    """The members that this validator does not hear, each time that they change."""

    members: tuple[int, ...]


class Waiting(Entry, frozen=True):
    """The members that this node waits for and has yet to hear, each time that they change."""

    members: tuple[int, ...]
    seconds: float
    """For how much longer."""


class Traffic(Entry, frozen=True):
    """Counts since the last such entry. A broadcast is one sent message, and so is a blob."""

    messages_sent: int
    bytes_sent: int
    messages_received: int
    bytes_received: int
    dropped: dict[str, int]


Event = (
    Started
    | Span
    | Submitted
    | Committed
    | Settled
    | Evaluated
    | Tested
    | Rejected
    | Refused
    | Evidence
    | Approved
    | Silent
    | Waiting
    | Traffic
)

_decode = msgspec.json.Decoder(Event).decode


class EventWriter:
    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        if self._file.tell():
            # A crash may have cut the last line short.
            self._file.write(b"\n")

    def write(self, event: Event) -> None:
        self._file.write(msgspec.json.encode(event) + b"\n")

    def close(self) -> None:
        self._file.close()


class EventReader:
    """Follows a log that may still be growing."""

    def __init__(self, path: Path, *, from_end: bool = False) -> None:
        self._path = path
        self._offset = path.stat().st_size if from_end and path.exists() else 0

    def read(self) -> Iterator[Event]:
        """The events since the last call. Lines that a crash cut short are passed over."""
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline(LONGEST_LINE)).endswith(b"\n"):
                self._offset += len(line)
                try:
                    yield _decode(line)
                except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
                    continue
            if len(line) == LONGEST_LINE:
                raise InputError(f"{self._path} has a line of more than {LONGEST_LINE} bytes")
