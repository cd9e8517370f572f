"""When a run that keeps committing has still failed."""

from collections import Counter

from fedquorum.errors import RunError
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.records import Settlement, Standing


def check_progress(genesis: Genesis, settlement: Settlement, limit: int) -> None:
    """Raise `RunError` once `limit` rounds in a row, or all rounds, have left the model alone."""
    barren = settlement.following.barren_rounds
    if barren < min(limit, genesis.rounds):
        return
    reasons = Counter(
        outcome.reason for outcome in settlement.outcomes if outcome.standing != Standing.UNINVITED
    )
    causes = "; ".join(f"{count} x {reason}" for reason, count in reasons.most_common())
    raise RunError(
        f"no update earned any weight for {barren} rounds in a row. In the last: {causes}"
    )
