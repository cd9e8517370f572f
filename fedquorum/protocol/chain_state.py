"""What the chain decides about its own running: the last round, who leads and who is waited for.

None of it changes a score or a model. It follows from the blocks alone, and each block holds it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from fedquorum.protocol.constants import Constants
from fedquorum.protocol.encoding import Natural, Record
from fedquorum.protocol.records import Attestation

MOST_DOUBLINGS = 10


class FailedLeader(Record, frozen=True):
    validator: Natural
    failures: Natural
    since: Natural
    """The round of its last failure, or of its return."""
    passed_over: bool


class ChainState(Record, frozen=True):
    planned_rounds: Natural
    """As the genesis or the latest amendment has them."""
    last_round: Natural
    """The same, unless the run has stopped early."""
    failed_leaders: tuple[FailedLeader, ...] = ()
    overdue: tuple[tuple[Natural, Natural], ...] = ()
    """Devices, each with the rounds in which it was waited for in vain since it last delivered."""
    amendments: tuple[Natural, ...] = ()
    """The heights of the seals that have changed the members."""

    @property
    def passed_over(self) -> list[int]:
        return [each.validator for each in self.failed_leaders if each.passed_over]

    def leaders(self, rotation: Sequence[int]) -> tuple[int, ...]:
        """The leader of each view. Those who are passed over come last, so no view lacks one."""
        return tuple(sorted(rotation, key=self.passed_over.__contains__))

    def unawaited(self, constants: Constants) -> set[int]:
        return {device for device, rounds in self.overdue if rounds >= constants.overdue_rounds}


def after_leaders(
    state: ChainState, failed: Iterable[int], round_number: int, constants: Constants, most: int
) -> ChainState:
    """Count the failures of the leaders that a block replaced. At most `most` are passed over."""
    records = {each.validator: each for each in state.failed_leaders}
    for validator in failed:
        known = records.get(validator, FailedLeader(validator, 0, 0, False))
        failures = min(known.failures + 1, constants.leader_failures + MOST_DOUBLINGS)
        has_room = sum(each.passed_over for each in records.values()) < most
        passed_over = known.passed_over or (has_room and failures >= constants.leader_failures)
        records[validator] = FailedLeader(validator, failures, round_number, passed_over)
    return replace(state, failed_leaders=tuple(records[each] for each in sorted(records)))


def after_changes(state: ChainState, changed: Collection[int]) -> ChainState:
    """The leaders begin afresh, as fewer may be passed over now."""
    overdue = tuple(pair for pair in state.overdue if pair[0] not in changed)
    return replace(state, failed_leaders=(), overdue=overdue)


def after_attestations(
    state: ChainState,
    attestations: Sequence[Attestation],
    sealed: Collection[int],
    round_number: int,
    validators: int,
    witnesses: int,
) -> ChainState:
    """Apply what enough validators saw that one of them is honest."""

    def witnessed(lists: Iterable[Sequence[int]]) -> set[int]:
        counts = Counter(member for members in lists for member in members)
        return {member for member, count in counts.items() if count >= witnesses}

    overdue = Counter(dict(state.overdue))
    overdue.update(witnessed(each.overdue for each in attestations))
    delivered = witnessed(each.delivered for each in attestations).union(sealed)
    active = witnessed(each.active for each in attestations)
    leaders = []
    for record in state.failed_leaders:
        rounds = round_number - record.since
        # The rest doubles, so one that is heard and fails again costs ever less.
        if record.passed_over and record.validator in active and rounds >= 2**record.failures:
            leaders.append(replace(record, since=round_number, passed_over=False))
        # In twice as many rounds as there are validators, it has led each kind of block twice.
        elif record.passed_over or rounds < 2 * validators:
            leaders.append(record)
    remaining = tuple(pair for pair in sorted(overdue.items()) if pair[0] not in delivered)
    return replace(state, failed_leaders=tuple(leaders), overdue=remaining)
