"""The numbers that decide outcomes and that no setting changes. Each genesis holds its own.

A later release can so tune them, and still judge an earlier run as its validators did. Fractions
are integers out of `ONE`.
"""

from typing import Annotated

from msgspec import Meta, Struct

from fedquorum.protocol.encoding import Natural
from fedquorum.scoring.fixed import LIMIT, ONE

Positive = Annotated[int, Meta(ge=1, le=LIMIT)]
Part = Annotated[int, Meta(ge=0, le=ONE)]


class Constants(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # Who is waited for, and who leads.
    overdue_rounds: Positive = 2
    """After so many rounds of heartbeats without an update, a device is no longer waited for."""
    leader_failures: Positive = 2
    """After so many failures to lead, a validator is passed over."""

    # The invitation `tiers`.
    tier_rates: tuple[Positive, Positive, Positive] = (4, 2, 1)

    # The reputations `credit` and `normalised-average`.
    chance_gain: Natural = ONE // 10
    forgiven_debt: Natural = ONE // 500
    loss_divisor: Positive = 4
    """The validation data pull against whoever dominates the model, so its losses count less."""
    least_cosine_reputation: Positive = ONE // 1000

    # The selection `gate`.
    tolerated_harm: Natural = 7 * ONE // 10
    tolerated_debt: Natural = ONE // 200
    tolerated_disruption: Natural = 4 * ONE
    """Of confusion times stretch, each in medians of the round."""
    stark_stretch: Natural = 9 * ONE // 4
    """A small, skewed shard can give a large product too, but neither factor is then stark."""
    stark_confusion: Natural = 5 * ONE // 4
    chance_confusion: Positive = ONE // 5
    clear_lead: Natural = 3 * ONE // 10
    """The only holder of a class looks disruptive, but gains this much more than the median."""
    offences_retained: Part = 8 * ONE // 10
    """One offence costs its round alone. A second one soon after starts a probation."""
    overdue_age: Natural = 3
    """That of a device that was left out twice running, and now goes first."""

    # The selection `screen`.
    tolerated_inversion: Natural = 2 * ONE // 5
    tolerated_stretch: Natural = 3 * ONE
    """In medians of the round. A longer update must do no more than `tolerated_rise`."""
    tolerated_rise: Natural = 3 * ONE // 10

    # The reputation and the weighting `merit`.
    least_merit: Positive = ONE // 4
    most_merit: Positive = 2 * ONE
    equal_part: Part = ONE // 4
    """Of a typical device's claim, what it would have without samples."""

    # The clipping `median-norm`.
    longest_in_medians: Positive = 2

    # Far above what training produces, and far below where sums of squares overflow.
    largest_parameter: Positive = 10**5
    largest_statistic: Positive = 10**15


NEW_RUN = Constants()
