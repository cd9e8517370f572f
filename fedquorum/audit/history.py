"""Every device's score, weight and shares in each round, read from the ledger's events."""

from collections.abc import Iterable

import msgspec

from fedquorum.audit.source import Source
from fedquorum.audit.text import csv_text
from fedquorum.chain.blocks import seal_height, settle_height
from fedquorum.chain.spec import ChainSpec
from fedquorum.config.section import MOST_INVITED
from fedquorum.contracts import bindings
from fedquorum.contracts.bindings import DEVICE_SETTLED, ROUND_SETTLED, word
from fedquorum.errors import InputError, RuleError
from fedquorum.protocol.records import Settlement, Standing
from fedquorum.scoring.fixed import ONE

MOST_NAMES = 8


class Row(msgspec.Struct, frozen=True):
    round: int
    device: str
    score: float
    shapley: float
    weight: float
    selected: bool
    compute_share: float
    """What this round set for the next one, like the bandwidth share."""
    bandwidth_share: float
    model_hash: str
    leader: str
    """Who proposed the settle block."""
    standing: str
    """`selected`, `left out`, `missing` or `uninvited`."""
    epsilon: float | None = None
    """The privacy that it has spent so far, if the run has a budget."""


COLUMNS = Row.__struct_fields__


def history(
    source: Source, device: str | int | None = None, round_number: int | None = None
) -> list[Row]:
    """The settled rounds' rows, by round and then in member order."""
    spec = source.follow(height := source.height)
    count = len(spec.genesis.members)
    devices = range(count) if device is None else [device_index(spec, device)]
    rounds = _rounds(source, height, round_number)
    if not rounds:
        return []
    first, last = settle_height(rounds[0]), settle_height(rounds[-1])
    topics = [[DEVICE_SETTLED]] if device is None else [[DEVICE_SETTLED], [], [word(devices[0])]]
    try:
        ends = list(
            map(bindings.round_settled, source.paged_logs(first, last, [[ROUND_SETTLED]], 1))
        )
        if [end.round for end in ends if 0 <= end.leader < count] != list(rounds):
            raise RuleError("its events do not settle each round once")
        per_block = min(len(devices), MOST_INVITED)
        events = map(bindings.device_settled, source.paged_logs(first, last, topics, per_block))
        rows, event, members = [], next(events, None), spec.genesis.members
        for end in ends:
            settlement = None
            for index in devices:
                if not members[index].belongs_in(end.round):
                    continue
                if event and (event.round, event.device) == (end.round, index):
                    rows.append(_row(spec, event, end))
                    event = next(events, None)
                    continue
                settlement = settlement or source.block(settle_height(end.round)).block.settlement
                rows.append(_row(spec, _unrecorded(settlement, end.round, index), end))
        return _with_epsilons(source, rows) if spec.genesis.privacy else rows
    except RuleError as error:
        raise InputError(f"{source.name} is damaged: {error}") from None


def _with_epsilons(source: Source, rows: list[Row]) -> list[Row]:
    accounts, ids = source.accounts, {each.name: each.id for each in source.spec.genesis.members}
    for number in range(len(accounts.by_round) + 1, rows[-1].round + 1 if rows else 0):
        accounts.add(source.block(seal_height(number)).block.headers())
    spent = (accounts.by_round[row.round - 1].get(ids[row.device], 0.0) for row in rows)
    return [
        msgspec.structs.replace(row, epsilon=each) for row, each in zip(rows, spent, strict=True)
    ]


def device_index(spec: ChainSpec, device: str | int) -> int:
    """A text is a name if some member has it, and otherwise an index."""
    names = [member.name for member in spec.genesis.members]
    if isinstance(device, str) and device in names:
        return names.index(device)
    if (indices := list(map(str, range(len(names))))).count(str(device)):
        return indices.index(str(device))
    more = ", ..." if len(names) > MOST_NAMES else ""
    raise InputError(
        f"there is no device {device!r}; give an index from 0 to {len(names) - 1}, "
        f"or a name: {', '.join(map(repr, names[:MOST_NAMES]))}{more}"
    )


def to_csv(rows: Iterable[Row]) -> str:
    return csv_text([COLUMNS, *map(msgspec.structs.astuple, rows)])


def _rounds(source: Source, height: int, round_number: int | None) -> range:
    if height > 2 * source.last_round(height):
        raise InputError(f"{source.name} is damaged: it has more blocks than its genesis allows")
    settled = range(1, height // 2 + 1)
    if round_number is None:
        return settled
    if round_number not in settled:
        known = f"rounds 1 to {len(settled)} are" if settled else "no round is"
        raise InputError(f"there is no round {round_number}: {known} settled")
    return range(round_number, round_number + 1)


def _unrecorded(settlement: Settlement | None, number: int, device: int) -> bindings.DeviceSettled:
    """In a large network, an uninvited device has no event, and only its block has its shares."""
    if (
        not settlement
        or device >= len(settlement.outcomes)
        or bindings.is_recorded(settlement, device)
    ):
        raise RuleError(f"it lacks an event of round {number}")
    state = settlement.following
    shares = state.compute_shares[device], state.bandwidth_shares[device]
    return bindings.DeviceSettled(
        number, device, Standing.UNINVITED, 0, 0, 0, *shares, (0, 0, 0, 0)
    )


def _row(spec: ChainSpec, event: bindings.DeviceSettled, end: bindings.RoundSettled) -> Row:
    return Row(
        round=event.round,
        device=spec.name(event.device),
        score=event.score / ONE,
        shapley=event.shapley / ONE,
        weight=event.weight / ONE,
        selected=event.standing == Standing.SELECTED,
        compute_share=event.compute_share / ONE,
        bandwidth_share=event.bandwidth_share / ONE,
        model_hash=end.model_hash,
        leader=spec.name(end.leader),
        standing=event.standing.name.lower().replace("_", " "),
    )
