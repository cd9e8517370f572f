"""When a run that keeps committing has still failed."""

from collections import Counter

from fedquorum.errors import RunError
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.reasons import Reason, in_words
from fedquorum.protocol.records import Settlement


def check_progress(genesis: Genesis, settlement: Settlement, limit: int) -> None:
    """Raise `RunError` once `limit` rounds in a row have left the model alone."""
    barren = settlement.following.barren_rounds
    if barren < limit:
        return
    words = zip(settlement.reasons, in_words(settlement.reasons, genesis.parts), strict=True)
    reasons = Counter(
        text for reason, text in words if reason not in (Reason.UNINVITED, Reason.NO_MEMBER)
    )
    causes = "; ".join(f"{count} x {reason}" for reason, count in reasons.most_common())
    raise RunError(
        f"no update earned any weight for {barren} rounds in a row. In the last: {causes}"
    )
